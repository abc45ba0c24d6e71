"""Augmenting a training sample: the same for all its frames, with landmarks and masks moved along."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

import cv2
import numpy as np

MAX_SHIFT, MAX_ZOOM, MAX_TILT = 0.06, 0.1, 5.0
MAX_GAIN, MAX_CAST, MAX_OFFSET = 0.2, 0.12, 16.0
MIRRORED_LANDMARKS = [1, 0, 2, 4, 3]


@dataclass(frozen=True)
class Frames:
    """A sample's frames, and what must move with them.

    Attributes:
        images: [N, H, W, 3] RGB bytes.
        landmarks: [K, 5, 2] x and y, as fractions of the image.
        mask: [H, W] float32.
    """

    images: np.ndarray
    landmarks: np.ndarray | None = None
    mask: np.ndarray | None = None


class Step(Protocol):
    """An augmentation whose random choices are made already, so that it does the same on every call."""

    def __call__(self, frames: Frames) -> Frames: ...


def stacked(images: list[np.ndarray]) -> np.ndarray:
    """Stack images, without copying a single one."""
    return images[0][None] if len(images) == 1 else np.stack(images)


def augmented(frames: Frames, steps: Sequence[Step]) -> Frames:
    for step in steps:
        frames = step(frames)
    return frames


@dataclass(frozen=True)
class Augmentation:
    """What `samples.augment` does: a shift, zoom, tilt and mirror, and a change of colour.

    Attributes:
        motion: A 2x3 affine map of the unit square.
        colour: A 3x4 affine map of RGB.
    """

    motion: np.ndarray
    colour: np.ndarray

    @classmethod
    def draw(cls, random: np.random.Generator) -> "Augmentation":
        tilt, zoom = random.uniform(-MAX_TILT, MAX_TILT), 1 + random.uniform(-MAX_ZOOM, MAX_ZOOM)
        motion: np.ndarray = cv2.getRotationMatrix2D((0.5, 0.5), tilt, zoom)
        motion[:, 2] += random.uniform(-MAX_SHIFT, MAX_SHIFT, 2)
        if random.random() < 0.5:
            motion[0] = np.array([0, 0, 1]) - motion[0]
        gains = (1 + random.uniform(-MAX_GAIN, MAX_GAIN)) * (1 + random.uniform(-MAX_CAST, MAX_CAST, 3))
        return cls(motion, np.column_stack([np.diag(gains), random.uniform(-MAX_OFFSET, MAX_OFFSET, 3)]))

    def __call__(self, frames: Frames) -> Frames:
        frames = replace(frames, images=stacked([self.image(image) for image in frames.images]))
        if frames.landmarks is not None:
            frames = replace(frames, landmarks=self.landmarks(frames.landmarks))
        if frames.mask is not None:
            frames = replace(frames, mask=self._warp(frames.mask, cv2.INTER_NEAREST))
        return frames

    def image(self, image: np.ndarray) -> np.ndarray:
        return cv2.transform(self._warp(image, cv2.INTER_LINEAR), self.colour)

    def landmarks(self, landmarks: np.ndarray) -> np.ndarray:
        moved = landmarks @ self.motion[:, :2].T + self.motion[:, 2]
        return moved[..., MIRRORED_LANDMARKS, :] if np.linalg.det(self.motion[:, :2]) < 0 else moved

    def _warp(self, image: np.ndarray, interpolation: int) -> np.ndarray:
        sides = np.array(image.shape[1::-1])
        # OpenCV counts from the first pixel's centre, and the unit square from its corner.
        linear = self.motion[:, :2] * sides[:, None] / sides
        matrix = np.column_stack([linear, self.motion[:, 2] * sides + linear.sum(axis=1) / 2 - 0.5])
        return cv2.warpAffine(image, matrix, sides.tolist(), flags=interpolation, borderMode=cv2.BORDER_REPLICATE)
