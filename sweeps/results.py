"""The results of a sweep, a run or an evaluation, read from its folder alone."""

import shlex
import statistics
from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from datamodules.cache import fingerprint
from experiments.config.compose import as_words
from experiments.config.schema import Config
from experiments.config.values import validated
from experiments.errors import ConfigError
from experiments.storage.folders import read_config, read_record
from experiments.storage.run_folder import RunFolder
from experiments.storage.trial import Trial
from sweeps.earlier import TRIALS_FILE
from sweeps.grid import title
from sweeps.names import cell_name, listed, readable

FIRST_METRICS = ("video_auc", "frame_auc", "video_accuracy", "frame_accuracy")
NO_METRICS = ("video_auc_interval", "video_confusion", "frame_confusion")
BY_METHOD = "video_auc_"
SCALE_WARNINGS = {
    "smoke": "The scale is smoke, which only checks that the code runs. Its results mean nothing.",
    "small": "The scale is small: networks, inputs and training are reduced from the recipes' full size.",
}

type Row = dict[str, Any]


@dataclass(frozen=True, eq=False)
class TrialResult:
    """A finished trial.

    Attributes:
        training: The run's training.json. It is empty if an old evaluation's run has moved.
        test_sets: For each test set's name in the table, its name in `metrics`. Only a comparison renames them.
    """

    trial: Trial
    run: Path
    metrics: Row
    training: Row
    test_sets: dict[str, str]

    @property
    def labels(self) -> Row:
        return {name: value for name, value in self.trial.swept.items() if name != "seed"}

    @property
    def seed(self) -> int:
        return self.trial.swept["seed"]

    @property
    def protocol(self) -> str:
        return self.metrics.get("protocol", "frametell")

    @cached_property
    def model(self) -> str:
        """The same text for all trials that score the same weights. Older runs have no digest of them."""
        return self.training.get("checkpoint") or fingerprint(self.training or self.run.resolve())

    @cached_property
    def config(self) -> Config:
        """The trial's own settings. A cell that stores none has its run's."""
        return _first_stored(self.trial.folder / "config.yaml", self.run / "config.yaml") or self.trial.config

    @cached_property
    def training_config(self) -> Config:
        return _first_stored(self.trial.folder / "trained.yaml", self.run / "config.yaml") or self.config

    @property
    def notes(self) -> list[str]:
        scale = self.labels.get("scale", self.trial.config.scale)
        return [SCALE_WARNINGS[scale], *self.metrics["notes"]] if scale in SCALE_WARNINGS else self.metrics["notes"]

    @property
    def seconds_per_epoch(self) -> float | None:
        """The median, because the first epoch is slower."""
        seconds = [epoch["seconds"] for epoch in self.training.get("history", ())]
        return statistics.median(seconds) if seconds else None

    def on(self, test_set: str) -> Row:
        """Return the metrics on one test set."""
        return self.metrics["test_sets"][self.test_sets[test_set]]

    def corpus(self, test_set: str) -> Row:
        """Return the settings of one test set."""
        return self.config.test.get(self.test_sets[test_set], self.config.data)

    def predictions(self, test_set: str) -> list[Row]:
        return self.trial.predictions(self._subfolder(test_set))

    def folder(self, test_set: str) -> Path:
        """Return the folder that holds one test set's predictions."""
        return self.trial.predictions_file(self._subfolder(test_set)).parent

    def row(self, test_set: str) -> Row:
        metrics = self.on(test_set)
        row = {"test_set": test_set, "val_video_auc": self.metrics.get("val_video_auc")}
        names = [name for name in metrics if name.startswith(("video_", "frame_")) and name not in NO_METRICS]
        row |= {name: metrics.get(name) for name in (*FIRST_METRICS, *names)}
        for label, counts in metrics["coverage"].items():
            row[f"coverage_{label}"] = round(counts["scored"] / counts["videos"], 6) if counts["videos"] else None
        row |= {"trainable": self.metrics["trainable"], "synthetic": metrics["synthetic"]}
        return row | {BY_METHOD + method: its["video_auc"] for method, its in metrics["by_method"].items()}

    def _subfolder(self, test_set: str) -> str | None:
        name = self.test_sets[test_set]
        return None if name == self.metrics["test_set"] else name


def _first_stored(*files: Path) -> Config | None:
    return next((read_config(file) for file in files if file.is_file()), None)


@dataclass(frozen=True)
class Results:
    """The trials of one table. A run or an evaluation is read as a sweep with one cell and no columns.

    Attributes:
        about: A sweep's trials.json, or the same keys for another kind of folder.
        given_names: The names that the user chose for cells, by title.
        differences: For a comparison, each cell's value of every setting that differs, by title.
        remarks: Notes about the table as a whole.
    """

    folder: Path
    about: Row
    config: Config
    finished: list[TrialResult]
    failures: dict[str, str]
    given_names: dict[str, str] = field(default_factory=dict)
    differences: dict[str, Row] = field(default_factory=dict)
    remarks: list[str] = field(default_factory=list)

    @property
    def columns(self) -> list[str]:
        return self.about["columns"]

    @property
    def is_search(self) -> bool:
        return self.columns[:1] == ["trial"]

    @cached_property
    def test_sets(self) -> list[str]:
        if "test_sets" in self.about:
            return self.about["test_sets"]
        names = dict.fromkeys(name for one in self.finished for name in one.test_sets)
        return [name for name in names if name not in self.config.test] + [n for n in self.config.test if n in names]

    @cached_property
    def trials(self) -> dict[str, list[TrialResult]]:
        """The finished trials of each cell, by its title."""
        trials: dict[str, list[TrialResult]] = {}
        for one in self.finished:
            trials.setdefault(title(one.labels), []).append(one)
        return trials

    @cached_property
    def cells(self) -> dict[tuple[str, str], list[TrialResult]]:
        """The seeds of each cell on each test set, by title and test set."""
        return {
            (cell, name): seeds
            for cell, trials in self.trials.items()
            for name in self.test_sets
            if (seeds := [one for one in trials if name in one.test_sets])
        }

    @cached_property
    def names(self) -> dict[str, str]:
        """Each cell's readable name, by title. Where two would be the same, the title is the name."""
        names = {cell: self._name(trials[0].labels) for cell, trials in self.trials.items()}
        counts = Counter(names.values())
        return {cell: name if counts[name] == 1 else cell for cell, name in names.items()} | self.given_names

    @cached_property
    def notes(self) -> list[str]:
        """What a reader should know. A note that holds for only some cells names them."""
        holders: dict[str, dict[str, None]] = {}
        for cell, trials in self.trials.items():
            for note in (note for one in trials for note in one.notes):
                holders.setdefault(note, {})[self.names[cell]] = None
        notes = [
            note if len(cells) == len(self.trials) else f"Only for {listed(cells)}: {note}"
            for note, cells in holders.items()
        ]
        if (waiting := len(self.about["trials"]) - len(self.finished) - len(self.failures)) > 0:
            notes.append(
                f"The sweep is not finished. Run its command again for the trials that are left ({waiting:,})."
            )
        return notes + self.remarks

    @cached_property
    def rows(self) -> list[Row]:
        """The rows of results.csv: one for each cell, seed and test set."""
        return [
            one.trial.swept | one.row(name) | self._extras(one)
            for one in self.finished
            for name in self.test_sets
            if name in one.test_sets
        ]

    def _name(self, labels: Row) -> str:
        if self.is_search:
            return f"trial {labels['trial']}"
        return cell_name(labels) if labels else readable(self.config.experiment)

    def _extras(self, one: TrialResult) -> Row:
        extras: Row = {"seconds_an_epoch": one.seconds_per_epoch} if self.about["timed"] else {}
        if self.is_search:
            extras["pruned"] = one.training["pruned"]
        return extras | {"protocol": one.protocol}


def load(folder: Path) -> Results:
    folder = folder.absolute()
    about = read_record(folder / TRIALS_FILE) if (folder / TRIALS_FILE).is_file() else _about_one(folder)
    config = validated(Config, about["config"])
    places = {title(labels): place for place, labels in enumerate(about["cells"])}
    finished, failures, trainings = [], {}, {}
    for entry in about["trials"]:
        trial = Trial(config, folder / entry["folder"], entry["name"], folder.name, entry["swept"])
        run = RunFolder(folder / entry["run"])
        if trial.metrics_file.exists():
            if run not in trainings:
                # An evaluation keeps its own copy, which still holds after the run has moved or changed.
                files = (file for file in (trial.folder / run.training_file.name, run.training_file) if file.exists())
                trainings[run] = next(map(read_record, files), {})
            # An evaluation does not validate, so the list of an evaluated sweep carries its validation results.
            metrics = {"val_video_auc": entry.get("val_video_auc")} | trial.metrics()
            names = {name: name for name in metrics["test_sets"]}
            finished.append(TrialResult(trial, run.path, metrics, trainings[run], names))
        elif reason := run.failure():
            failures[trial.name] = reason
    finished.sort(key=lambda one: (places.get(title(one.labels), 0), one.seed))
    return Results(folder, about, config, finished, failures)


def _about_one(folder: Path) -> Row:
    is_run, is_evaluation = ((folder / f"{kind}.json").is_file() for kind in ("run", "evaluation"))
    if not (is_run or is_evaluation):
        raise ConfigError(f"{folder} is no folder of a run, a sweep or an evaluation.")
    if not (folder / "metrics.json").is_file():
        raise ConfigError(f"{folder} has no results yet. Run its command again to finish it.")
    config = RunFolder(folder).stored_config()
    run, words = ".", ["train", *as_words(config)]
    if is_evaluation:
        run = read_record(folder / "evaluation.json")["run"]
        free = ("data", "test.", "evaluation.", "metrics.", "faces.window", "faces.min_face")
        words = ["evaluate", run, *(word for word in words if word.startswith(free))]
    trial = {"name": folder.name, "swept": {"seed": config.seed}, "folder": ".", "run": run}
    about: Row = {"name": config.experiment, "question": "", "columns": [], "cells": [{}], "reference": None}
    about |= {"timed": False, "published": None, "command": shlex.join(["frametell", *words])}
    return about | {"config": config.plain(), "trials": [trial]}
