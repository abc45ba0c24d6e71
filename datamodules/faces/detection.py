"""The result of face detection, and the box and brightness functions that detectors and the tracker share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

import cv2
import numpy as np

from datamodules.video.picture import Box, Picture

DARK_BELOW = 80
MAX_GAIN = 8
WASHED_OUT_ABOVE = 1.5  # times the gain that takes a picture's brightest hundredth to white


@dataclass(frozen=True, slots=True)
class Face:
    """A face in picture coordinates.

    The five landmarks are the eyes, the nose and the mouth's corners, each pair from the picture's left to its right.
    """

    box: Box
    landmarks: np.ndarray
    score: float


@dataclass(frozen=True, slots=True)
class Sighting:
    """One face in one frame, and the square to crop, which is turned clockwise by `angle` radians."""

    frame: int
    picture: Picture
    track: int
    face: Face
    window: Box
    angle: float = 0.0


class FaceDetector(Protocol):
    def detect(self, picture: Picture, min_face: float, known: Sequence[Box] = ()) -> list[Face]:
        """Find the faces that are `min_face` pixels high or more, other than those in the `known` boxes."""


def square(box: Box, margin: float = 1.0) -> Box:
    """Return the square round a box's centre whose side is `margin` times the box's longer one."""
    x0, y0, x1, y1 = box
    x, y, half = (x0 + x1) / 2, (y0 + y1) / 2, max(x1 - x0, y1 - y0) * margin / 2
    return x - half, y - half, x + half, y + half


def area(box: Box) -> float:
    return max(0.0, box[2] - box[0]) * max(0.0, box[3] - box[1])


def intersection(a: Box, b: Box) -> float:
    return area((max(a[0], b[0]), max(a[1], b[1]), min(a[2], b[2]), min(a[3], b[3])))


def iou(a: Box, b: Box) -> float:
    shared = intersection(a, b)
    return shared / (area(a) + area(b) - shared) if shared else 0.0


def is_among(box: Box, others: Iterable[Box]) -> bool:
    """Say whether a box shows the same face as one of the others: either lies mostly within the other."""
    return any(intersection(box, other) > 0.6 * min(area(box), area(other)) for other in others)


def brightened(image: np.ndarray) -> np.ndarray:
    """Make a dark image bright enough for the detectors. Stored crops are never brightened."""
    return _amplified(image, _gain(image))


def exposures(image: np.ndarray) -> list[np.ndarray]:
    """Return the brightened image, and a less bright one if that washes out its lit parts.

    Black bars or a dark stage make a picture's mean low, although the face in it is well lit.
    """
    gains = [_gain(image)]
    if gains[0] > WASHED_OUT_ABOVE:
        counts = cv2.calcHist([image.reshape(len(image), -1)], [0], None, [256], [0, 256]).cumsum()
        gentle = max(1.0, 255 / max(1, int(counts.searchsorted(0.99 * image.size))))
        if gains[0] > WASHED_OUT_ABOVE * gentle:
            gains.append(gentle)
    return [_amplified(image, gain) for gain in gains]


def _gain(image: np.ndarray) -> float:
    return min(MAX_GAIN, DARK_BELOW / max(sum(cv2.mean(image)) / 3, 1))


def _amplified(image: np.ndarray, gain: float) -> np.ndarray:
    return cv2.convertScaleAbs(image, alpha=gain) if gain > 1 else image
