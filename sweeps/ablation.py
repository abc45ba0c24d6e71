"""The form of an ablation's file: a recipe, some fixed settings, and a grid or a search."""

from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from experiments.config.choices import read_settings
from experiments.config.conditions import holding
from experiments.config.schema import Section
from experiments.config.values import validated
from experiments.errors import ConfigError

ABLATIONS = Path(__file__).parent / "ablations"

Values = dict[str, Any]


class Span(Section):
    """Whole numbers, with both ends."""

    start: int = Field(alias="from")
    stop: int = Field(alias="to")


class Between(Section):
    """Any number from `low` to `high`."""

    low: float
    high: float
    log: bool = False

    def model_post_init(self, _: Any) -> None:
        if self.low >= self.high or (self.log and self.low <= 0):
            raise ConfigError("a range needs low below high, and with log above 0.")


# The values of one setting, or names that each stand for several settings.
Axis = Annotated[list[Any] | Span | dict[str | int, Values], Field(union_mode="left_to_right")]


class Rule(Section):
    """Settings that go with the cells whose columns hold one of the listed values."""

    where: dict[str, list[Any]]
    set: Values


class Published(Section):
    """A paper's figures. In `columns`, those that are not swept and not `test_set` are the figures' names.

    Attributes:
        needs: The settings under which our figures are on the paper's data.
    """

    paper: Literal["dianet", "flow", "full_frame", "sequence", "benchmark"]
    source: str
    needs: Values = Field(default_factory=dict)
    columns: list[str]
    rows: list[list[Any]]


class Design(Section):
    """The part of an ablation that `when` can add to.

    Attributes:
        also: Cells from outside the grid, by key. They come first.
        reference: The cell that the others are compared with, by column. By default the first.
    """

    question: str = ""
    settings: Values = Field(default_factory=dict)
    grid: dict[str, Axis | None] = Field(default_factory=dict)
    search: dict[str, Between | list[Any]] = Field(default_factory=dict)
    adjust: list[Rule] = Field(default_factory=list)
    also: list[Values] = Field(default_factory=list)
    reference: Values = Field(default_factory=dict)


class Ablation(Design):
    """`when` maps conditions to additions. A condition is a few words, which must all hold.

    Attributes:
        trials: How many trials a search makes.
        timed: Put the time an epoch in `results.csv`, which is otherwise the same on every run.
        test_on_roots: Make a test set of every further dataset that the user gives a root for.
    """

    experiment: str
    trials: int = Field(30, ge=1)
    timed: bool = False
    test_on_roots: bool = False
    published: Published | None = None
    when: dict[str, Design] = Field(default_factory=dict)

    def under(self, facts: Collection[str]) -> "Ablation":
        """Lay over the design each addition whose condition holds. An axis of null is taken out."""
        parts = dict(self)
        for addition in holding(self.when, facts):
            for name, value in addition:
                parts[name] = (value or parts[name]) if isinstance(value, str) else _joined(parts[name], value)
        parts["grid"] = {key: axis for key, axis in parts["grid"].items() if axis is not None}
        return self.model_copy(update=parts)


def _joined(base: Any, more: Any) -> Any:
    return base | more if isinstance(base, dict) else base + more


def names() -> list[str]:
    return sorted(file.stem for file in ABLATIONS.glob("[!_]*.yaml"))


def load(name: str | None) -> Ablation:
    """Load an ablation by its name, or from a YAML file."""
    file = ABLATIONS / f"{name}.yaml" if name in names() else Path(name or "")
    if not file.is_file():
        problem = f"there is no ablation={name}" if name else "a sweep needs ablation=NAME"
        raise ConfigError(f"{problem}. Choose from: {', '.join(names())}, or give a YAML file.")
    settings = read_settings(file)
    try:
        return validated(Ablation, settings)
    except ConfigError as error:
        raise ConfigError(f"{file} is no ablation: {error}") from error
