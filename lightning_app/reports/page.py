"""report.html: one file that needs nothing else."""

import base64
import hashlib
from collections import Counter

import yaml

from lightning_app.reports import sentences
from lightning_app.reports.contents import Report
from lightning_app.reports.mistakes import mistakes
from lightning_app.reports.tables import FORMATS, Bold, Rows, label_text, metric_name, text
from sweeps.names import listed
from sweeps.results import BY_METHOD, Results
from sweeps.summary import CellSummary, example

MOST_TRAINING_SETS = 20


def render(report: Report, pictures: dict[str, tuple[str, bytes]], faces: bool) -> str:
    """Return the page. The files in tables/ must have been written, because it carries copies of them."""
    import jinja2

    results, cells = report.results, report.cells
    environment = jinja2.Environment(loader=jinja2.PackageLoader("lightning_app"), autoescape=True)
    environment.filters["base64"] = _base64
    environment.tests["bold"] = lambda entry: isinstance(entry, Bold)
    script = environment.get_template("copy.js").render()
    shown = {cell.test_set: cell for cell in (example(cells) if cells else ())}
    trials = {name: results.cells[cell.title, name][0] for name, cell in shown.items()}
    folder = results.folder / "tables"
    return environment.get_template("report.html").render(
        report=report,
        results=results,
        about=results.about,
        pictures=pictures,
        script=script,
        script_hash=_base64(hashlib.sha256(script.encode()).digest()),
        files={
            name: {form: (name + suffix, (folder / (name + suffix)).read_bytes()) for form, suffix in FORMATS.items()}
            for name in report.tables
        },
        what_was_done=sentences.what_was_done(results, cells, MOST_TRAINING_SETS) if cells else "",
        metrics=_all_metrics(cells),
        differences=_differences(results),
        coverage=_coverage(results),
        example=[(cell, trials[name], mistakes(trials[name], name, faces)) for name, cell in shown.items()],
        test_set_name=sentences.test_set_name,
        settings=yaml.safe_dump(results.config.plain(), sort_keys=False, allow_unicode=True),
    )


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _all_metrics(cells: list[CellSummary]) -> Rows:
    keys = dict.fromkeys(key for cell in cells for key in cell.means)
    names = {
        key: f"video AUC, {key.removeprefix(BY_METHOD)}" if key.startswith(BY_METHOD) else metric_name(key)
        for key in keys
    }
    if len({cell.title for cell in cells}) == 1:
        return [
            {"metric": name} | {cell.test_set: text(cell.means.get(key)) for cell in cells}
            for key, name in names.items()
        ]
    return [
        {"model": cell.name, "test set": cell.test_set}
        | {name: text(cell.means.get(key)) for key, name in names.items()}
        for cell in cells
    ]


def _differences(results: Results) -> Rows:
    keys = dict.fromkeys(key for settings in results.differences.values() for key in settings)
    return [
        {"setting": key}
        | {results.names[cell]: label_text(its.get(key, "")) for cell, its in results.differences.items()}
        for key in keys
    ]


def _coverage(results: Results) -> Rows:
    """Count the scored videos. Cells with the same counts share a row."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for (cell, name), (one, *_) in results.cells.items():
        counts = one.on(name)["coverage"]
        missed = any(count["scored"] < count["videos"] for count in counts.values())
        statuses = Counter(row["status"] for row in one.predictions(name) if row["logit"] is None) if missed else {}
        scored = ["{scored:,} of {videos:,}".format(**count) for count in counts.values()]
        why = ", ".join(f"{count:,} {status}" for status, count in statuses.items())
        rows.setdefault((name, *scored, str(one.on(name)["groups"]), why), []).append(results.names[cell])
    columns = ("test set", "real videos scored", "fakes scored", "groups", "not scored")
    return [
        dict(zip(columns, row, strict=True)) | ({"models": listed(names, 2)} if results.columns else {})
        for row, names in rows.items()
    ]
