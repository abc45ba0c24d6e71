"""The ensemble of a comparison's rows: the mean of their calibrated scores for each video."""

import shutil
from contextlib import suppress
from dataclasses import asdict, replace

import numpy as np

from datamodules.cache import fingerprint
from datamodules.errors import DataError
from experiments.errors import ConfigError
from experiments.storage.folders import read_record, write_record, write_table
from experiments.storage.trial import Trial
from models.metrics import METRICS, Calibration, compute_metrics
from sweeps.grid import title
from sweeps.names import listed
from sweeps.results import Results, Row, TrialResult

FOLDER = "ensemble"
NAME = "ensemble"
SMALLEST = 1e-15  # It keeps the logit of a score of 0 or 1 finite.


def added(results: Results) -> Results:
    """Write the ensemble's predictions and metrics into the comparison's folder, and add it as the last row.

    Its nth seed joins the nth seed of every row, so that its seeds are independent as theirs are. The ensemble of a
    single row joins that row's seeds.
    """
    members: dict[int, dict[str, list[TrialResult]]] = {}
    for name in results.test_sets:
        rows = [results.cells.get((cell, name), []) for cell in results.trials]
        for seed, models in enumerate(zip(*rows, strict=False) if len(rows) > 1 else rows):
            if len(models) > 1:
                members.setdefault(seed, {})[name] = list(models)
    if not members:
        raise ConfigError("an ensemble needs two models or more, and a test set on which every row was scored.")
    stored_metrics = _read_stored_metrics(results)
    shutil.rmtree(results.folder / FOLDER, ignore_errors=True)
    labels = dict.fromkeys(results.columns, "") | {results.columns[0]: NAME}
    trials = [_trial(results, labels | {"seed": seed}, tests, stored_metrics) for seed, tests in members.items()]
    return replace(
        results,
        about=results.about | {"cells": [*results.about["cells"], labels]},
        finished=results.finished + trials,
        given_names=results.names | {title(labels): NAME},
        remarks=[*results.remarks, "The ensemble is the mean of the other rows' scores, with a threshold of 0.5."],
    )


def _read_stored_metrics(results: Results) -> dict[str, Row]:
    """Return the metrics of the ensemble that was last written, by the hash of their predictions.

    Computing metrics imports torch, which rewriting a report must not do.
    """
    stored_metrics = {}
    for file in (results.folder / FOLDER).glob("*/metrics.json"):
        with suppress(ConfigError, DataError, OSError):
            trial, record = Trial(results.config, file.parent, NAME), read_record(file)
            for name, metrics in record["test_sets"].items():
                rows = trial.predictions(None if name == record["test_set"] else name)
                if all(f"video_{metric}" in metrics for metric in METRICS):
                    stored_metrics[_hash_predictions(rows)] = metrics
    return stored_metrics


def _hash_predictions(rows: list[Row]) -> str:
    return fingerprint([[row[column] for column in ("label", "logit", "method", "group")] for row in rows])


def _trial(
    results: Results, swept: Row, tests: dict[str, list[TrialResult]], stored_metrics: dict[str, Row]
) -> TrialResult:
    folder = results.folder / FOLDER / f"seed-{swept['seed']}"
    trial = Trial(results.config, folder, title(swept), swept=swept)
    # A test set's name in the table need not be a safe name for a folder.
    stored = {name: f"set-{number}" for number, name in enumerate(tests)}
    sets: Row = {}
    for name, models in tests.items():
        rows = _mean_predictions([one.predictions(name) for one in models])
        write_table(trial.predictions_file(stored[name] if sets else None), rows)
        set_metrics = stored_metrics.get(_hash_predictions(rows)) or _metrics(rows)
        sets[stored[name]] = set_metrics | {"synthetic": models[0].on(name)["synthetic"]}
    models = next(iter(tests.values()))
    metrics: Row = {"test_set": next(iter(sets)), "test_sets": sets, "calibration": {"video": asdict(Calibration())}}
    metrics |= {"protocol": listed(dict.fromkeys(one.protocol for one in models))}
    metrics |= {"notes": list(dict.fromkeys(note for one in models for note in one.notes))}
    metrics |= {"trainable": sum(one.metrics["trainable"] for one in models)}
    write_record(trial.metrics_file, metrics)
    corpora = {str(corpus): corpus for one in models for corpus in one.training.get("trained_on", ())}
    return TrialResult(trial, folder, metrics, {"trained_on": list(corpora.values())}, stored)


def _mean_predictions(models: list[list[Row]]) -> list[Row]:
    """A video gets a score only if every model gave it one."""
    by_path = [{row["path"]: row for row in rows} for rows in models]
    means = []
    for row in models[0]:
        if all(row["path"] in rows for rows in by_path):
            own = [rows[row["path"]] for rows in by_path]
            if unscored := [one for one in own if one["score"] is None]:
                means.append(unscored[0])
            else:
                score = float(np.clip(np.mean([one["score"] for one in own]), SMALLEST, 1 - SMALLEST))
                means.append(row | {"score": score, "logit": float(np.log(score) - np.log1p(-score))})
    return means


def _metrics(rows: list[Row]) -> Row:
    """Give a test set's part of metrics.json, at the video level. The models need not score the same frames."""
    scored = [row for row in rows if row["logit"] is not None]

    def on(chosen: list[Row]) -> Row:
        logits, fake = (
            np.array([row["logit"] for row in chosen]),
            np.array([row["label"] == "fake" for row in chosen], bool),
        )
        return {f"video_{name}": value for name, value in compute_metrics(logits, fake, Calibration()).items()}

    methods = sorted({row["method"] for row in rows} - {""})
    return on(scored) | {
        "groups": len({row["group"] for row in scored}),
        "by_method": {method: on([row for row in scored if row["method"] in ("", method)]) for method in methods},
        "coverage": {
            label: {
                name: sum(row["label"] == label for row in some)
                for name, some in (("videos", rows), ("scored", scored))
            }
            for label in ("real", "fake")
        },
    }
