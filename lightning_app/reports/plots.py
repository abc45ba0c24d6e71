"""What all plots share. They are narrow, with the legend below, so that they fit a paper's page and a phone."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

STYLE = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "pdf.fonttype": 42,
}
WIDTH = 6.4  # inches
LEGEND_LINE = 0.12  # inches for each entry, with two or more side by side
MOST_LINES = 10  # as many as there are colours
CHANCE: dict[str, Any] = {"color": "grey", "linestyle": ":", "linewidth": 1}


def panels(count: int, height: float, legend: int) -> tuple[Figure, list[Axes]]:
    """Make a figure with two panels in a row, and room for a legend of so many entries."""
    columns = min(count, 2)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, rows * height + LEGEND_LINE * legend + 0.2), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def add_legend(figure: Figure) -> None:
    """Put one legend for all panels below them."""
    entries = {artist.get_label(): artist for axes in figure.axes for artist in (*axes.lines, *axes.collections)}
    entries |= {patch.get_label(): patch for axes in figure.axes for patch in axes.patches}
    # Matplotlib calls an artist without a label _child0, and would drop any other label that starts with _.
    named = {
        str(label): one for label, one in entries.items() if label and not str(label).startswith(("_child", "_no"))
    }
    if named:
        labels = [f" {label}" if label.startswith("_") else label for label in named]
        columns = min(4, max(1, 80 // (max(map(len, labels)) + 7)))
        figure.legend(named.values(), labels, loc="outside lower center", ncols=columns, frameon=False, fontsize=9)


def spread[T](items: list[T], most: int) -> list[T]:
    """Pick at most so many items, evenly from the first to the last."""
    return [items[n] for n in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def shortened(name: str, most: int = 34) -> str:
    return name if len(name) <= most else f"{name[: most // 2 - 1]}\N{HORIZONTAL ELLIPSIS}{name[-most // 2 :]}"
