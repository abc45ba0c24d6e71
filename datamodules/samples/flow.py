"""Pictures of the optical flow between consecutive frames of a face."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.cache import file_digest
from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.flow.colours import COLOURINGS, Colouring
from datamodules.flow.estimators import EstimatorName, load_estimator, weight_file
from datamodules.samples.augment import stacked
from datamodules.samples.base import Videos
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.reader import FrameReader, resized
from datamodules.samples.row_cache import RowCache
from datamodules.samples.single import SingleImageDataModule, SingleSampling
from datamodules.samples.tracks import frames_in, in_own_frames

FLOW_VERSION = 1
MIN_CROP = 16
PAIRS_AT_ONCE = 16


@dataclass(frozen=True)
class FlowSampling(SingleSampling):
    """Flow images of frame pairs that do not overlap and lie within one run. `frame` is a pair's first."""

    image_names = ("its flow image",)
    has_intervals = True

    rows: RowCache
    size: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.size, self.size

    def intervals(self, evaluation: Evaluation | None = None) -> range:
        return range(1, 2)

    def frames_needed(self, track: Track, evaluation: Evaluation | None = None) -> int:
        return 1 + in_own_frames(1, track)

    def candidates(self, track: Track) -> np.ndarray:
        interval = in_own_frames(1, track)
        return frames_in(track.runs, followed_by=interval, step=2 * interval)

    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        """The whole pool's flow is computed at once, however few of its images are scored."""
        starts = self.pool_frames(track)
        return np.concatenate([starts, starts + in_own_frames(1, track)])

    def images(self, clip: Clip, track: Track, positions: np.ndarray) -> np.ndarray:
        return stacked([resized(image, self.shape) for image in self.rows.read(clip, track, positions.tolist())])


class FlowDataModule(SingleImageDataModule):
    """Each sample is one flow image, which is computed once and cached.

    Args:
        crop: The side of the face crops that flow is estimated on.
        size: The side that the flow image is then resized to.
        estimator: OpenCV's DIS, PWC-Net or RAFT.
        weights: The file of PWC-Net's or RAFT's weights.
        pretrained: False gives those networks random weights, which is only useful for trying the pipeline.
        pool: How many evenly spaced pairs to take from each track. None takes all.
        settings: See `SingleImageDataModule`.
    """

    sampling: FlowSampling

    def __init__(
        self,
        corpus: Videos,
        *,
        crop: int = 130,
        size: int = 224,
        estimator: EstimatorName = "dis",
        weights: str | Path | None = None,
        pretrained: bool = True,
        colouring: Colouring = "middlebury",
        pool: int | None = 32,
        **settings: Any,
    ) -> None:
        super().__init__(corpus, **settings)
        if min(crop, size) < MIN_CROP:
            raise DataError(f"samples.crop and samples.size must be {MIN_CROP} or more.")
        if self.self_blend or self.clip_transform.degrade:
            raise DataError("flow images are computed once, so samples.self_blend and samples.degrade cannot apply.")
        self.faces = self.faces.for_input(crop)
        self._estimator, self._colouring = estimator, colouring
        self._reader = FrameReader(self.faces.shape, (crop, crop))
        self.weights = weight_file(estimator, weights, self.cache, pretrained)
        source = (estimator, self.weights and file_digest(self.weights))
        folder = self.cache.folder("flow", FLOW_VERSION, *source, crop, colouring, pool)
        self.sampling = FlowSampling(pool, RowCache(folder, (crop, crop, 3), "u1"), size)

    def remarks(self) -> list[str]:
        remarks = super().remarks()
        if self._estimator != "dis" and not self.weights:
            remarks.append(f"{self._estimator} has random weights, so its flow means nothing.")
        return remarks

    def fill_stages(self, tracks: Sequence[tuple[Clip, Track]]) -> None:
        device = str(self._device())
        estimator = cache(partial(load_estimator, self._estimator, self.weights, device))  # loaded only if needed
        colour = COLOURINGS[self._colouring]

        def compute(clip: Clip, track: Track) -> np.ndarray:
            starts, interval, images = self.sampling.pool_frames(track), in_own_frames(1, track), []
            for frames in np.split(starts, range(PAIRS_AT_ONCE, len(starts), PAIRS_AT_ONCE)):
                first, second = (self._reader.images(clip, track, frames + offset) for offset in (0, interval))
                images += [colour(flow) for flow in estimator()(first, second)]
            return np.stack(images)

        # DIS runs in several threads. The networks use all cores, or a device, by themselves.
        self.sampling.rows.fill(tracks, compute, self.trainer, threads=self.cores() if self._estimator == "dis" else 0)
