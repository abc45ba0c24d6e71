"""Reading a track's frames from the face store, at a model's input size."""

from dataclasses import dataclass

import cv2
import numpy as np

from datamodules.faces.crops import crops_of
from datamodules.faces.prepare import Clip
from datamodules.faces.store import REDUCED
from datamodules.faces.summary import Track
from datamodules.samples.augment import stacked
from datamodules.samples.edited import EditedClip


@dataclass(frozen=True)
class FrameReader:
    """Decodes images of `stored_shape` and resizes them to `shape`. Both are (height, width)."""

    stored_shape: tuple[int, int]
    shape: tuple[int, int]

    def images(self, clip: Clip, track: Track, frames: np.ndarray) -> np.ndarray:
        """Return the track's images at some frames, as [N, H, W, 3] RGB bytes."""
        # JPEG decodes much faster at a half, a quarter or an eighth of its size.
        reduction = max(n for n in REDUCED if n == 1 or self.stored_shape[0] >= n * self.shape[0])
        if isinstance(clip, EditedClip) and clip.degradation:
            reduction = 1  # A degradation's levels are in pixels of the video, and the stored size is nearest to that.
        images = crops_of(clip).images(track.id, frames, reduction)
        if isinstance(clip, EditedClip):
            images = clip.edit(images, track, frames)
        return stacked([resized(image, self.shape) for image in images])


def resized(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if image.shape[:2] == shape:
        return image
    # Bilinear skips pixels past a factor of two. Below that it is as good as area averaging, and far faster.
    method = cv2.INTER_AREA if len(image) >= 2 * shape[0] else cv2.INTER_LINEAR
    return cv2.resize(image, shape[::-1], interpolation=method)
