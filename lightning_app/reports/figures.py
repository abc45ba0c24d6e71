"""A report's plots, besides the main one: ROC curves, everything that training logged, and the embeddings."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from experiments.evaluation.tables import EMBEDDINGS_FILE, read_parquet
from experiments.evaluation.uncertainty import VideoScores
from lightning_app.reports.main_plot import main_plot
from lightning_app.reports.plots import CHANCE, MOST_LINES, add_legend, panels, shortened, spread
from lightning_app.reports.sentences import test_set_name
from lightning_app.reports.tables import metric_name
from models.metrics import roc
from sweeps.results import Results
from sweeps.summary import CellSummary, example

MOST_TEST_SETS, MOST_CURVES, MOST_POINTS = 6, 40, 5000


def figures(results: Results, cells: list[CellSummary]) -> Iterator[tuple[str, str, Figure]]:
    """Yield each figure with its file's name and its description. Draw and save them under `plots.STYLE`."""
    if results.columns:
        yield "main", f"Video AUC for each {', '.join(results.columns)}", main_plot(results, cells)
    yield "roc", "Video ROC curves of the first seed", roc_curves(results, cells)
    if any(one.training.get("history") for one in results.finished):
        yield "training", "Every logged value at each epoch", training_curves(results)
    shown = [cell for cell in example(cells) if _first_seed(results, cell, EMBEDDINGS_FILE).exists()]
    if shown:
        yield "embeddings", "The test videos' embeddings in two dimensions", embeddings(results, shown)


def roc_curves(results: Results, cells: list[CellSummary]) -> Figure:
    names = results.test_sets[:MOST_TEST_SETS]
    shown = spread(list(results.trials), MOST_LINES)
    figure, grid = panels(len(names), height=3.3, legend=len(shown) + 1)
    for axes, name in zip(grid, names, strict=True):
        for number, cell in enumerate(shown):
            if (cell, name) in results.cells:
                scores = VideoScores.of([results.cells[cell, name][0].predictions(name)])
                if scores.units:
                    _, reals, fakes = roc(scores.logits[0], scores.fake)
                    axes.plot(reals / reals[-1], fakes / fakes[-1], f"C{number}", label=shortened(results.names[cell]))
        axes.plot([0, 1], [0, 1], label="chance", **CHANCE)
        axes.set(xlabel="false-positive rate", ylabel="true-positive rate", box_aspect=1)
        axes.set_title(shortened(test_set_name(next(cell for cell in cells if cell.test_set == name))), loc="left")
    add_legend(figure)
    return figure


def training_curves(results: Results) -> Figure:
    """Draw a panel for each logged value, with a colour for each cell and a line for each of its seeds."""
    histories: dict[tuple[str, ...], tuple[list[str], list[list[dict[str, float]]]]] = {}
    for cell, trials in results.trials.items():
        runs = {one.model: one.training["history"] for one in trials if one.training.get("history")}
        if runs:
            histories.setdefault(tuple(runs), ([], list(runs.values())))[0].append(results.names[cell])
    shown = spread(list(histories.values()), MOST_LINES)
    logged = dict.fromkeys(key for _, seeds in shown for history in seeds for epoch in history for key in epoch)
    keys = sorted(logged.keys() - {"epoch"}, key=lambda key: ("loss" not in key, key == "seconds", key))[:MOST_CURVES]
    figure, grid = panels(len(keys), height=2.1, legend=len(shown))
    for axes, key in zip(grid, keys, strict=True):
        for number, (names, seeds) in enumerate(shown):
            label = shortened(names[0]) + (f" and {len(names) - 1} more" if len(names) > 1 else "")
            for history in seeds:
                if points := [(epoch["epoch"], epoch[key]) for epoch in history if key in epoch]:
                    axes.plot(*np.array(points, float).T, f"C{number}", marker=".", linewidth=1, label=label)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.set_title(shortened(metric_name(key), 36), loc="left")
    for axes in grid[-2:]:
        axes.set_xlabel("epoch")
    add_legend(figure)
    return figure


def embeddings(results: Results, cells: list[CellSummary]) -> Figure:
    """Project each test set's embeddings on their first two principal components, and colour them by method."""
    tables = [read_parquet(_first_seed(results, cell, EMBEDDINGS_FILE)) for cell in cells[:MOST_TEST_SETS]]
    tables = [table.take(spread(list(range(len(table))), MOST_POINTS)) if len(table) else table for table in tables]
    kinds = [
        [f"{label}, {method}" if method not in ("", label) else label for label, method in zip(*columns, strict=True)]
        for columns in ((table["label"].to_pylist(), table["method"].to_pylist()) for table in tables)
    ]
    fakes = sorted({kind for own in kinds for kind in own} - {"real"})
    figure, grid = panels(len(tables), height=4.2 if len(tables) == 1 else 3.2, legend=len(fakes) + 1)
    for axes, cell, table, own in zip(grid, cells, tables, map(np.array, kinds), strict=False):
        axes.set_title(shortened(test_set_name(cell)), loc="left")
        axes.set(xlabel="first principal component", ylabel="second principal component", xticks=[], yticks=[])
        if len(table) < 2:
            continue
        x, y = principal_components(np.stack(table["embedding"].to_numpy())).T
        if "real" in own:
            axes.scatter(x[own == "real"], y[own == "real"], s=18, facecolors="none", edgecolors="black", label="real")
        for number, kind in enumerate(fakes):
            if kind in own:
                marker = "x+1234"[number // MOST_LINES % 6]
                axes.scatter(
                    x[own == kind], y[own == kind], s=18, color=f"C{number}", marker=marker, label=shortened(kind)
                )
    add_legend(figure)
    return figure


def principal_components(vectors: np.ndarray) -> np.ndarray:
    """Map [N, D] vectors to [N, 2]."""
    from scipy.sparse.linalg import svds

    centred = np.nan_to_num(vectors - vectors.mean(axis=0), posinf=0, neginf=0).astype(float)
    if not centred.any():
        return np.zeros((len(vectors), 2))
    # The solver wants more than two rows and columns. Zeros change no component.
    left, sizes, _ = svds(np.pad(centred, (0, 2)), k=2, random_state=0)
    return (left * sizes)[: len(vectors), np.argsort(-sizes)]


def _first_seed(results: Results, cell: CellSummary, file: str) -> Path:
    return results.cells[cell.title, cell.test_set][0].folder(cell.test_set) / file
