"""The tables for a paper: the summary with its verdicts, and frame and video AUC by test set and by method."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from lightning_app.reports import sentences
from lightning_app.reports.tables import Bold, Heading, Table, bounds_text, label_text, metric_name, text
from sweeps.names import readable
from sweeps.results import Results
from sweeps.summary import ALL_METHODS, LEVELS, CellSummary, comparisons, ranked

NAMES = ("summary", "test_sets", "methods")
STAR = " ★"
MISSING = "\N{EN DASH}"

type Row = dict[Heading, str]


def all_tables(results: Results, cells: list[CellSummary], notes: Sequence[str]) -> dict[str, Table]:
    """Return each table by the name of its files."""
    tables = {"summary": summary(results, cells)}
    if results.is_search:  # Side by side, the trials' test results would invite choosing by them.
        winner = ranked(cells)[0].title
        cells = [cell for cell in cells if cell.title == winner]
    tables["test_sets"] = _aucs("By test set", results, cells, lambda cell: {ALL_METHODS: readable(cell.test_set)})
    # A test set with one method has that method's results in the table above.
    split = {cell.test_set for cell in cells if len(cell.aucs) > 2}

    def methods(cell: CellSummary) -> dict[str, str]:
        prefix = f"{readable(cell.test_set)}, " if len(split) > 1 else ""
        return {method: prefix + method for method in cell.aucs if method != ALL_METHODS}

    if split:
        table = _aucs("By method", results, [cell for cell in cells if cell.test_set in split], methods)
        tables["methods"] = replace(table, caption=f"{table.caption} A method's fakes are set against all real videos.")
    warnings = [note for note in notes if sentences.WARNING.search(note)]
    others = [note for note in notes if note not in warnings]
    return {name: replace(table, warnings=warnings, notes=others) for name, table in tables.items()}


def summary(results: Results, cells: list[CellSummary], full: bool = False) -> Table:
    """Give a row for each cell and test set. `full` adds the columns that a page has no room for."""
    cells = sorted(
        ranked(cells) if results.is_search else cells, key=lambda cell: results.test_sets.index(cell.test_set)
    )
    keys = _keys(results, cells)
    extra = _extra_metrics(results, cells, frames=full or all(cell.difference is None for cell in cells))
    show_seeds = full or len({cell.seeds for cell in cells}) > 1
    rows = []
    for cell in cells:
        own = keys[cell.title].copy()
        if full or len(results.test_sets) > 1:
            own[Heading("test set")] = sentences.test_set_name(cell) if full else readable(cell.test_set)
        count = len(own)
        row = {"seeds": str(cell.seeds) if show_seeds else ""}
        row |= _trial_entries(results, cell) if results.is_search else {}
        validation = "" if cell.means["val_video_auc"] is None else text(cell.means["val_video_auc"])
        row["val video AUC"] = Bold(validation) if cell.best else validation
        row |= {"video AUC": text(cell.means["video_auc"]), "95% CI": bounds_text(cell.bounds)}
        if not results.is_search:
            has_bounds = sentences.has_bounds(cell, comparisons(results))
            row["difference"] = "" if cell.difference is None else f"{cell.difference:+.3f}"
            row["CI of difference"] = bounds_text(cell.difference_bounds, "+") if has_bounds else ""
            row["verdict"] = cell.verdict
        row |= {metric_name(name): text(cell.means.get(name)) for name in extra}
        row |= {f"paper's {metric_name(name)}": f"{value:.4g}" for name, value in cell.paper.items()}
        rows.append(own | {Heading(name): entry for name, entry in row.items()})
    caption = f"{sentences.what_was_done(results, cells)} {sentences.how_to_read(results, cells)}{_star_key(cells)}"
    return Table("Trials, ranked on validation" if results.is_search else "Summary", _filled(rows, ""), count, caption)


def _trial_entries(results: Results, cell: CellSummary) -> dict[str, str]:
    """Give the values that a search chose for a trial, and whether it was pruned."""
    entries = {readable(name): label_text(cell.labels[name]) for name in results.columns[1:]}
    return entries | {"pruned": "yes" if results.trials[cell.title][0].training["pruned"] else ""}


def _extra_metrics(results: Results, cells: list[CellSummary], frames: bool) -> list[str]:
    """Choose the further columns: what the paper gives too, and coverage where some videos have no score."""
    names = ["frame_auc"] if frames else []
    published = {name for cell in cells for name in cell.paper} - {"auc"}  # It stands beside the video AUC.
    names += sorted({f"frame_{name.removeprefix('frame_')}" for name in published} & cells[0].means.keys())
    for name in ("coverage_real", "coverage_fake"):
        if any(cell.means[name] not in (None, 1) for cell in cells):
            names.append(name)
    return [*names, "seconds_an_epoch"] if results.about["timed"] else names


def _aucs(
    title: str, results: Results, cells: list[CellSummary], groups: Callable[[CellSummary], dict[str, str]]
) -> Table:
    """Give a row for each cell. `groups` names a pair of columns for each of a cell's methods that is shown."""
    rows = _keys(results, cells)
    count = len(rows[cells[0].title])
    rivals: dict[tuple[Heading, str], dict[str, float]] = {}
    for cell in sorted(cells, key=lambda cell: results.test_sets.index(cell.test_set)):
        for method, group in groups(cell).items():
            for level in LEVELS:
                heading, (mean, deviation) = Heading(level, group), cell.aucs[method][level]
                rows[cell.title][heading] = MISSING
                if mean is not None:
                    rows[cell.title][heading] = text(mean) + ("" if deviation is None else f" ± {deviation:.3f}")
                    rivals.setdefault((heading, cell.test_videos), {})[cell.title] = round(mean, 3)
    bold = ""
    for (heading, _), means in rivals.items():
        if (highest := max(means.values())) > min(means.values()):
            bold = " Bold is a column's highest mean among rows tested on the same videos."
            for cell_title in (cell_title for cell_title, mean in means.items() if mean == highest):
                rows[cell_title][heading] = Bold(rows[cell_title][heading])
    spread = "mean ± standard deviation over" if any(cell.seeds > 1 for cell in cells) else "from"
    caption = f"Frame and video AUC, {spread} {sentences.seeds(cells)}. {sentences.what_was_done(results, cells)}"
    return Table(title, _filled(list(rows.values()), MISSING), count, caption + bold + _star_key(cells))


def _keys(results: Results, cells: list[CellSummary]) -> dict[str, Row]:
    """Give the first columns of each cell's row, by title: its name, and its protocol where those differ."""
    by_title = {cell.title: cell for cell in cells}
    # Under the name of the one swept setting, `interval 10` needs only its number.
    column = readable(results.columns[0]) if len(results.columns) == 1 or results.is_search else None
    bare = all(cell.name.startswith(f"{column} ") for cell in cells)
    mixed = len({cell.protocol for cell in cells}) > 1 and any(cell.protocol not in cell.name for cell in cells)
    keys = {}
    for title, cell in by_title.items():
        name = cell.name.removeprefix(f"{column} ") if bare else cell.name
        keys[title] = {Heading(str(column) if bare else "model"): name + STAR if cell.best else name}
        if mixed:
            keys[title][Heading("protocol")] = cell.protocol
    return keys


def _star_key(cells: list[CellSummary]) -> str:
    return f"{STAR} marks the best on validation." if any(cell.best for cell in cells) else ""


def _filled(rows: list[Row], blank: str) -> list[Row]:
    """Give every row every column, and leave out the columns that are empty throughout."""
    headings = dict.fromkeys(heading for row in rows for heading in row)
    kept = [heading for heading in headings if any(row.get(heading) for row in rows)]
    return [{heading: row.get(heading, blank) for heading in kept} for row in rows]
