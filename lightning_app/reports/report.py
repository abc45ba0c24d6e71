"""Writing what is made from a folder's results: results.csv, tables/, figures/ and report.html."""

import io
import warnings
from dataclasses import asdict
from pathlib import Path

from datamodules.cache import atomic, fingerprint, write_text
from experiments.storage.folders import read_record, write_record, write_table
from lightning_app.reports import paper_tables
from lightning_app.reports.contents import PAGE, Report
from lightning_app.reports.latex import latex
from lightning_app.reports.page import render
from lightning_app.reports.tables import FORMATS, markdown
from sweeps import comparison
from sweeps import results as stored
from sweeps.results import Results
from sweeps.summary import CellSummary, summarise

# Raise this when the same results would give another report, so that older reports are written again.
REPORT_VERSION = 2


def write(folder: Path, again: bool = False, faces: bool = False) -> Report:
    """Write a folder's tables, figures and report, unless they are up to date and `again` is false."""
    is_comparison = (folder / comparison.FILE).is_file()
    return write_results(comparison.load(folder) if is_comparison else stored.load(folder), again, faces)


def write_results(results: Results, again: bool = False, faces: bool = False) -> Report:
    folder, memo = results.folder, results.folder / "tables" / "summary.json"
    changed = [one.trial.metrics_file.stat().st_mtime_ns for one in results.finished]
    stamp = fingerprint(REPORT_VERSION, results.about, changed)
    files = [memo, folder / PAGE, folder / "results.csv"] if results.columns else [memo, folder / PAGE]
    if not again and all(file.exists() for file in files) and (record := read_record(memo))["stamp"] == stamp:
        return Report(results, [CellSummary(**cell) for cell in record["cells"]], fresh=False)
    if results.columns:
        write_table(folder / "results.csv", results.rows)
    report = Report(results, summarise(results), fresh=True)
    _write_tables(report)
    write_text(report.page, render(report, _pictures(results, report.cells) if report.cells else {}, faces))
    write_record(memo, {"stamp": stamp, "cells": [asdict(cell) for cell in report.cells]})
    return report


def _write_tables(report: Report) -> None:
    for name in paper_tables.NAMES:
        tex, md, csv = (report.results.folder / "tables" / (name + suffix) for suffix in FORMATS.values())
        if table := report.tables.get(name):
            write_text(tex, latex(table))
            write_text(md, markdown(table))
            plain = table.plain()
            if len({cell.protocol for cell in report.cells}) == 1:  # Otherwise each row names its own.
                plain = [row | {"protocol": report.cells[0].protocol} for row in plain]
            write_table(csv, [cell.row() for cell in report.cells] if name == "summary" else plain)
        else:
            for file in (tex, md, csv):
                file.unlink(missing_ok=True)


def _pictures(results: Results, cells: list[CellSummary]) -> dict[str, tuple[str, bytes]]:
    """Save each figure as PDF and PNG, and return its description and its PNG."""
    import matplotlib as mpl

    from lightning_app.reports import figures, plots

    pictures = {}
    with mpl.rc_context(plots.STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        for name, description, figure in figures.figures(results, cells):
            picture = io.BytesIO()
            figure.savefig(picture, format="png", dpi=200)
            figure.set_layout_engine(None)  # It is laid out already, which is half of the work.
            with atomic(results.folder / "figures" / f"{name}.png") as file:
                file.write_bytes(picture.getvalue())
            with atomic(results.folder / "figures" / f"{name}.pdf") as file:
                figure.savefig(file, format="pdf", metadata={"CreationDate": None})
            pictures[name] = description, picture.getvalue()
    return pictures
