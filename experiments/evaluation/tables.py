"""The tables of an evaluation on disk: a row for each video, for each sample, and for each embedding."""

import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from datamodules.cache import atomic
from datamodules.corpora.labels import LABEL_WORDS, Record, read_table
from experiments.errors import ConfigError
from models.metrics import METRICS, Calibration, compute_metrics

FRAMES_FILE, EMBEDDINGS_FILE, VALIDATION_FILE = "frames.parquet", "embeddings.parquet", "validation.parquet"
TABLE_VERSION, VERSION_KEY = 1, b"frametell.table.version"
TEXT_COLUMNS = ("path", "status", "method", "group")
LEVELS = ("video", "frame")


def write_parquet(file: Path, table: pa.Table) -> None:
    with atomic(file) as partial, partial.open("wb") as sink:
        pq.write_table(table.replace_schema_metadata({VERSION_KEY: str(TABLE_VERSION)}), sink)


def read_parquet(file: Path) -> pa.Table:
    try:
        with file.open("rb") as source:
            table = pq.ParquetFile(source).read()
        version = int(table.schema.metadata[VERSION_KEY])
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ConfigError(f"{file} is damaged, or was not written by Frametell. Restore it from a copy.") from error
    if version > TABLE_VERSION:
        raise ConfigError(f"{file} has format version {version}, from a later Frametell. Upgrade to open it.")
    return table


def read_predictions(file: Path) -> list[dict[str, Any]]:
    """Read a predictions.csv, also after a spreadsheet has saved it with other separators and decimal commas."""
    records = read_table(file, ("label", "score", "logit", *TEXT_COLUMNS), " Restore it from a copy.")
    return [
        {name: record.get(name) for name in TEXT_COLUMNS}
        | {"label": record.choice("label", LABEL_WORDS)}
        | {name: _number(record, name) for name in ("score", "logit")}
        for record in records
    ]


def _number(record: Record, column: str) -> float | None:
    if not (text := record.get(column)):
        return None
    with suppress(ValueError):
        if math.isfinite(number := float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))):
            return number
    raise record.error(f"{column} is {text!r}, which is no number. Restore the file from a copy")


def with_new_metrics(record: Mapping[str, Any], predictions_files: Mapping[str, Path]) -> dict[str, Any]:
    """Add to a stored metrics.json the metrics that did not exist when it was written.

    They are computed from each test set's tables. One whose table is not there is None.
    """
    sets = dict(record["test_sets"])
    for name, stored in sets.items():
        for level in LEVELS:
            if any(f"{level}_{metric}" not in stored for metric in METRICS):
                calibration = Calibration(**record["calibration"][level])
                sets[name] = _completed(sets[name], level, _logits(predictions_files[name], level), calibration)
    first = sets[record["test_set"]]
    return first | dict(record) | {"by_method": first["by_method"], "test_sets": sets}


def _logits(predictions_file: Path, level: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Read a level's logits, whether each is of a fake, and their methods."""
    file = predictions_file if level == "video" else predictions_file.with_name(FRAMES_FILE)
    rows: list[dict[str, Any]] = []
    if file.exists():
        rows = read_predictions(file) if level == "video" else read_parquet(file).to_pylist()
    rows = [row for row in rows if row["logit"] is not None]
    logits, labels, methods = ([row[name] for row in rows] for name in ("logit", "label", "method"))
    return np.array(logits, float), np.array(labels, str) == "fake", np.array(methods, str)


def _completed(
    stored: dict[str, Any], level: str, columns: tuple[np.ndarray, np.ndarray, np.ndarray], calibration: Calibration
) -> dict[str, Any]:
    logits, fake, methods = columns
    # Recomputing a stored standard metric would import torch.
    missing_metrics = {name: metric for name, metric in METRICS.items() if f"{level}_{name}" not in stored}

    def computed(rows: np.ndarray | slice) -> dict[str, Any]:
        metrics = compute_metrics(logits[rows], fake[rows], calibration, missing_metrics)
        return {f"{level}_{name}": metrics[name] for name in missing_metrics}

    by_method = {name: computed(np.isin(methods, ["", name])) | old for name, old in stored["by_method"].items()}
    return computed(slice(None)) | stored | {"by_method": by_method}
