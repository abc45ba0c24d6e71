"""An ablation's axes and cells, as the command line narrows or widens them."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from experiments.config.compose import Settings, parse
from experiments.config.values import validated
from experiments.errors import ConfigError
from sweeps.ablation import Ablation, Axis, Span, Values

MAX_CELLS = 10_000
PREFIX = "grid."
TAKEN_COLUMNS = ("seed", "test_set", "trial", "seeds")

type Choices = list[tuple[Any, Values]]  # each value's label, with its settings


@dataclass(frozen=True)
class Cell:
    """A point of the grid.

    Attributes:
        labels: Its value in each column.
        choices: The settings that each of those stands for.
    """

    labels: Values
    choices: dict[str, Values]

    @classmethod
    def of(cls, settings: Values, columns: dict[str, str]) -> "Cell":
        labels = {columns[key]: label(value) for key, value in settings.items()}
        return cls(labels, {columns[key]: {key: value} for key, value in settings.items()})

    @property
    def settings(self) -> Values:
        return {key: value for choice in self.choices.values() for key, value in choice.items()}


def title(labels: Values) -> str:
    return " ".join(f"{column}={value}" for column, value in labels.items())


def label(value: Any) -> Any:
    """Give a swept value the form that it has in a table."""
    if isinstance(value, list):
        return ("+" if all(isinstance(item, str) for item in value) else "..").join(map(str, value))
    return str(value) if isinstance(value, dict) or value is None else value


def column_names(keys: Iterable[str]) -> dict[str, str]:
    """Name each axis by the last part of its key, or by the whole key where two would clash."""
    short = {key: key.rpartition(".")[2] for key in keys}
    counts = Counter([*short.values(), *TAKEN_COLUMNS])
    return {key: name if counts[name] == 1 else key for key, name in short.items()}


def cells(ablation: Ablation, given: Settings) -> tuple[list[Cell], Values]:
    """Return the cells, and what is left of the user's settings once those about the grid are used."""
    axes, rest = dict(ablation.grid), {}
    keys = {name: key for key, name in column_names(axes).items()}
    for key, value in given.items():
        if key.startswith(PREFIX):
            name = key.removeprefix(PREFIX)
            axes[keys.get(name, name)] = _changed(name, axes.get(keys.get(name, name)), value)
        elif key in ablation.grid or key in keys:
            axes[keys.get(key, key)] = _changed(key, axes[keys.get(key, key)], [value])
        else:
            rest[key] = value
    if "seed" in axes:
        raise ConfigError("seeds are no axis. Set seeds= to how many, and seed= to the first.")
    sizes = [axis.stop - axis.start + 1 if isinstance(axis, Span) else len(axis or ()) for axis in axes.values()]
    if not sizes or min(sizes) < 1 or math.prod(sizes) > MAX_CELLS:
        raise ConfigError(f"an ablation's grid must have from 1 to {MAX_CELLS:,} cells.")
    columns = column_names(axes)
    choices = {columns[key]: _choices(key, axis) for key, axis in axes.items() if axis}
    _refuse_overlaps(choices, rest)
    grid = _product(choices)
    for extra in reversed(ablation.also):
        if not extra.keys() <= axes.keys():
            raise ConfigError(f"a cell under `also` sets {', '.join(extra)}, and the grid has {', '.join(axes)}.")
        fixed = {columns[key]: _choices(key, [value]) for key, value in extra.items()}
        grid[:0] = [cell for cell in _product(choices | fixed) if cell not in grid]
    return grid, rest


def _product(choices: dict[str, Choices]) -> list[Cell]:
    return [
        Cell(*(dict(zip(choices, part, strict=True)) for part in zip(*picks, strict=True)))
        for picks in itertools.product(*choices.values())
    ]


def _choices(key: str, axis: Axis) -> Choices:
    if isinstance(axis, dict):
        return list(axis.items())
    values: Sequence[Any] = range(axis.start, axis.stop + 1) if isinstance(axis, Span) else axis
    if len(set(map(label, values))) < len(values):
        raise ConfigError(f"the grid lists a value of {key} twice.")
    return [(label(value), {key: value}) for value in values]


def _changed(key: str, before: Axis | None, value: Any) -> Axis:
    """Read `[a,b]`, `a,b`, `a` or `{from: 1, to: 5}` as an axis. Names pick from the axis that is there."""
    if isinstance(value, dict):
        return validated(Span, value, PREFIX + key)
    if isinstance(value, str) and "," in value:
        value = parse([f"values=[{value}]"])["values"]
    values = value if isinstance(value, list) else [value]
    if isinstance(before, dict):
        if unknown := [name for name in map(label, values) if name not in before]:
            raise ConfigError(f"{key} has no {unknown[0]}. Choose from: {', '.join(map(str, before))}.")
        return {name: before[name] for name in values}
    known = {label(one): one for one in before} if isinstance(before, list) else {}
    return [known.get(one, one) if isinstance(one, str) else one for one in values]


def _refuse_overlaps(choices: dict[str, Choices], fixed: Settings) -> None:
    owners: dict[str, str] = {}
    for column, options in choices.items():
        for key in {key for _, settings in options for key in settings}:
            if key in fixed or owners.setdefault(key, column) != column:
                raise ConfigError(f"{key} is swept as part of {owners.get(key, column)}. Narrow that with grid.NAME=.")
