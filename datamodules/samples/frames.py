"""Single frames: a face crop, or the whole picture."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.settings import Size
from datamodules.faces.summary import Track
from datamodules.samples.base import Videos
from datamodules.samples.reader import FrameReader
from datamodules.samples.single import SingleImageDataModule, SingleSampling
from datamodules.samples.tracks import frames_in


@dataclass(frozen=True)
class FrameSampling(SingleSampling):
    reader: FrameReader

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def candidates(self, track: Track) -> np.ndarray:
        return frames_in(track.runs)

    def images(self, clip: Clip, track: Track, positions: np.ndarray) -> np.ndarray:
        return self.reader.images(clip, track, self.pool_frames(track)[positions])


class FrameDataModule(SingleImageDataModule):
    """Each sample is one frame.

    Args:
        size: The images' side, or for whole frames their height and width.
        whole: Take whole frames, stretched to `size` and never cropped or turned. They need no face.
        pool: Use only this many evenly spaced frames of each track, so that there are fewer features to cache.
        augment: Shift, zoom, tilt, mirror and recolour training images.
        settings: See `SingleImageDataModule`.
    """

    takes_stills = True

    def __init__(
        self,
        corpus: Videos,
        *,
        size: Size = 224,
        whole: bool = False,
        pool: int | None = None,
        augment: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(corpus, **settings)
        if whole and self.self_blend:
            raise DataError("samples.self_blend needs a face's landmarks, which whole frames do not have.")
        self.faces, self.augment = self.faces.for_input(size, whole), augment
        shape = (size, size) if isinstance(size, int) else self.faces.shape
        self.sampling = FrameSampling(pool, FrameReader(self.faces.shape, shape))
