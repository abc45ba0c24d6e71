"""Keeping only the largest face of each frame, as `faces.select=largest` asks."""

import math
from collections.abc import Iterable, Iterator
from itertools import groupby

import cv2
import numpy as np

from datamodules.faces.detection import Face, FaceDetector, Sighting, area, square
from datamodules.faces.following import is_as_expected
from datamodules.faces.mtcnn import MTCNN, OUTPUT_SCORE
from datamodules.faces.settings import FaceSettings
from datamodules.faces.tracking import CLOSER_LOOK, SMALLEST_PIXELS
from datamodules.faces.windows import crop_window
from datamodules.video.picture import Box, Picture

TAKES_OVER = 1.2  # In adjacent frames, a face must have this many times the area of the chosen one to replace it.
CLOSER_LOOK_EVERY = 8  # pictures without a face
CHANGED_ABOVE = 20  # levels of brightness
HEAD = 1.4  # times the face's box. What moves within it is that face's own head.


def largest_of_tracks(sightings: Iterable[Sighting]) -> Iterator[Sighting]:
    """Choose among tracked faces. Two faces of about one size do not take turns, which would leave no frame pairs."""
    track = None
    for _, in_frame in groupby(sightings, lambda sighting: sighting.frame):
        sizes = [(area(one.window) * (TAKES_OVER if one.track == track else 1), one) for one in in_frame]
        chosen = max(sizes, key=lambda item: item[0])[1]
        track = chosen.track
        yield chosen


def largest_in_each(
    pictures: Iterable[tuple[int, Picture]], settings: FaceSettings, detector: FaceDetector, follower: MTCNN
) -> Iterator[Sighting]:
    """Find the largest face in frames that lie too far apart to track. Together they form one track."""
    follows, misses = settings.every > 1, 0
    last: Box | None = None
    alone: tuple[np.ndarray, Box] | None = None  # the scene and the face when it was last seen to have no rival
    for frame, picture in pictures:
        min_face = settings.min_face * min(picture.width, picture.height)
        closest = max(SMALLEST_PIXELS, min_face / CLOSER_LOOK)
        # If the last face is still in its place, only a larger one matters, and that search is far cheaper.
        if follows and last and (same := _settled(follower, picture, last)):
            faces = [same]
            if not (alone and _is_same_scene(picture, same.box, *alone)):
                faces += detector.detect(picture, max(closest, math.sqrt(area(same.box))), [same.box])
                alone = (_scene(picture), same.box) if len(faces) == 1 else None
        else:
            same, alone, height = None, None, last[3] - last[1] if last else math.inf
            faces = detector.detect(picture, max(closest, min(min_face, 0.8 * height)))
        if not faces and min_face > closest and misses % CLOSER_LOOK_EVERY == 0:
            faces = detector.detect(picture, closest)
        if not faces:
            misses += 1
            continue
        face = max(faces, key=lambda face: area(face.box))
        if follows and face is not same:
            face = _settled(follower, picture, face.box) or face
        last = face.box
        yield Sighting(frame, picture, 0, face, *crop_window(face.box, face.landmarks, settings))


def _scene(picture: Picture) -> np.ndarray:
    return picture.brightness((0, 0, picture.width, picture.height))


def _is_same_scene(picture: Picture, box: Box, scene: np.ndarray, box_before: Box) -> bool:
    """Say whether too little has changed round a face for a larger one to have come in."""
    changed = cv2.absdiff(_scene(picture), scene) > CHANGED_ABOVE
    cell = np.array([picture.width, picture.height] * 2) / len(changed)
    for own in (box, box_before):
        x0, y0, x1, y1 = (square(own, HEAD) / cell).round().clip(min=0).astype(int)
        changed[y0:y1, x0:x1] = False
    has_shrunk = area(box) * TAKES_OVER < area(box_before)
    return not has_shrunk and changed.sum() * cell[0] * cell[1] < area(box) / 4


def _settled(follower: MTCNN, picture: Picture, box: Box) -> Face | None:
    """Look for a face near a box. Landmarks are exact only from a well-placed box, so look again if it has moved."""
    for _ in range(3):
        (face,) = follower.follow([(picture, box)])
        if face.score < OUTPUT_SCORE or not area(face.box):
            return None
        if is_as_expected(box, face):
            return face
        box = face.box
    return None
