"""The time and the disk that a sweep's remaining work would take on this machine."""

import math
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

from datamodules.cache import Cache, fingerprint
from datamodules.corpora.index import Index
from datamodules.errors import DataError
from datamodules.faces.filling import Keep, any_crops
from datamodules.faces.prepare import unprepared
from datamodules.faces.settings import FaceSettings
from datamodules.progress import say
from datamodules.workers import WORKERS_PER_GPU, Workers
from experiments.checks import RATES, devices_for
from experiments.config.schema import Config, corpus
from experiments.data import Corpora
from experiments.job import Job
from experiments.launch.launcher import Devices, jobs_at_once
from experiments.scored_frames import scored_frames
from sweeps import timing
from sweeps.plan import Plan
from sweeps.timing import Cost, TrainingTimes

# What is not timed: starting the workers and writing the report, then each trial's tables and W&B run.
PER_SWEEP = Cost(seconds=15.0, bytes=300e3)
PER_TRIAL = Cost(seconds=0.3, bytes=40e3)
BYTES_PER_PREDICTION, BYTES_PER_SCORED_SAMPLE = 200, 15
FEWEST_DEMO_PEOPLE = 3


def estimate(plan: Plan, corpora: Corpora, jobs: Sequence[tuple[Job, bool]], repeats: float) -> dict[str, Any]:
    """Estimate some jobs, each given with whether it is trained already. Each job counts `repeats` times."""
    stages = {"prepare": Cost(), "train": Cost(), "score": Cost()}
    saved_by_stopping, on_gpus = 0.0, False
    memories: list[dict[str, float]] = []
    with tempfile.TemporaryDirectory() as folder:
        estimator = _Estimator(corpora, Cache(folder))
        for job, is_trained in jobs:
            devices = devices_for(job.config, training=True)
            on_gpus |= devices.cuda
            stages["prepare"] += estimator.faces(job)
            times, cached = estimator.training(job, devices.count if devices.cuda else 1)
            memories += [times.memory] if times.memory else []
            at_once = min(_gain(plan, devices), max(1, len(jobs) * repeats))
            epochs = 0 if is_trained else times.epochs
            stages["prepare"] += cached
            stages["train"] += _shared(times.setup + Cost(epochs * times.epoch), at_once) * repeats
            stages["score"] += _shared(estimator.scoring(job, times), at_once) * repeats
            saved_by_stopping += max(0, epochs - job.config.patience - 1) * times.epoch * repeats / at_once
    total = sum(stages.values(), PER_SWEEP if jobs else Cost())
    if not math.isfinite(total.seconds):
        raise DataError("training has no last epoch. Set trainer.max_epochs.")
    return {
        "hours": total.seconds / 3600,
        "hours_if_stopped_early": (total.seconds - saved_by_stopping) / 3600,
        "gigabytes": total.bytes / 1e9,
        "cache_gigabytes": stages["prepare"].bytes / 1e9,
        "stage_hours": {name: cost.seconds / 3600 for name, cost in stages.items()},
        "device": "GPU" if on_gpus else "CPU",
        "memory": {name: max(memory[name] for memory in memories) for name in memories[0]} if memories else None,
    }


def _gain(plan: Plan, devices: Devices) -> int:
    """Count the jobs that run at once on GPUs of their own. Jobs that share a GPU or the CPU are taken as no faster."""
    return min(jobs_at_once(plan.options.parallel, devices), jobs_at_once("auto", devices))


def _shared(cost: Cost, workers: float) -> Cost:
    return replace(cost, seconds=cost.seconds / workers)


class _Estimator:
    """Counts work that several jobs share for the first of them only."""

    def __init__(self, corpora: Corpora, scratch: Cache) -> None:
        self._corpora, self._scratch = corpora, scratch
        self._samples: dict[Path, Index] = {}
        self._per_video: dict[tuple[Path, FaceSettings, bool], Cost] = {}
        self._counted: set[object] = set()
        self._times: dict[str, TrainingTimes] = {}

    def faces(self, job: Job) -> Cost:
        total, cache, workers = Cost(), Cache(job.config.cache), Workers()
        for trial in job.all_trials():
            config = trial.config
            for index, splits, faces in self._corpora.needed(config):
                if (index, splits, faces) in self._counted:
                    continue
                only_scored = splits == ("test",) and index.has_adjacent_frames
                videos = index.of(*splits)
                missing = set(unprepared(index, faces, cache, videos, any_crops if only_scored else None))
                files = {(file, faces) for file in missing & {index.root / one.path for one in videos}} - self._counted
                self._counted |= {(index, splits, faces), *files}
                total += self._drawing(config, index)
                if files:
                    devices = config.prepare.devices(faces, workers)
                    most = workers.cores() if devices == ["cpu"] else WORKERS_PER_GPU * len(devices)
                    at_once = min(config.prepare.workers or most, workers.cores())
                    keep = scored_frames((one.config, None) for one in job.all_trials()) if only_scored else None
                    total += _shared(self._faces_per_video(config, index, faces, keep), at_once) * len(files)
        return total

    def training(self, job: Job, ranks: int) -> tuple[TrainingTimes, Cost]:
        """Return a job's times, and the cost of what it is the first to put in the cache."""
        config, trials = job.config, job.all_trials()
        evaluations = list(dict.fromkeys(trial.config.evaluation.undegraded() for trial in trials))
        same_cost = ("seed", *(f"model.{name}" for name in RATES))
        settings = {key: value for key, value in config.identity().items() if key not in same_cost}
        if (key := fingerprint(settings, evaluations, ranks)) in self._times:
            return self._times[key], Cost()
        say(f"Timing a few batches of {job.run.path.name}.")
        indexes = self._corpora.training_indexes(config)
        videos = [video for index in indexes for video in index.of("train", "val")]
        self._faces_per_video(config, indexes[0], config.faces)
        before = set(self._scratch.root.glob("*/*"))
        sample = self._sample(config, indexes[0])
        times = self._times[key] = timing.time_training(config, evaluations, sample, videos, ranks, self._scratch)
        needed = times.row_cache * (len(videos) + self._test_videos(job)) + times.features * len(videos)
        # The user's cache may hold some of that already, in folders of the same names.
        folders = (new.relative_to(self._scratch.root) for new in set(self._scratch.root.glob("*/*")) - before)
        there = sum(timing.folder_bytes(Cache(config.cache).root / folder) for folder in folders)
        return times, needed * max(0.0, 1 - there / max(needed.bytes, 1))

    def scoring(self, job: Job, times: TrainingTimes) -> Cost:
        validation = sum(len(index.of("val")) for index in self._corpora.training_indexes(job.config))
        total = Cost(times.scoring * (validation + self._test_videos(job)))
        for trial in job.all_trials():
            videos = sum(len(index.of("test")) for index in self._test_indexes(trial.config))
            per_video = BYTES_PER_PREDICTION + BYTES_PER_SCORED_SAMPLE * trial.config.evaluation.targets
            total += PER_TRIAL + Cost(bytes=videos * per_video)
        return total

    def _test_videos(self, job: Job) -> int:
        """Count the test videos that a job reads. Each degradation of a video is read on its own."""
        configs = (trial.config for trial in job.all_trials())
        sets = {(index, config.test_faces) for config in configs for index in self._test_indexes(config)}
        return sum(len(index.of("test")) for index, _ in sets)

    def _test_indexes(self, config: Config) -> list[Index]:
        return [self._corpora.index(config, data) for data in self._corpora.test_sets(config).values()]

    def _drawing(self, config: Config, index: Index) -> Cost:
        """Return the size of the demo's videos that are still to be drawn."""
        if not (files := {index.root / path for path in index.undrawn} - self._counted):
            return Cost()
        self._counted |= files
        sample = self._sample(config, index)
        return Cost(bytes=len(files) * fmean((sample.root / video.path).stat().st_size for video in sample.videos))

    def _faces_per_video(self, config: Config, index: Index, faces: FaceSettings, keep: Keep | None = None) -> Cost:
        if (key := (index.root, faces, keep is None)) not in self._per_video:
            say(f"Timing the faces of a few videos of {index.name}.")
            sample = self._sample(config, index)
            scratch = Cache(self._scratch.root / "scored") if keep else self._scratch  # where no whole video is stored
            self._per_video[key] = timing.time_prepare(sample, faces, config.prepare, scratch, keep)
        return self._per_video[key]

    def _sample(self, config: Config, index: Index) -> Index:
        if index.root not in self._samples:
            drawn = index
            if index.undrawn:
                data = next(one for one in config.corpora().values() if self._corpora.index(config, one) is index)
                with timing.quiet():
                    drawn = corpus(data | {"people": FEWEST_DEMO_PEOPLE}).index(self._scratch)
            self._samples[index.root] = timing.sampled(drawn)
        return self._samples[index.root]
