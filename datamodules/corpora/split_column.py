"""Finding the column of a manifest that gives the split, so that it is never ignored because of its name."""

import re
from collections import Counter
from collections.abc import Mapping
from typing import Any

from datamodules.corpora.labels import SPLIT_WORDS, Record, column_key
from datamodules.errors import DataError
from datamodules.progress import some

# Words that make a column's name look like that of a split, as in `is_test` or `fold`.
SPLIT_NAMES = {"split", "splits", "subset", "set", "partition", "fold", "kfold", "holdout", *SPLIT_WORDS}
MOST_SPLITS = 20


def find_split_column(records: list[Record], named: Mapping[Any, str]) -> tuple[str | None, list[str]]:
    """Return the column that gives the split, if any, and notes for the user. `named` is `data.columns`."""
    if not records:
        return None, []
    names = {key: column_key(named.get(key, key)) for key in ("path", "label", "group", "method", "split")}
    header = dict.fromkeys(name for record in records for name in record.fields)
    values = {name: Counter(record.word(name) for record in records) for name in header if name not in names.values()}
    for counts in values.values():
        del counts[""]
    others = [name for name, counts in values.items() if _holds_splits(counts)]
    if any(record.get(names["split"]) for record in records):
        ignored = f"The splits come from the column {names['split']}, and not from {some(others)}."
        return names["split"], [ignored] if others else []
    if len(others) == 1:
        return others[0], [f"The splits come from the column {others[0]}."]
    suspects = others or [name for name, counts in values.items() if _is_named_as_split(name, counts)]
    if suspects:
        raise DataError(
            f"{records[0].file} has no column named split, but {' or '.join(suspects)} may give one. Fill a column "
            "with train, val and test and name it with data.columns.split=, or draw new splits with data.split=groups."
        )
    folders = {name for record in records for name in re.split(r"[/\\]", record.word(names["path"]))[:-1]}
    if folders & SPLIT_WORDS.keys():
        return None, ["The table has no split column, so splits are drawn anew, whatever folders its paths name."]
    return None, []


def _holds_splits(counts: Counter[str]) -> bool:
    """Say whether most of a column's values are words such as train and test."""
    return 2 * sum(count for word, count in counts.items() if word in SPLIT_WORDS) > counts.total()


def _is_named_as_split(name: str, counts: Counter[str]) -> bool:
    words = re.split(r"\W+", name)
    return 0 < len(counts) <= MOST_SPLITS and not (
        SPLIT_NAMES.isdisjoint(words) and SPLIT_WORDS.keys().isdisjoint(counts)
    )
