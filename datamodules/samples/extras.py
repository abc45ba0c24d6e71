"""Extra batch keys, which a subclass of a DataModule adds to each sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from datamodules.corpora.index import Video
from datamodules.errors import DataError
from datamodules.faces.crops import crops_of
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.samples.augment import Frames, Step, augmented
from datamodules.samples.edited import EditedClip

RESERVED = (
    "images",
    "features",
    "target",
    "reference",
    "label",
    "video",
    "track",
    "track_length",
    "frame",
    "evaluation",
)


@dataclass(frozen=True, eq=False)
class Sample:
    """One sample, as `extra_keys` gets it. Its landmarks and masks match the image that the model will see.

    Attributes:
        frame: The frame's number. For a pair this is the target frame, and for a sequence the middle one.
        shape: The image's height and width.
    """

    clip: Clip
    track: Track
    frame: int
    shape: tuple[int, int]
    _steps: Sequence[Step] = field(default=(), repr=False)
    _original_images: np.ndarray | None = field(default=None, repr=False)

    @property
    def video(self) -> Video:
        """The video's row in the index, with its `path`, `label`, `method` and `compression`."""
        return self.clip.video

    @property
    def landmarks(self) -> np.ndarray:
        """The eyes, the nose and the mouth's corners: [5, 2] x and y, as fractions of the image."""
        return self._moved("landmarks", self._stored_landmarks())[0]

    @property
    def blend_mask(self) -> np.ndarray:
        """How much of each pixel a self-blend has replaced: [H, W] from 0 to 1. All zero for any other sample."""
        if not (isinstance(self.clip, EditedClip) and self.clip.blend):
            return np.zeros(self.shape, np.float32)
        return self.move_mask(self.clip.blend.mask(self.shape[0], self._stored_landmarks()[0], self.frame))

    def move_mask(self, mask: np.ndarray) -> np.ndarray:
        """Take a mask of any size that covers the stored crop, and resize and move it as the image was."""
        sized = cv2.resize(mask.astype(np.float32), self.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT)
        return self._moved("mask", sized).astype(mask.dtype)

    def _stored_landmarks(self) -> np.ndarray:
        return crops_of(self.clip).landmarks(self.track.id, np.array([self.frame]))

    def _moved(self, name: str, value: np.ndarray) -> np.ndarray:
        if self._original_images is None:
            return value
        # A transform's choices can depend on its images, so it is run again on the same ones.
        return getattr(augmented(Frames(self._original_images, **{name: value}), self._steps), name)


type ExtraKeys = Callable[[Sample], dict[str, Any]]


def extra_arrays(extra_keys: ExtraKeys, samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Call `extra_keys` for each sample, and stack each key's values."""
    rows = [extra_keys(sample) for sample in samples]
    arrays = {}
    for name in rows[0]:
        values = np.stack([np.asarray(row[name]) for row in rows])
        if name in RESERVED:
            raise DataError(f"extra_keys returned {name!r}, which batches already use. Choose another name.")
        if values.dtype.kind not in "biuf":
            raise DataError(f"extra_keys must return numbers or arrays of numbers, but {name!r} is {rows[0][name]!r}.")
        arrays[name] = values.astype(np.float32) if values.dtype == np.float64 else values
    return arrays
