"""`frametell compare`: any runs, evaluations and sweeps, read as one sweep.

Trials whose settings are equal apart from the seed and the test sets form a row. The settings that tell rows apart
become the columns.
"""

import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import Field

from datamodules.cache import fingerprint
from datamodules.progress import some
from experiments.config.compose import Settings
from experiments.config.schema import Section
from experiments.config.values import unknown_setting, validated
from experiments.errors import ConfigError
from experiments.storage.folders import OUR_FILES, read_record, write_record
from experiments.storage.output import OUTPUTS
from sweeps import ensemble, results
from sweeps.earlier import TRIALS_FILE
from sweeps.grid import column_names, label, title
from sweeps.names import listed
from sweeps.results import Results, Row, TrialResult

FILE = "comparison.json"
# Each of these stands for many other settings, which then need no column of their own.
CHOICES = ("experiment", "data", "scale", "preprocess", "protocol")
NOT_PART_OF_A_ROW = ("test.", "trainer.devices", "trainer.accelerator", "trainer.num_nodes", "evaluation.embeddings")
# These settings of a corpus say which of its videos are tested. The others say what its videos are.
SELECTION = ("root", "file", "split", "split_seed", "methods", "people", "whole_lists")
OWN_DATA = ("folder", "manifest")


class Options(Section):
    """The settings of `compare`.

    Attributes:
        reference: The row that the others are compared with, by its name or by one of its folders.
        names: A name for each row, in order.
    """

    reference: str | None = Field(None, coerce_numbers_to_str=True)
    names: list[str] = Field(default_factory=list)
    ensemble: bool = False
    mix_protocols: bool = False


def create(folders: Sequence[str], settings: Settings) -> Results:
    """Compare the folders, and record in the output folder how to do so again."""
    given = {key: value for key, value in settings.items() if key != "output"}
    for key in given.keys() - Options.model_fields.keys():
        raise unknown_setting(key, ["output", *Options.model_fields])
    if not folders:
        raise ConfigError("compare needs the folders of runs, evaluations or sweeps.")
    if isinstance(given.get("names"), list):
        given["names"] = list(map(str, given["names"]))
    options = validated(Options, given)
    if options.reference and Path(options.reference).is_dir():
        options = options.model_copy(update={"reference": str(Path(options.reference).resolve())})
    record = {"folders": list(dict.fromkeys(str(Path(one).resolve()) for one in folders)), **options.model_dump()}
    output = Path(settings.get("output") or OUTPUTS / f"comparison-{fingerprint(record)[:8]}").expanduser().absolute()
    if output.exists() and not output.is_dir():
        raise ConfigError(f"{output} is a file. Set output= to a folder.")
    taken = [name for name in (*OUR_FILES, ensemble.FOLDER) if name != FILE and (output / name).exists()]
    if taken and not (output / FILE).exists():
        raise ConfigError(f"{output} already holds {some(taken)} from other work. Set another output=.")
    found = _compare([Path(one) for one in record["folders"]], options, output)
    write_record(output / FILE, record)
    return ensemble.added(found) if options.ensemble else found


def load(folder: Path) -> Results:
    """Make a stored comparison again, from the folders that it names."""
    record = read_record(folder / FILE)
    options = validated(Options, {name: record[name] for name in Options.model_fields if name in record})
    found = _compare([Path(one) for one in record["folders"]], options, folder.absolute())
    return ensemble.added(found) if options.ensemble else found


def _compare(folders: list[Path], options: Options, output: Path) -> Results:
    sources, trials = _sources(folders)
    protocols = {one.protocol: one.trial.folder for one in trials}
    # A search's table ranks its trials on validation, which an ensemble has no result on.
    swept = len(sources) == 1 and bool(sources[0].columns) and not (sources[0].is_search and options.ensemble)
    if len(protocols) > 1 and not (options.mix_protocols or swept):
        which = " and ".join(f"{folder} follows the {protocol} protocol" for protocol, folder in protocols.items())
        raise ConfigError(
            f"{which}, so their results are not comparable. To list them together, set mix_protocols=true."
        )
    found = _part_of(sources[0], trials) if swept else _joined(sources, trials)
    words = [f"{key}={_as_typed(value)}" for key, value in options.model_dump(exclude_defaults=True).items()]
    command = shlex.join(["frametell", "compare", *map(str, folders), *words])
    remarks = found.remarks + _different_videos(found)
    if len(protocols) > 1:
        remarks.append(f"This table mixes the protocols {listed(protocols)}, which cut and pool faces differently.")
    found = replace(found, folder=output, about=found.about | {"command": command, "trials": []}, remarks=remarks)
    if options.names:
        if len(options.names) != len(set(options.names)) or len(options.names) != len(found.trials):
            rows = listed(found.names.values(), 20)
            raise ConfigError(f"names needs {len(found.trials)} different names, one for each of: {rows}.")
        found = replace(found, given_names=dict(zip(found.trials, options.names, strict=True)))
    if options.reference:
        found = replace(found, about=found.about | {"reference": _chosen(found, options.reference)})
    return found


def _sources(folders: list[Path]) -> tuple[list[Results], list[TrialResult]]:
    """Load each folder. A trial of a sweep is read through that sweep, which knows its labels."""
    sources: dict[Path, Results] = {}
    sweeps: dict[Path, Results] = {}
    trials: dict[Path, TrialResult] = {}
    for folder in folders:
        if (folder / FILE).is_file():
            raise ConfigError(f"{folder} is a comparison. Name the folders that it was made from.")
        sweep, own = folder.parent.parent, []
        if (sweep / TRIALS_FILE).is_file() and not (folder / TRIALS_FILE).is_file():
            source = sweeps[sweep] = sweeps.get(sweep) or results.load(sweep)
            own = [one for one in source.finished if one.trial.folder == folder]
        if not own:
            source = results.load(folder)
            own = source.finished
        if not own:
            raise ConfigError(f"{folder} has no results yet. Run its command again to finish it.")
        sources.setdefault(source.folder, source)
        trials |= {one.trial.folder: one for one in own}
    return list(sources.values()), list(trials.values())


def _part_of(sweep: Results, trials: list[TrialResult]) -> Results:
    """Keep some trials of one sweep, with the sweep's order, labels and reference."""
    folders = {one.trial.folder for one in trials}
    finished = [one for one in sweep.finished if one.trial.folder in folders]
    cells = list({title(one.labels): one.labels for one in finished}.values())
    about = sweep.about
    if not sweep.is_search and len(finished) < len(sweep.finished):
        about = about | {"cells": cells, "reference": about["reference"] if about["reference"] in cells else cells[0]}
    settings = {title(one.labels): _settings(one) for one in {title(one.labels): one for one in finished}.values()}
    return Results(sweep.folder, about, sweep.config, finished, {}, differences=_differing(settings))


@dataclass
class _Row:
    """`extra` are labels that the settings cannot give."""

    settings: Row
    extra: Row
    trials: list[TrialResult] = field(default_factory=list)


def _joined(sources: list[Results], trials: list[TrialResult]) -> Results:
    rows = _rows(trials)
    first = sources[0]
    labels = _sweep_labels(first, rows) or _labels(rows)
    finished = [
        replace(one, trial=replace(one.trial, swept=own | {"seed": one.seed}))
        for row, own in zip(rows, labels, strict=True)
        for one in sorted(_with_validation(row.trials), key=lambda one: one.seed)
    ]
    chosen = {one.trial.folder for one in first.finished if one.labels == first.about["reference"]}
    about: Row = {"name": "comparison", "question": "", "columns": list(labels[0]), "cells": labels}
    about |= {"reference": next((one.labels for one in finished if one.trial.folder in chosen), labels[0])}
    about |= {"timed": False, "published": None}
    settings = {title(own): row.settings for own, row in zip(labels, rows, strict=True)}
    finished = _shared_test_sets(finished)
    about["test_sets"] = list(dict.fromkeys(name for one in finished for name in one.test_sets))
    return Results(first.folder, about, finished[0].config, finished, {}, differences=_differing(settings))


def _settings(one: TrialResult) -> Row:
    """Give what defines a trial's row: how its model was trained, and how it was scored."""
    scoring = ("evaluation.", "faces.", "protocol")
    settings = one.training_config.without_unmonitored_metrics().identity()
    settings |= {key: value for key, value in one.config.identity().items() if key.startswith(scoring)}
    settings["data"] = settings.pop("data.name")
    return {
        key: label(value)
        for key, value in settings.items()
        if value is not None and key != "seed" and not key.startswith(NOT_PART_OF_A_ROW)
    }


def _rows(trials: list[TrialResult]) -> list[_Row]:
    rows: dict[str, _Row] = {}
    roots: dict[str, Any] = {}
    for one in trials:
        settings = _settings(one)
        if validation := one.training.get("validation_hash"):  # A dataset that was moved is still the same one.
            settings["data.root"] = roots.setdefault(validation, settings.get("data.root"))
        extra = {}
        if not (one.trial.folder / "config.yaml").is_file():  # Only its labels tell an older cell from its run.
            for name, value in one.labels.items():
                if (field_name := name.removeprefix("evaluation.")) in vars(one.config.evaluation):
                    settings[f"evaluation.{field_name}"] = value
                else:
                    extra[name] = value
        rows.setdefault(fingerprint(settings, extra), _Row(settings, extra)).trials.append(one)
    return [part for row in rows.values() for part in _split(row)]


def _split(row: _Row) -> list[_Row]:
    """Give two models with the same settings and seed a row each. They are not two seeds: their code may differ."""
    if len({(one.seed, one.model) for one in row.trials}) == len({one.seed for one in row.trials}):
        return [row]
    homes: dict[str, Path] = {}
    parts: dict[Path, list[TrialResult]] = {}
    for one in row.trials:
        run = one.run.resolve()
        home = run.parent.parent if (run.parent.parent / TRIALS_FILE).is_file() else run
        parts.setdefault(homes.setdefault(one.model, home), []).append(one)
    distinct = len({home.name for home in parts}) == len(parts)
    return [
        _Row(row.settings, row.extra | {"folder": home.name if distinct else str(home)}, trials)
        for home, trials in parts.items()
    ]


def _sweep_labels(sweep: Results, rows: list[_Row]) -> list[Row]:
    """If the other folders add only seeds and test sets to a sweep, its cells keep their labels."""
    own = {one.trial.folder for one in sweep.finished}
    cells = [{title(one.labels): one.labels for one in row.trials if one.trial.folder in own} for row in rows]
    if sweep.is_search or not sweep.columns or any(len(of_row) != 1 for of_row in cells):
        return []
    labels = {cell: its for of_row in cells for cell, its in of_row.items()}
    return list(labels.values()) if len(labels) == len(rows) else []


def _labels(rows: list[_Row]) -> list[Row]:
    """Label each row by the choices that differ, and by the settings that differ among rows with the same choices."""
    everywhere = _differing(dict(enumerate(row.settings for row in rows)))
    labels = [{key: everywhere[number][key] for key in CHOICES if key in everywhere[number]} for number in everywhere]
    families: dict[str, dict[int, Row]] = {}
    for number, row in enumerate(rows):
        families.setdefault(title(labels[number]), {})[number] = row.settings
    for family in families.values():
        for number, settings in _differing(family).items():
            labels[number] |= settings
    columns = column_names(dict.fromkeys(key for own in labels for key in own))
    named = [
        {columns[key]: value for key, value in own.items()} | row.extra for own, row in zip(labels, rows, strict=True)
    ]
    names = dict.fromkeys(name for own in named for name in own)
    if not names:
        return [{"experiment": rows[0].settings["experiment"]}]
    return [{name: own.get(name, "") for name in names} for own in named]


def _differing(settings: dict[Any, Row]) -> dict[Any, Row]:
    """Keep the settings that are not the same in all."""
    keys = dict.fromkeys(key for own in settings.values() for key in own)
    kept = [key for key in keys if len({repr(own.get(key)) for own in settings.values()}) > 1]
    return {name: {key: own[key] for key in kept if key in own} for name, own in settings.items()}


def _with_validation(trials: list[TrialResult]) -> list[TrialResult]:
    """Give an evaluation the validation result of its run, where both are in the row."""
    known = {one.seed: auc for one in trials if (auc := one.metrics.get("val_video_auc")) is not None}
    return [replace(one, metrics=one.metrics | {"val_video_auc": known.get(one.seed)}) for one in trials]


@dataclass
class _TestSet:
    """A column of the comparison. `filled` are the rows and seeds that have a result in it, each with its corpus."""

    name: str
    corpus: Row
    paths: set[str]
    content: str | None
    filled: dict[tuple[str, int], Row] = field(default_factory=dict)

    def takes(self, name: str, corpus: Row, paths: set[str], content: str | None, place: tuple[str, int]) -> bool:
        if self.filled.get(place, corpus) != corpus:
            return False
        # A public dataset's paths name the same videos everywhere. Those of the user's own folders need not.
        is_elsewhere = corpus["name"] in OWN_DATA and corpus["root"] != self.corpus["root"]
        if is_elsewhere and not (content and content == self.content):
            return False
        same_kind = all(self.corpus.get(key) == corpus.get(key) for key in corpus if key not in SELECTION)
        return same_kind and (paths == self.paths or (name == self.name and not paths.isdisjoint(self.paths)))


def _shared_test_sets(trials: list[TrialResult]) -> list[TrialResult]:
    """Give test sets of the same videos one name, and other ones different names. A repeated result is dropped."""
    sets: dict[str, _TestSet] = {}
    renamed = []
    for one in trials:
        place, names = (title(one.labels), one.seed), {}
        stamp = one.trial.stamp_file
        contents = read_record(stamp)["test_sets"] if stamp.exists() else {}
        for name in one.test_sets:
            content = contents.get(name)
            corpus, paths = one.corpus(name), {row["path"] for row in one.predictions(name)}
            candidates = sorted(sets, key=lambda shown: sets[shown].corpus != corpus)
            shown = next(
                (shown for shown in candidates if sets[shown].takes(name, corpus, paths, content, place)), None
            )
            if shown is None:
                shown = _free_name(name, corpus, sets)
                sets[shown] = _TestSet(name, corpus, paths, content)
            if place not in sets[shown].filled:
                sets[shown].filled[place], names[shown] = corpus, name
        if names:
            renamed.append(replace(one, test_sets=names))
    return renamed


def _free_name(name: str, corpus: Row, sets: dict[str, _TestSet]) -> str:
    """Where a name is taken, add the settings by which this corpus differs from the one that took it."""
    if name not in sets:
        return name
    own = _differing({0: corpus, 1: sets[name].corpus})[0]
    parts = [
        Path(str(value)).name if key in ("root", "file") else f"{key} {label(value)}" for key, value in own.items()
    ]
    longer = " ".join([name, *parts])
    return longer if parts and longer not in sets else f"{name} {len(sets) + 1}"


def _different_videos(found: Results) -> list[str]:
    notes = []
    for name in found.test_sets:
        trials = [one for one in found.finished if name in one.test_sets]
        lists = {frozenset(row["path"] for row in one.predictions(name)) for one in trials}
        if len(lists) > 1:
            shared = len(frozenset.intersection(*lists))
            notes.append(
                f"The rows were tested on different videos of {name}, and all share {shared:,}. Each AUC is on the "
                "row's own videos, and each difference is on those that it shares with the reference."
            )
    return notes


def _chosen(found: Results, reference: str) -> Row:
    for cell, trials in found.trials.items():
        if reference == found.names[cell] or any(Path(reference) == one.trial.folder for one in trials):
            return trials[0].labels
    rows = listed(found.names.values(), 20)
    raise ConfigError(f"reference={reference} is no row. Give the folder of a row's run, or one of: {rows}.")


def _as_typed(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)
