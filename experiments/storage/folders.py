"""The files in output folders: their names, their format version, and reading and writing them."""

import csv
import io
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from datamodules.cache import write_text
from experiments.config.choices import read_settings
from experiments.config.schema import Config
from experiments.config.values import validated
from experiments.errors import ConfigError
from experiments.storage import migrations

FORMAT_VERSION = 2
KINDS = ("run", "sweep", "evaluation", "comparison")
TRAINING_FILES = ("checkpoints", "seen.json", "videos.csv", "training.json")
RESULT_FILES = (
    *("calibration.json", "validation.parquet", "tests", "predictions.csv", "frames.parquet", "embeddings.parquet"),
    *("scoring.json", "metrics.json"),
)
# A folder that is not ours is refused if it holds any of these, since we would write over it.
OUR_FILES = (
    *(f"{kind}.json" for kind in KINDS),
    *TRAINING_FILES,
    *RESULT_FILES,
    *("config.yaml", "trained.yaml", "error.txt", "report.html", "figures", "tables"),
    *("results.csv", "trials.json", "study.journal", "runs", "cells"),
)
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def read_record(file: Path) -> dict[str, Any]:
    """Read one of our JSON files, in the current format whatever its own."""
    try:
        record = json.loads(file.read_bytes())
        _require_known_version(file, record["version"])
        return migrations.upgraded_record(file, record)
    except ConfigError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{file} is missing, damaged or not written by Frametell.") from error


def read_config(file: Path) -> Config:
    tree = read_settings(file, numbers=False)
    try:
        version = validated(int, tree.pop("version", 1), "version")
        _require_known_version(file, version)
        return validated(Config, migrations.upgraded_config(tree, version))
    except ConfigError as error:
        raise ConfigError(f"{file} cannot be used: {error}") from error


def write_config(file: Path, config: Config) -> None:
    tree = {"version": FORMAT_VERSION, **config.plain()}
    write_text(file, yaml.dump(tree, Dumper=yaml.CSafeDumper, sort_keys=False, allow_unicode=True))


def _require_known_version(file: Path, version: int) -> None:
    if version > FORMAT_VERSION:
        raise ConfigError(f"{file} has format version {version}, from a later Frametell. Upgrade to open it.")


def write_record(file: Path, record: Mapping[str, Any]) -> None:
    write_text(file, json.dumps({**record, "version": FORMAT_VERSION}, indent=2) + "\n")


def write_table(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write a CSV file in which no text can be taken for a spreadsheet formula."""
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(name for row in rows for name in row)), lineterminator="\n")
    writer.writeheader()
    for row in rows:
        writer.writerow({name: _inert(name, value) for name, value in row.items()})
    write_text(file, text.getvalue())


def _inert(column: str, value: Any) -> Any:
    if isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS):
        return ("./" if column == "path" else "'") + value  # With ./ a path still opens.
    return value
