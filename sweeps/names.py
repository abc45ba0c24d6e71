"""Readable names for a table's rows: `baseline`, `+GCB +LAB`, `DIANet, width 128`."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

import yaml

from sweeps.ablation import ABLATIONS


@cache
def _spellings() -> dict[str, str]:
    return yaml.safe_load((ABLATIONS / "_names.yaml").read_text(encoding="utf-8"))


def readable(value: Any) -> str:
    """Round a long number, and spell a word as papers do. A list of words is joined by +."""
    if isinstance(value, float) and len(str(value)) > 8:
        return f"{value:.3g}"
    return "+".join(_spellings().get(word, word) for word in str(value).split("+"))


def cell_name(labels: Mapping[str, Any]) -> str:
    """Name a cell by its swept values, then by the switches that are on. With nothing to name, it is the baseline."""
    parts = []
    for column, value in labels.items():
        if isinstance(value, bool) or value == "":
            continue
        is_a_name = isinstance(value, str) and any(map(str.isalpha, value)) and value.lower() != "none"
        parts.append(readable(value) if is_a_name else f"{readable(column)} {readable(value)}")
    switches = [f"+{readable(column)}" for column, value in labels.items() if value is True]
    off = [readable(column) for column, value in labels.items() if value is False]
    if switches:
        parts.append(" ".join(switches))
    elif parts and off:  # A recipe's name alone would read as the whole recipe.
        parts.append(f"no {' or '.join(off)}")
    return ", ".join(parts) or "baseline"


def listed(names: Iterable[str], most: int = 5) -> str:
    """Join the first few names as a sentence does. Names that hold a comma are set apart by semicolons."""
    shown = list(names)
    if len(shown) > most:
        shown[most:] = [f"{len(shown) - most:,} more"]
    separator = "; " if any("," in name for name in shown[:most]) else ", "
    return " and ".join(filter(None, [separator.join(shown[:-1]), *shown[-1:]]))
