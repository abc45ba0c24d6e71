"""What the DataModules share: their settings, preparing the corpus, and building the loaders."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Protocol

import numpy as np
import torch
from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index
from datamodules.errors import DataError
from datamodules.faces.collection import Collection
from datamodules.faces.older_stores import like_older_store
from datamodules.faces.prepare import Clip, prepare
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Track
from datamodules.samples.augment import Frames
from datamodules.samples.blend import STYLES, BlendStyle
from datamodules.samples.datasets import ScoringSet, TrainingSet
from datamodules.samples.edited import ClipTransform
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.extras import ExtraKeys, Sample
from datamodules.samples.loader import build_loader, count_rank_cores
from datamodules.samples.row_cache import rank_of
from datamodules.samples.sampler import BalancedBatchSampler, originals_of
from datamodules.samples.sampling import Batch, Sampling
from datamodules.samples.scoring_plan import ScoringPlan
from datamodules.samples.selection import ClipSelection
from datamodules.samples.transform import SeededTransform, Transform
from datamodules.video.files import is_image

MAX_WORKERS = 12
# The default scoring batch holds about this many input pixels, and no more than this many samples.
SCORING_PIXELS_ON_CPU, SCORING_PIXELS_ON_DEVICE = 32 * 224 * 224, 256 * 224 * 224
MAX_SCORING_SAMPLES = 1024
# A transform may apply a part of itself only at times, so the check before training tries several seeds.
TRANSFORM_CHECKS = 8

Videos = Corpus | Sequence[Corpus] | Collection


class FrozenPrefix(Protocol):
    """The first layers of a model, which training does not change. Our models have them as `frozen_prefix`."""

    needs_images: bool

    def digest(self) -> str:
        """Hash the layers and their weights."""

    def features(self, images: torch.Tensor) -> torch.Tensor:
        """Map [N, 3, H, W] bytes to the [N, D] `features` that the model takes in their place."""


class FaceDataModule(ClipSelection, LightningDataModule):
    """Reads one kind of sample from the face store. A subclass sets `sampling`.

    Args:
        corpus: One corpus, or several to mix for training and validation. The first gives the test videos.
            A `Collection` of prepared clips works too.
        batch_size: Samples in a training step, over all devices together.
        samples_per_video: An epoch has this many samples of each real video, one of each real still, and as many fakes.
        source_paired: Put each fake beside its own original, at the same frame and with the same augmentation.
        self_blend: The share of the training fakes that are self-blends of real videos. Above 0, no fake is needed.
        blend_varies: Let a self-blend change between the frames of a pair or a sequence.
        blend_styles: The kinds of self-blend. Each one is drawn equally often.
        degrade: Degrade half of the training samples, in the ways that `evaluation.degradation` tests.
        transform: A torchvision v2 or albumentations transform for training samples, or a list of them.
        frame_rate: The frame rate of the training videos. Scoring spaces a sample's frames as far apart in time as
            they are at this rate. Without it, intervals count frames at any rate.
        scoring_batch_size: Samples scored at once on each device. A track is never split. By default it depends on
            the samples' size.
        workers: Loader processes for each device. By default none on a CPU, whose cores the model needs.
    """

    augment = False
    weights: Path | None = None  # of a network that makes the samples; a run keeps a copy of this file
    takes_stills: ClassVar[bool] = False  # True where a sample is one frame, so that a single image is enough

    def __init__(
        self,
        corpus: Videos,
        *,
        batch_size: int = 32,
        samples_per_video: int = 32,
        source_paired: bool = False,
        self_blend: float = 0.0,
        blend_varies: bool = False,
        blend_styles: Sequence[BlendStyle] = ("plain",),
        degrade: bool = False,
        transform: Transform | Sequence[Transform] | None = None,
        frame_rate: float | None = None,
        scoring_batch_size: int | None = None,
        workers: int | None = None,
        faces: FaceSettings | None = None,
        evaluation: Evaluation | None = None,
        cache: str | Path | None = None,
        seed: int = 0,
    ) -> None:
        super().__init__()
        for name, value, least in (
            ("batch_size", batch_size, 2),
            ("samples_per_video", samples_per_video, 1),
            ("frame_rate", frame_rate, 0.1),
            ("scoring_batch_size", scoring_batch_size, 1),
            ("workers", workers, 0),
        ):
            if value is not None and not least <= value < math.inf:
                raise DataError(f"samples.{name} must be {least} or more, not {value}.")
        if not 0 <= self_blend <= 1:
            raise DataError(f"samples.self_blend is a share from 0 to 1, not {self_blend}.")
        if not blend_styles or not set(blend_styles) <= STYLES.keys():
            raise DataError(f"samples.blend_styles must list one or more of: {', '.join(STYLES)}.")
        self._videos = [corpus] if isinstance(corpus, Corpus) else corpus
        self.batch_size, self.samples_per_video, self.seed = batch_size, samples_per_video, seed
        self.source_paired, self.self_blend = source_paired, self_blend
        self.clip_transform = ClipTransform(blend_varies, degrade, tuple(blend_styles) if self_blend else ("plain",))
        self.transforms: list[Transform] = [transform] if callable(transform) else list(transform or ())
        self.frame_rate, self.scoring_batch_size, self.workers = frame_rate, scoring_batch_size, workers
        self.evaluation, self.cache = evaluation or Evaluation(), Cache(cache)
        self.faces = faces or like_older_store(FaceSettings(), self.cache)
        self.prepare_data_per_node = False
        self._first_epoch = 0
        self._frozen_prefix: FrozenPrefix | None = None

    def extra_keys(self, sample: Sample) -> dict[str, Any]:
        """Override this to add keys to every batch, in training and in scoring. A value is a number or an array."""
        return {}

    def cache_features(self, prefix: FrozenPrefix | None) -> None:
        """Compute the output of a model's frozen layers once, if the samples are single images that never change."""
        self._frozen_prefix = prefix

    # Checks that need no prepared video

    def check_settings(self, ranks: int = 1) -> None:
        """Refuse settings that would fail in training."""
        self.draws_per_batch(ranks)
        self.sampling.check(self.evaluation)
        if self.faces.frames and self._needs_adjacent_frames():
            raise DataError(
                f"this recipe needs adjacent frames, but faces.frames={self.faces.frames} keeps only scattered ones. "
                "Set faces.frames=0."
            )
        if self.transforms:
            example = self.sampling.example(1)
            images = example["images"].movedim(-3, -1).flatten(0, -4).contiguous().numpy()
            frames = Frames(images, example["landmarks"].numpy() if "landmarks" in example else None)
            for seed in range(TRANSFORM_CHECKS):
                for transform in self.transforms:
                    SeededTransform(transform, seed)(frames)

    def check_index(self, index: Index) -> None:
        """Refuse a corpus that lacks the frames that this kind of sample needs."""
        if index.has_adjacent_frames or self.takes_stills:
            return
        if all(is_image(video.path) for video in index.videos):
            needs, has = "several frames of each video", "single images"
        elif self._needs_adjacent_frames():
            needs, has = "adjacent frames", "frames with gaps between them"
        else:
            return
        raise DataError(
            f"this recipe needs {needs}, but {index.name} under {index.root} has only {has}. Use the videos, or a "
            "recipe on single frames such as experiment=xception."
        )

    def _needs_adjacent_frames(self) -> bool:
        return self.sampling.intervals()[-1] > 0 or self.sampling.intervals(self.evaluation)[-1] > 0

    def draws_per_batch(self, ranks: int) -> int:
        samples_per_draw = self.sampling.samples_per_draw
        unit = samples_per_draw * math.lcm(ranks, 2 if self.source_paired else 1)
        # Each rank needs both classes. An even number of ranks can share a real and a fake draw in twos.
        minimum = 2 * ranks * (samples_per_draw if ranks % 2 else 1)
        if self.batch_size % unit or self.batch_size < minimum:
            raise DataError(
                f"samples.batch_size={self.batch_size} is for all devices together, and these samples cannot be "
                f"divided evenly among {ranks}. Make it a multiple of {unit}, and at least {minimum}."
            )
        return self.batch_size // samples_per_draw

    @property
    def collection(self) -> Collection:
        """The prepared clips. The first use fills the face store."""
        if not isinstance(self._videos, Collection):
            self.check_settings()
            indexes = [corpus.index(self.cache) for corpus in self._videos]
            for index in indexes:
                self.check_index(index)
            self._videos = Collection(indexes, self.faces, self.cache)
        return self._videos

    # Cached stages

    def fill_stages(self, tracks: Sequence[tuple[Clip, Track]]) -> None:
        """Compute and cache whatever the tracks' samples need besides the face store, such as flow images."""

    def training_sampling(self) -> Sampling:
        """Fill the cached stages for training and validation, and return the sampling that reads them."""
        self.fill_stages(self.tracks_to_fit())
        return self.sampling

    # Lightning's hooks, and the loaders

    def prepare_data(self) -> None:
        _ = self.collection

    def state_dict(self) -> dict[str, Any]:
        # On resuming, Lightning starts the loader's workers before it has restored its own count of epochs.
        progress: Any = self.trainer and self.trainer.fit_loop.epoch_progress.current
        return {"epoch": progress.processed if progress else 0}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._first_epoch = state_dict["epoch"]

    def train_dataloader(self) -> DataLoader[Batch]:
        clips = self.training_clips()
        rank, ranks = rank_of(self.trainer)
        draws_per_video = self.samples_per_video / self.sampling.samples_per_draw
        sampler = BalancedBatchSampler(
            fake=[clip.video.label == "fake" for clip in clips],
            draws_per_clip=[1 if clip.summary.frames == 1 else draws_per_video for clip in clips],
            draws_per_batch=self.draws_per_batch(ranks),
            seed=self.seed,
            rank=rank,
            ranks=ranks,
            originals=originals_of(clips) if self.source_paired else None,
            blend_share=self.self_blend,
        )
        sampler.set_epoch(self._first_epoch)
        sampling, extra_keys = self.training_sampling(), self._extra_keys_for_workers()
        dataset = TrainingSet(clips, sampling, self.clip_transform, self.augment, self.transforms, extra_keys)
        return self._loader(dataset, self.loader_workers(), sampler=sampler)

    def val_dataloader(self) -> DataLoader[Batch]:
        clips = self.validation_clips()
        if not self._is_fitting():
            return self.scoring_loader(clips, [self.evaluation])
        return self._scoring_loader(clips, self.scoring_plan(), self.training_sampling())

    def test_dataloader(self) -> DataLoader[Batch]:
        clips, faces = self.collection.clips["test"], self.evaluation.faces(self.collection.faces)
        if clips and faces != self.collection.faces:
            clips = prepare(clips[0].index, faces, self.cache, videos=[clip.video for clip in clips])
        return self.scoring_loader(clips, [self.evaluation])

    def scoring_loader(
        self, clips: Sequence[Clip], evaluations: Sequence[Evaluation], batch_size: int | None = None
    ) -> DataLoader[Batch]:
        """Load the clips' tracks for several evaluations at once. A sample's `video` is its clip's position.

        With a `batch_size` of 1, each batch is one track.
        """
        plan = self.scoring_plan(*evaluations)
        self.fill_stages([(clip, track) for clip in clips for track in plan.tracks(clip.summary)])
        return self._scoring_loader(clips, plan, self.sampling, batch_size)

    def cores(self) -> int:
        """Count this rank's share of the cores that the job may use."""
        return count_rank_cores(self.trainer)

    def loader_workers(self) -> int:
        """Count the processes of this rank's loader. One core is left for the process that drives the device."""
        if self.workers is not None:
            return self.workers
        return 0 if self._device().type == "cpu" else min(MAX_WORKERS, self.cores() - 1)

    def _scoring_loader(
        self, clips: Sequence[Clip], plan: ScoringPlan, sampling: Sampling, batch_size: int | None = None
    ) -> DataLoader[Batch]:
        batch_size = batch_size or self.scoring_batch_size or self._default_scoring_batch_size()
        dataset = ScoringSet(clips, plan, sampling, batch_size, self._extra_keys_for_workers())
        # A worker only helps by reading ahead, so one batch or one video is read sooner without any.
        return self._loader(dataset, max(0, min(self.loader_workers(), len(dataset) - 1, len(clips) - 1)))

    def _default_scoring_batch_size(self) -> int:
        pixels = SCORING_PIXELS_ON_CPU if self._device().type == "cpu" else SCORING_PIXELS_ON_DEVICE
        return int(np.clip(3 * pixels // self.sampling.example(1)["images"].numel(), 1, MAX_SCORING_SAMPLES))

    def _loader(self, dataset: Dataset[Batch], workers: int, **options: Any) -> DataLoader[Batch]:
        return build_loader(dataset, workers, self._is_fitting(), pin_memory=self._device().type == "cuda", **options)

    def _extra_keys_for_workers(self) -> ExtraKeys | None:
        if type(self).extra_keys is FaceDataModule.extra_keys:
            return None
        # Loader workers may get this method by pickling, which must not take the Trainer and the model along.
        detached = copy.copy(self)
        detached.trainer = detached._frozen_prefix = None
        return detached.extra_keys

    def _device(self) -> torch.device:
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def _is_fitting(self) -> bool:
        return self.trainer is not None and self.trainer.state.fn == "fit"
