"""Numbers and tables as text. The terminal imports this, so it loads no results."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

FORMATS = {"LaTeX": ".tex", "Markdown": ".md", "CSV": ".csv"}

type Rows = list[dict[str, str]]


class Heading(NamedTuple):
    """A column's name. Neighbours with the same group share a heading above their own."""

    name: str
    group: str = ""

    def __str__(self) -> str:
        return f"{self.group}: {self.name}" if self.group else self.name


class Bold(str):
    """An entry that is set in bold."""


@dataclass(frozen=True)
class Table:
    """A table of text, ready for any format.

    Attributes:
        keys: How many of the first columns name a row. A table that is too wide for a page repeats them.
        warnings: What must stay with the table, such as that its models began from random weights.
        notes: What else the report says about these results.
    """

    title: str
    rows: list[dict[Heading, str]]
    keys: int
    caption: str
    warnings: Sequence[str] = ()
    notes: Sequence[str] = ()

    @property
    def headings(self) -> list[Heading]:
        return list(self.rows[0])

    def plain(self) -> Rows:
        return [{str(heading): entry for heading, entry in row.items()} for row in self.rows]


def text(value: Any) -> str:
    if value is None:
        return "undefined"
    if isinstance(value, float):
        return f"{value:,.0f}" if value >= 100 else f"{value:.3f}"
    return str(value)


def label_text(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) and len(str(value)) > 8 else str(value)


def bounds_text(bounds: Sequence[float | None] | None, sign: str = "") -> str:
    return " to ".join(f"{bound:{sign}.3f}" for bound in bounds) if bounds and bounds[0] is not None else ""


def metric_name(key: str) -> str:
    """Turn `video_tpr_at_1_fpr` into `video TPR at 1% FPR`."""
    words = re.sub(r"(\d) fpr", r"\1% fpr", key.replace("_an_", "_per_").replace("_", " "))
    return re.sub(r"\b(auc|eer|tpr|fpr|f1)\b", lambda word: word[0].upper(), words)


def markdown(table: Table) -> str:
    def entry(value: str) -> str:
        escaped = re.sub(r"[\\`*_\[\]<>|&$~#]", r"\\\g<0>", " ".join(value.split()))
        return f"**{escaped}**" if isinstance(value, Bold) else escaped

    rows = table.plain()
    lines = [map(entry, rows[0]), ["---"] * len(rows[0]), *(map(entry, row.values()) for row in rows)]
    paragraphs = [entry(table.caption)]
    paragraphs += [f"**Warning:** {entry(warning)}" for warning in table.warnings]
    paragraphs += [f"Note: {entry(note)}" for note in table.notes]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines) + "".join(f"\n{one}\n" for one in paragraphs)
