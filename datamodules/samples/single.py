"""Samples of one image each. The output of a model's frozen layers can be cached for them."""

import shutil
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import Trainer

from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.progress import say, size_text
from datamodules.samples.base import FaceDataModule, FrozenPrefix, Videos
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.row_cache import RowCache
from datamodules.samples.sampling import Arrays, Batch, Sampling, evaluation_numbers, noise, pick
from datamodules.samples.tracks import evenly_spaced

FEATURES_VERSION = 1


@dataclass(frozen=True)
class SingleSampling(Sampling):
    """Takes images from a track's pool: `pool` evenly spaced ones, or all of them if that is None."""

    pool: int | None

    @abstractmethod
    def candidates(self, track: Track) -> np.ndarray:
        """List the frames at which the track has an image."""

    @abstractmethod
    def images(self, clip: Clip, track: Track, positions: np.ndarray) -> np.ndarray:
        """Return the [N, H, W, 3] images at some positions of the pool."""

    def pool_frames(self, track: Track) -> np.ndarray:
        frames = self.candidates(track)
        return evenly_spaced(frames, self.pool) if self.pool else frames

    def pool_size(self, track: Track) -> int:
        return len(self.pool_frames(track))

    def check(self, evaluation: Evaluation) -> None:
        super().check(evaluation)
        if self.pool is not None and self.pool < evaluation.targets:
            raise DataError(f"evaluation.targets={evaluation.targets} is more than samples.pool={self.pool}.")

    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        return evenly_spaced(self.pool_frames(track), evaluation.targets)

    def example(self, samples: int) -> Batch:
        return {"images": noise(samples, 3, *self.shape)}

    def read(self, clip: Clip, track: Track, positions: np.ndarray) -> Arrays:
        return {"images": self.images(clip, track, positions)}

    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        frames = self.pool_frames(track)
        positions = np.array([pick(range(len(frames)), random)])
        return self.read(clip, track, positions) | {"frame": frames[positions]}

    def eval_samples(self, clip: Clip, track: Track, evaluations: dict[int, Evaluation]) -> Arrays:
        frames = self.pool_frames(track)
        chosen = {number: evenly_spaced(np.arange(len(frames)), one.targets) for number, one in evaluations.items()}
        positions = np.concatenate(list(chosen.values()))
        keys = {"evaluation": evaluation_numbers(chosen), "frame": frames[positions]}
        return self.read(clip, track, positions) | keys


@dataclass(frozen=True)
class FeatureSampling(SingleSampling):
    """The same samples as `source` gives, with cached `features` beside their images or in place of them."""

    source: SingleSampling
    rows: RowCache
    with_images: bool

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape

    def candidates(self, track: Track) -> np.ndarray:
        return self.source.candidates(track)

    def images(self, clip: Clip, track: Track, positions: np.ndarray) -> np.ndarray:
        return self.source.images(clip, track, positions)

    def read(self, clip: Clip, track: Track, positions: np.ndarray) -> Arrays:
        images = super().read(clip, track, positions) if self.with_images else {}
        return images | {"features": self.rows.read(clip, track, positions.tolist())}


class SingleImageDataModule(FaceDataModule):
    """Batches of `images` [B, 3, H, W] and `label`. After `cache_features`, training batches have `features`.

    Args:
        feature_budget: The most gigabytes of features to cache for a run. Past it, they are computed at every step.
        settings: See `FaceDataModule`.
    """

    sampling: SingleSampling

    def __init__(self, corpus: Videos, *, feature_budget: float = 50.0, **settings: Any) -> None:
        super().__init__(corpus, **settings)
        self.feature_budget = feature_budget
        self._training_sampling: Sampling | None = None

    def training_sampling(self) -> Sampling:
        if self._training_sampling is None:
            sampling, cached = super().training_sampling(), None
            if self._frozen_prefix and self.trainer and self.feature_budget and not self._images_vary():
                cached = self._with_features(self._frozen_prefix, self.trainer)
            if not self.trainer:
                return sampling
            self._training_sampling = cached or sampling
        return self._training_sampling

    def teardown(self, stage: str) -> None:
        """Forget the frozen layers after training, since the next model to train on this data may have others."""
        if stage == "fit":
            self._training_sampling = self._frozen_prefix = None

    def _images_vary(self) -> bool:
        # Features are cached by video, and under the split by frame a video has other frames in each split.
        changed = self.augment or self.transforms or self.self_blend or self.clip_transform.degrade
        return bool(changed or self.collection.leaky)

    def _with_features(self, prefix: FrozenPrefix, trainer: Trainer) -> Sampling | None:
        sampling, tracks = self.sampling, self.tracks_to_fit()

        def compute(clip: Clip, track: Track, count: int | None = None) -> np.ndarray:
            parts = []
            for positions in torch.arange(count or sampling.pool_size(track)).split(self.batch_size):
                images = torch.from_numpy(sampling.images(clip, track, positions.numpy())).movedim(-1, -3)
                with torch.no_grad(), trainer.precision_plugin.forward_context():
                    parts.append(prefix.features(images.to(trainer.strategy.root_device)).cpu())
            features = torch.cat(parts)
            return (features.view(torch.int16) if features.dtype == torch.bfloat16 else features).numpy()

        example = compute(*tracks[0], count=1)
        folder = self.cache.folder("features", FEATURES_VERSION, prefix.digest(), trainer.precision, repr(sampling))
        rows = RowCache(folder, example.shape[1:], example.dtype.str)
        needed = rows.row_bytes * sum(sampling.pool_size(track) for _, track in tracks)
        new = rows.row_bytes * sum(sampling.pool_size(track) for _, track in rows.missing(tracks))
        affordable = needed <= self.feature_budget * 1e9 and new < 0.9 * shutil.disk_usage(self.cache.root).free
        if not trainer.strategy.broadcast(affordable):
            if trainer.is_global_zero:
                say(
                    f"The frozen layers run at every step: their features would take {size_text(needed)}, which is "
                    f"more than samples.feature_budget={self.feature_budget:g} GB or the free space."
                )
            return None
        rows.fill(tracks, compute, trainer)
        return FeatureSampling(sampling.pool, sampling, rows, prefix.needs_images)
