"""Following one face through a few adjacent frames, with the network on as few of them as will do."""

from collections.abc import Sequence

import cv2
import numpy as np

from datamodules.faces.detection import Face, iou
from datamodules.faces.mtcnn import MTCNN
from datamodules.video.picture import Box, Picture

AHEAD_IOU, AHEAD_SCORE = 0.7, 0.9  # below either, the network was not looking at the right place
STEADY_IOU = 0.75  # between two faces that the network found, for the frames between them to be interpolated
# How far an interpolated face's brightness may differ from theirs, on average, as a share of its standard deviation.
MOST_CHANGE = 0.3

type Place = tuple[Picture, Box]


def is_as_expected(box: Box, face: Face) -> bool:
    return face.score >= AHEAD_SCORE and iou(box, face.box) >= AHEAD_IOU


def follow_through(network: MTCNN, last: tuple[Picture, Face], places: Sequence[Place], step: int) -> list[Face]:
    """Find a face in the frames that come after `last`, near the box that is given with each.

    The network sees every `step`th frame and the final one. A frame in between gets the interpolated face if it
    shows the same thing there. If not, as when the face is hidden or the camera shakes, the network sees it too.
    """
    faces: dict[int, Face] = {}

    def run(numbers: list[int]) -> None:
        faces.update(zip(numbers, network.follow([places[number] for number in numbers]), strict=True))

    run(seen := sorted({*range(step - 1, len(places), step), len(places) - 1}))
    start, before = -1, last
    for stop in seen:
        after = places[stop][0], faces[stop]
        if stop - start > 1 and is_as_expected(places[stop][1], faces[stop]):
            between = _interpolated(before, after, [picture for picture, _ in places[start + 1 : stop]])
            faces |= {start + 1 + number: face for number, face in between.items()}
        start, before = stop, after
    run([number for number in range(len(places)) if number not in faces])
    return [faces[number] for number in range(len(places))]


def _interpolated(
    before: tuple[Picture, Face], after: tuple[Picture, Face], pictures: Sequence[Picture]
) -> dict[int, Face]:
    """Return the interpolated faces that the pictures bear out, by their place among the pictures."""
    first, last = before[1], after[1]
    if first.score < AHEAD_SCORE or iou(first.box, last.box) < STEADY_IOU:
        return {}
    ends = [picture.brightness(face.box) for picture, face in (before, after)]
    limit, faces = MOST_CHANGE * cv2.meanStdDev(ends[0])[1].item() * ends[0].size, {}
    for number, picture in enumerate(pictures):
        share = (number + 1) / (len(pictures) + 1)
        x0, y0, x1, y1 = (start + share * (end - start) for start, end in zip(first.box, last.box, strict=True))
        expected: np.ndarray = cv2.addWeighted(ends[0], 1 - share, ends[1], share, 0)
        if cv2.norm(picture.brightness((x0, y0, x1, y1)), expected, cv2.NORM_L1) < limit:
            landmarks = first.landmarks + share * (last.landmarks - first.landmarks)
            faces[number] = Face((x0, y0, x1, y1), landmarks, min(first.score, last.score))
    return faces
