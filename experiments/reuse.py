"""Finding a finished training with the same identity in another folder, and copying it instead of training again.

It is copied and not linked, so every folder stands alone.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from datamodules.cache import atomic
from datamodules.progress import say
from experiments import resume
from experiments.config.components import TARGET
from experiments.config.schema import Config
from experiments.data import Corpora
from experiments.errors import ConfigError
from experiments.job import Job
from experiments.storage import migrations
from experiments.storage.folders import RESULT_FILES, write_record
from experiments.storage.output import OUTPUTS
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial


class FinishedTrainings:
    """The runs anywhere under `outputs/`, and those of the runs and sweeps that lie beside a command's own folder."""

    def __init__(self, output: Path) -> None:
        self._output = output
        self._added: dict[RunFolder, Config] = {}

    @cached_property
    def _stored(self) -> dict[RunFolder, Config]:
        beside = [
            file.parent for pattern in ("*/run.json", "*/runs/*/run.json") for file in self._output.parent.glob(pattern)
        ]
        runs = {}
        for path in sorted({*_runs_under(OUTPUTS.absolute()), *beside}):
            with suppress(ConfigError, OSError):  # Another folder's damage is no reason to stop.
                runs[RunFolder(path)] = RunFolder(path).stored_config()
        return runs

    def add(self, job: Job) -> None:
        self._added[job.run] = job.config

    def find(self, job: Job, corpora: Corpora) -> RunFolder | None:
        """Return a run with the job's training, or else one that more epochs would make into it."""
        config, shorter = job.config, {}
        for run, stored in (self._added | self._stored).items():
            if run == job.run or stored.seed != config.seed or not _may_match(stored, config):
                continue
            with suppress(ConfigError, OSError):
                stored = run.stored_config()  # Another command may have made it longer since.
                found = list(resume.changes(run, stored, config))
                if not run.is_trained() or run.training()["pruned"] or found not in ([], [resume.EPOCHS]):
                    continue
                if migrations.trained_differently(run.training(), config):
                    continue
                if resume.has_same_data(run, stored, config, corpora):
                    if not found:
                        return run
                    if resume.is_continued_by(run, stored, config):
                        shorter[stored.trainer["max_epochs"]] = run
        return shorter[max(shorter)] if shorter else None

    def copy_into(self, job: Job, corpora: Corpora) -> None:
        """Fill a job's new folder from a finished training, if there is one. The folder must be claimed and updated."""
        run = job.run
        if not job.config.reuse or run.training_file.exists() or run.last.exists():
            return
        if not (source := self.find(job, corpora)):
            return
        try:
            is_whole = _copy_training(source, job)
        except (ConfigError, FileNotFoundError):  # It was damaged or deleted meanwhile.
            run.forget_training()
            return
        if not is_whole:
            say(f"{run.path.name} carries on from the shorter training of {source.path}.")
            return
        say(f"{run.path.name} reuses the training of {source.path}. To train it anew, set reuse=false.")
        own, stamp = Trial(job.config, run.path, run.path.name), resume.stamp(job.config, corpora)
        theirs = Trial(job.config, source.path, source.path.name)
        if theirs.metrics_file.exists() and theirs.is_extended_by(stamp):
            _copy(source.path, run.path, RESULT_FILES)
            own.expect(stamp)


def _may_match(stored: Config, config: Config) -> bool:
    """Rule out most runs quickly, without reading their files."""
    numbers = {key: value for key, value in config.model.items() if key == TARGET or isinstance(value, int | float)}
    return all(stored.model.get(key) == value for key, value in numbers.items())


def _copy_training(source: RunFolder, job: Job) -> bool:
    """Copy a training's files, and return whether that finishes the job's training."""
    run, training = job.run, source.training()
    same_length = source.stored_config().trainer.get("max_epochs") == job.config.trainer.get("max_epochs")
    is_whole = same_length or training["stopped_early"]
    files = (source.best, source.sample_weights, source.last, source.validation_cache_file)
    checkpoints = [file.relative_to(source.path).as_posix() for file in files]
    _copy(source.path, run.path, (*checkpoints, "videos.csv"))
    source.require_own_checkpoint(by_digest=True)
    if source.training() != training or not run.best.exists():
        raise ConfigError(f"{source.path} changed while it was copied.")
    if is_whole:
        write_record(run.training_file, training | {"reused_from": str(source.path)})
    return is_whole


def _copy(source: Path, target: Path, names: tuple[str, ...]) -> None:
    for name in names:
        for file in (source / name, *(source / name).rglob("*")):
            if file.is_file():
                with atomic(target / file.relative_to(source)) as partial:
                    shutil.copyfile(file, partial)


def _runs_under(folder: Path) -> Iterator[Path]:
    for path, folders, files in os.walk(folder):
        if "run.json" in files:
            yield Path(path)
            folders.clear()
        elif "sweep.json" in files:
            folders[:] = ["runs"]
