"""The plot that answers a sweep's question: a curve, bars, a heat map, or a search's progress."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import ScaledTranslation

from lightning_app.reports.plots import CHANCE, LEGEND_LINE, MOST_LINES, WIDTH, add_legend, shortened, spread
from lightning_app.reports.sentences import test_set_name
from sweeps.names import cell_name, readable
from sweeps.results import BY_METHOD, Results
from sweeps.summary import CellSummary

MOST_BANDS, MOST_BARS = 3, 200
COLOURS = {"better": "#2a9d5c", "worse": "#d1495b", "reference": "#30404f"}
MARK: dict[str, Any] = {"linestyle": "none", "markeredgecolor": "black", "clip_on": False, "zorder": 4}
BEST = MARK | {"marker": "*", "markersize": 10, "color": "gold", "markeredgewidth": 0.6, "label": "best on validation"}
REFERENCE = MARK | {"marker": "s", "markersize": 11, "fillstyle": "none", "label": "reference"}
PAPER = MARK | {"marker": "D", "color": "white", "label": "the paper's AUC"}


def kind(results: Results, cells: Sequence[CellSummary]) -> str:
    if results.is_search:
        return "search"
    *others, last = results.columns
    values = {cell.labels[last] for cell in cells}
    if not others and len(results.test_sets) > 1 and values <= set(results.test_sets):
        return "heat map"
    lines = {_name(cell, others) for cell in cells}
    numeric = len(values) > 2 and all(type(value) in (int, float) for value in values)
    return "curve" if numeric and len(lines) <= MOST_LINES else "bars"


def main_plot(results: Results, cells: list[CellSummary]) -> Figure:
    chosen = kind(results, cells)
    sets = [[cell for cell in cells if cell.test_set == name] for name in results.test_sets]
    if chosen == "curve":
        coverage = "level" in results.columns or any(_coverage(cell) < 1 for cell in cells)
        heights = ([3.2, 1.8] if coverage else [3.2]) * len(sets)
    elif chosen == "bars":
        heights = [0.9 + 0.27 * min(len(own), MOST_BARS) for own in sets]
    else:
        heights = [4.0]
    figure = Figure((WIDTH, sum(heights) + 5 * LEGEND_LINE), layout="constrained")
    grid = iter(figure.subplots(len(heights), squeeze=False, height_ratios=heights)[:, 0])
    if chosen in ("search", "heat map"):
        (_search if chosen == "search" else _heat_map)(next(grid), results, cells)
    else:
        for own in sets:
            axes = next(grid)
            axes.set_title(f"Test set: {shortened(test_set_name(own[0]))}", loc="left")
            if chosen == "bars":
                _bars(axes, spread(own, MOST_BARS))
            else:
                _auc_curves(axes, results, own)
                if coverage:
                    _coverage_curves(next(grid), results, own)
    add_legend(figure)
    return figure


def _lines(results: Results, cells: list[CellSummary]) -> dict[str, list[CellSummary]]:
    """Sort the cells along the last column, into a line for each value of the other columns."""
    *others, last = results.columns
    lines: dict[str, list[CellSummary]] = {}
    for cell in sorted(cells, key=lambda cell: cell.labels[last]):
        lines.setdefault(_name(cell, others) if others else "video AUC", []).append(cell)
    # A reference that is on no line, such as the undegraded videos, is where every line starts.
    start = next((line for line in lines.values() if len(line) == 1 and line[0].verdict == "reference"), [])
    return {name: start + line for name, line in lines.items() if line is not start} or lines


def _auc_curves(axes: Axes, results: Results, cells: list[CellSummary]) -> None:
    last, lines = results.columns[-1], _lines(results, cells)
    for number, (name, line) in enumerate(lines.items()):
        places = [cell.labels[last] for cell in line]
        axes.plot(places, list(map(_auc, line)), f"C{number}", marker="o", markersize=3, label=shortened(name))
        style: dict[str, Any] = {"color": f"C{number}", "label": "95% CI" if number == 0 else None}
        if len(lines) <= MOST_BANDS:
            axes.fill_between(places, *_bounds(line), alpha=0.18, linewidth=0, **style)
        else:
            beside = ScaledTranslation((number - len(lines) / 2) / 50, 0, axes.figure.dpi_scale_trans)
            axes.vlines(places, *_bounds(line), alpha=0.35, linewidth=0.8, transform=axes.transData + beside, **style)
    if len(results.columns) == 1:
        methods = [key for key in line[0].means if key.startswith(BY_METHOD)][: MOST_LINES - 2]
        extra = {key: shortened(key.removeprefix(BY_METHOD)) for key in methods if len(methods) > 1}
        for number, (key, name) in enumerate((extra | {"frame_auc": "frame AUC"}).items(), 1):
            values = np.array([cell.means.get(key) for cell in line], float)
            dashes = "--" if key == "frame_auc" else "-"
            axes.plot(places, values, dashes, color=f"C{number}", linewidth=1, label=name)
    _mark(axes, [(cell.labels[last], _auc(cell)) for cell in cells if cell.verdict == "reference"], REFERENCE)
    _mark(axes, [(cell.labels[last], _auc(cell)) for cell in cells if cell.best], BEST)
    reached = np.hstack([_bounds(cells)[0], 0.5, *(line.get_ydata() for line in axes.lines)])
    axes.set(ylim=(np.nanmin(reached) - 0.03, 1.02), ylabel="video AUC")
    axes.axhline(0.5, label="chance", **CHANCE)
    _numeric_axis(axes, last, cells)


def _coverage_curves(axes: Axes, results: Results, cells: list[CellSummary]) -> None:
    last = results.columns[-1]
    for number, line in enumerate(_lines(results, cells).values()):
        places = [cell.labels[last] for cell in line]
        axes.plot(places, list(map(_coverage, line)), f"C{number}", marker="o", markersize=3)
    axes.set(ylim=(-0.02, 1.04))
    axes.set_title("Share of videos with a score, in the class with the lower share", loc="left")
    _numeric_axis(axes, last, cells)


def _numeric_axis(axes: Axes, column: str, cells: list[CellSummary]) -> None:
    values = np.array([cell.labels[column] for cell in cells])
    if values.min() > 0 and values.max() >= 100 * values.min():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")  # The default is mathtext, which STYLE turns off.
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=values.dtype.kind == "i", steps=[1, 2, 5, 10]))
    axes.set_xlabel(readable(column))


def _bars(axes: Axes, cells: list[CellSummary]) -> None:
    places, aucs = np.arange(len(cells)), np.array(list(map(_auc, cells)))
    bars = axes.barh(places, aucs, 0.65, color=[COLOURS.get(cell.verdict, "#8fb3d4") for cell in cells])
    if any(cell.bounds for cell in cells):
        axes.hlines(places, *_bounds(cells), color="#e0a800", linewidth=2, label="95% CI")
    for place, (auc, cell, bar) in enumerate(zip(aucs, cells, bars, strict=True)):
        axes.text(1.05, place, "undefined" if math.isnan(auc) else f"{auc:.3f}", va="center", fontsize=9)
        if cell.verdict in COLOURS:
            bar.set_label(cell.verdict)
    _mark(axes, [(cell.paper["auc"], place) for place, cell in enumerate(cells) if "auc" in cell.paper], PAPER)
    _mark(axes, [(1.025, place) for place, cell in enumerate(cells) if cell.best], BEST)
    axes.axvline(0.5, label="chance", **CHANCE)
    axes.set_yticks(places, [shortened(cell.name) for cell in cells])
    axes.set(xlim=(0, 1.001), ylim=(len(cells) - 0.4, -0.6), xlabel="video AUC")


def _heat_map(axes: Axes, results: Results, cells: list[CellSummary]) -> None:
    trained = list(results.trials)
    values = np.full((len(trained), len(results.test_sets)), np.nan)
    for cell in cells:
        row, column = trained.index(cell.title), results.test_sets.index(cell.test_set)
        values[row, column] = auc = _auc(cell)
        lines = ["undefined" if math.isnan(auc) else f"{auc:.3f}"]
        lines += ["{:.2f} to {:.2f}".format(*cell.bounds)] if cell.bounds else []
        lines += [f"paper: {cell.paper['auc']:.3f}"] if "auc" in cell.paper else []
        colour = "white" if abs(auc - 0.5) > 0.3 else "black"
        axes.text(column, row, "\n".join(lines), ha="center", va="center", color=colour, fontsize=9)
    image = axes.imshow(values, cmap="RdBu", vmin=0, vmax=1, aspect="auto")
    best = {cell.title for cell in cells if cell.best}
    axes.set_xticks(range(len(results.test_sets)), map(readable, results.test_sets))
    axes.set_yticks(range(len(trained)), [results.names[cell] + (" ★" if cell in best else "") for cell in trained])
    axes.set(xlabel="tested on (synthetic)" if cells[0].synthetic else "tested on", ylabel="trained on")
    axes.figure.colorbar(image, label="video AUC, with its 95% CI")


def _search(axes: Axes, results: Results, cells: list[CellSummary]) -> None:
    values = np.array([one.metrics["val_video_auc"] for one in results.finished], float)
    numbers = np.array([one.labels["trial"] for one in results.finished])
    pruned = np.array([one.training["pruned"] for one in results.finished])
    axes.plot(numbers[~pruned], values[~pruned], "o", label="complete")
    if pruned.any():
        axes.plot(numbers[pruned], values[pruned], "x", color="grey", label="pruned")
    axes.step(numbers, np.fmax.accumulate(values), where="post", label="best so far")
    winners = [(cell.labels["trial"], cell.means["val_video_auc"]) for cell in cells if cell.best]
    _mark(axes, winners, BEST | {"markersize": 14})
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set(xlabel="trial", ylabel="validation video AUC" + (" (synthetic)" if cells[0].synthetic else ""))


def _mark(axes: Axes, points: Sequence[tuple[Any, Any]], style: dict[str, Any]) -> None:
    if points:
        axes.plot(*zip(*points, strict=True), **style)


def _name(cell: CellSummary, columns: Sequence[str]) -> str:
    return cell_name({column: cell.labels[column] for column in columns})


def _auc(cell: CellSummary) -> float:
    return math.nan if cell.means["video_auc"] is None else cell.means["video_auc"]


def _coverage(cell: CellSummary) -> float:
    return min(share for name in ("coverage_real", "coverage_fake") if (share := cell.means[name]) is not None)


def _bounds(cells: Sequence[CellSummary]) -> np.ndarray:
    return np.array([cell.bounds or (math.nan, math.nan) for cell in cells]).T
