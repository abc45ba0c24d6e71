"""Timing a run's stages on a few videos and a few batches, in a scratch cache."""

import io
import math
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, suppress
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, override

import torch
from lightning import Callback, LightningModule, Trainer
from torch.utils.data import DataLoader

from datamodules.cache import Cache
from datamodules.corpora.index import LABELS, Index, Video
from datamodules.errors import DataError
from datamodules.faces.collection import Collection
from datamodules.faces.filling import Keep
from datamodules.faces.prepare import Clip, PrepareOptions, prepare
from datamodules.faces.settings import FaceSettings
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.single import SingleImageDataModule
from datamodules.workers import Workers
from experiments.config.build import build_blank_model, build_datamodule
from experiments.config.schema import Config
from experiments.training.memory import estimate_memory
from experiments.training.trainer import build_trainer

SAMPLED_VIDEOS, SAMPLED_STILLS = 4, 64
SCORED_VIDEOS = 256
# A loop is timed for this long, within these numbers of batches.
LOOP_SECONDS, FEWEST_BATCHES, MOST_BATCHES = 2.0, 2, 100

clock = time.perf_counter


@dataclass(frozen=True)
class Cost:
    seconds: float = 0.0
    bytes: float = 0.0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(self.seconds + other.seconds, self.bytes + other.bytes)

    def __mul__(self, factor: float) -> "Cost":
        return Cost(self.seconds * factor, self.bytes * factor)


@dataclass(frozen=True)
class TrainingTimes:
    """What one training costs. Times are in seconds, on one of its devices.

    Attributes:
        setup: Building the model, and the size of its checkpoints.
        epochs: The most that the Trainer would run.
        scoring: Scoring one video for all the training's trials.
        row_cache: What one video adds to the cache of flow images or sequences, if no earlier training has added it.
        features: The same for the features of frozen layers, which are cached for training and validation only.
        memory: See `estimate_memory`.
    """

    setup: Cost
    epochs: float
    epoch: float
    scoring: float
    row_cache: Cost
    features: Cost
    memory: dict[str, float] | None


def folder_bytes(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def measured(work: Callable[[], object], cache: Cache) -> Cost:
    """Return the time that some work takes, and what it adds to a cache."""
    before, started = folder_bytes(cache.root), clock()
    work()
    return Cost(clock() - started, folder_bytes(cache.root) - before)


class OneCore(Workers):
    """Works in this process on one thread, as each of `prepare`'s workers does."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], workers: int, on_gpus: bool = False
    ) -> Iterator[tuple[Item, Result | None]]:
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        try:
            yield from ((item, function(item)) for item in items)
        finally:
            torch.set_num_threads(threads)


def sampled(index: Index) -> Index:
    """Keep the smallest video of a corpus, to warm up on, and a few others that are spread evenly by file size."""
    videos = list({video.path: video for video in index.videos}.values())
    videos = videos[:: max(1, len(videos) // 1000)]
    videos.sort(key=lambda video: (index.root / video.path).stat().st_size)
    count = min(SAMPLED_VIDEOS if index.has_adjacent_frames else SAMPLED_STILLS, len(videos))
    chosen = sorted({0, *((2 * number + 1) * len(videos) // (2 * count) for number in range(count))})
    return replace(index, videos=[replace(videos[number], split="train") for number in chosen], mode="all")


@contextmanager
def quiet() -> Iterator[None]:
    """Hide the stages' messages, which would be about the few videos and not about the sweep."""
    with redirect_stderr(io.StringIO()):
        yield


@quiet()
def time_prepare(sample: Index, faces: FaceSettings, options: PrepareOptions, cache: Cache, keep: Keep | None) -> Cost:
    """Return what preparing one video costs one worker."""
    options = replace(options, workers=1, check_space=False)
    first, *others = sample.videos
    warm_up = measured(lambda: prepare(sample, faces, cache, options, [first], OneCore(), keep), cache)
    if not others:
        return warm_up
    return measured(lambda: prepare(sample, faces, cache, options, others, OneCore(), keep), cache) * (1 / len(others))


@quiet()
def time_training(
    config: Config, evaluations: Sequence[Evaluation], sample: Index, videos: Sequence[Video], ranks: int, cache: Cache
) -> TrainingTimes:
    """Time one rank's share of a training on `videos`. The sample's clips stand in for them, over and over."""
    original_config, config = config, _on_one_device(config, ranks, cache)
    collection = Collection([sample], config.faces, cache, config.prepare, OneCore())
    started = clock()
    model, datamodule = build_blank_model(config), build_datamodule(config, collection)
    building = clock() - started
    memory = estimate_memory(original_config, model)

    clips = _usable(collection, datamodule.reason_to_leave_out)
    counts = {label: sum(v.split == "train" and v.label == label for v in videos) for label in LABELS}
    training = [
        clip
        for label, count in counts.items()
        for clip in _repeated([one for one in clips if one.video.label == label], -(-count // ranks))
    ]
    to_score = _repeated(clips, SCORED_VIDEOS)
    collection.clips = {"train": training, "val": to_score, "test": []}
    datamodule.cache_features(getattr(model, "frozen_prefix", None))
    if isinstance(datamodule, SingleImageDataModule):
        datamodule.feature_budget *= len(clips) / len(videos)

    fit = _FitStopwatch(cache)
    trainer = datamodule.trainer = build_trainer(config, [fit], training=True, logs=cache.root)
    tracks = [(clip, track) for clip in clips for track in datamodule.tracks_to_score(clip, *evaluations)]
    row_cache = measured(lambda: datamodule.fill_stages(tracks), cache)
    with suppress(_Timed):
        trainer.fit(model, datamodule=datamodule)

    def per_video(loader: DataLoader[Any]) -> float:
        stopwatch = _Stopwatch()
        with suppress(_Timed):
            build_trainer(config, [stopwatch]).test(model, loader, verbose=False)
        return stopwatch.per_batch() * len(loader) / len(to_score) / ranks

    validation = per_video(fit.validation) * sum(video.split == "val" for video in videos) if fit.validation else 0.0
    datamodule.trainer = build_trainer(config)
    weights = _tensor_bytes(model.state_dict().values())
    # A run that can be made longer keeps its last checkpoint too, with the optimizer's state.
    last = 0 if model.schedule_depends_on_length else weights + fit.optimizer_bytes
    return TrainingTimes(
        setup=Cost(2 * building, weights + last),
        epochs=fit.epochs,
        epoch=fit.per_batch() * fit.batches + validation / (trainer.check_val_every_n_epoch or 1),
        scoring=per_video(datamodule.scoring_loader(to_score, evaluations)),
        row_cache=_per_video(row_cache, len(clips), ranks),
        features=_per_video(fit.features, len(clips), ranks),
        memory=memory,
    )


def _on_one_device(config: Config, ranks: int, cache: Cache) -> Config:
    """The user's callbacks and loggers are left out, as they would write files or contact a service."""
    trainer = {name: value for name, value in config.trainer.items() if name not in ("callbacks", "logger", "strategy")}
    devices = config.trainer["devices"]
    trainer |= {"devices": devices[:1] if isinstance(devices, list) else 1, "enable_progress_bar": False}
    samples = config.samples | {"batch_size": config.samples["batch_size"] // ranks}
    return config.model_copy(update={"trainer": trainer, "samples": samples, "cache": str(cache.root)})


def _usable(collection: Collection, reason_to_leave_out: Callable[[Clip], str | None]) -> list[Clip]:
    """List the clips that can be trained on. Labels do not change the time, so they are dealt out in turn."""
    reals = [replace(clip, video=replace(clip.video, label="real")) for clip in collection]
    candidates = [clip for clip in reals if not reason_to_leave_out(clip)]
    candidates.sort(key=lambda clip: clip.summary.shows_several_people())  # Such a clip cannot be a fake.
    if len(candidates) < 2:
        raise DataError("too few of the videos that were tried have a face for long enough.")
    return [
        clip if number % 2 else replace(clip, video=replace(clip.video, label="fake"))
        for number, clip in enumerate(candidates)
    ]


def _repeated(clips: Sequence[Clip], count: int) -> list[Clip]:
    return list(islice(cycle(clips), count))


def _per_video(cost: Cost, videos: int, ranks: int) -> Cost:
    return Cost(cost.seconds / ranks, cost.bytes) * (1 / videos) if cost.bytes else Cost()


def _tensor_bytes(values: Iterable[Any]) -> int:
    return sum(value.nbytes for value in values if isinstance(value, torch.Tensor))


class _Timed(Exception):
    """Ends a loop that has been timed."""


class _Stopwatch(Callback):
    """Times a loop's first batches, and then ends it."""

    def __init__(self) -> None:
        self._times: list[float] = []

    def per_batch(self) -> float:
        """The first half of the batches only warm up: they choose kernels, or the loader has read them ahead."""
        times = self._times[(len(self._times) - 1) // 2 :]
        return (times[-1] - times[0]) / (len(times) - 1) if len(times) > 1 else 0.0

    def _lap(self, module: LightningModule, batches: float) -> None:
        if module.device.type == "cuda":
            torch.cuda.synchronize(module.device)
        self._times.append(clock())
        done = len(self._times) - 1
        enough = done >= FEWEST_BATCHES and self._times[-1] - self._times[1] >= LOOP_SECONDS
        if enough or done >= min(batches, MOST_BATCHES):
            raise _Timed

    @override
    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._times = [clock()]

    @override
    def on_test_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        self._lap(pl_module, sum(trainer.num_test_batches))


class _FitStopwatch(_Stopwatch):
    """Also notes what only a Trainer that is fitting can tell."""

    def __init__(self, cache: Cache) -> None:
        super().__init__()
        self._cache, self.features = cache, Cost()
        self.batches, self.epochs, self.optimizer_bytes = 0.0, 0.0, 0
        self.validation: DataLoader[Any] | None = None

    @override
    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._before = Cost(clock(), folder_bytes(self._cache.root))

    @override
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self.features = Cost(clock(), folder_bytes(self._cache.root)) + self._before * -1
        self.batches = trainer.num_training_batches
        steps_per_epoch = -(-self.batches // trainer.accumulate_grad_batches)
        steps = trainer.estimated_stepping_batches
        self.epochs = steps / steps_per_epoch if steps >= 0 else math.inf
        self.validation = trainer.datamodule.val_dataloader()  # type: ignore[attr-defined]
        self._times = [clock()]

    @override
    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        states = (state for optimizer in trainer.optimizers for state in optimizer.state.values())
        self.optimizer_bytes = self.optimizer_bytes or sum(_tensor_bytes(state.values()) for state in states)
        self._lap(pl_module, min(self.batches, self.batches * self.epochs))
