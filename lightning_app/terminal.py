"""How results look in the terminal."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import yaml
from rich import box
from rich.console import Console
from rich.table import Table

from datamodules.progress import duration_text, size_text, some
from lightning_app.reports.tables import bounds_text, label_text, text

if TYPE_CHECKING:
    from lightning_app.reports.contents import Report

MOST_NAMES = 20


def show(*things: Any) -> None:
    # Names are users' text: no markup, and no wrapping that would break a path.
    console = Console(markup=False, highlight=False, emoji=False, width=10_000)
    for thing in things:
        if thing:
            encoding = console.encoding
            console.print(
                thing.encode(encoding, "backslashreplace").decode(encoding) if isinstance(thing, str) else thing
            )


def rich_table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> Table:
    table = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for row in rows:
        table.add_row(*(text(row[column]) for column in columns))
    return table


def show_report(report: "Report") -> None:
    results = report.results
    show(results.about["question"])
    if report.cells:
        table = report.full_summary
        show(rich_table(table.plain(), list(map(str, table.headings))), table.caption, " ", report.finding, report.best)
    if differing := dict.fromkeys(key for settings in results.differences.values() for key in settings):
        show(f"Settings that differ: {some(differing, MOST_NAMES)}.")
    show(*report.notes, *(f"Failed: {name}: {reason}" for name, reason in results.failures.items()))
    show(results.columns and f"Table:  {results.folder / 'results.csv'}", f"Report: {report.page}")


def show_preview(found: dict[str, Any]) -> None:
    cells, cached = found["cells"], found["cached"]
    if cells:
        show(rich_table([{name: label_text(value) for name, value in cell.items()} for cell in cells], list(cells[0])))
    show(*(f"{key}: {axis}" for key, axis in found["search"].items()))
    show(f"Cells: {len(cells):,}. Seeds: {len(found['seeds'])}." if cells else "")
    for name in ("trials", "trainings", "videos"):
        show(f"{name.capitalize()}: {found[name]:,}, of which {cached[name]:,} are cached.")
    if "estimate" in found:
        show(*_estimate_lines(found["estimate"]))
    show(f"Output: {found['output']}")


def _estimate_lines(estimate: dict[str, Any]) -> list[str]:
    if "problem" in estimate:
        return [f"No estimate of time and disk: {estimate['problem']}"]
    most, least = (duration_text(3600 * estimate[name]) for name in ("hours", "hours_if_stopped_early"))
    stages = ", ".join(f"{name} {duration_text(3600 * hours)}" for name, hours in estimate["stage_hours"].items())
    early = f" If every training stops as early as it can, {least}." if least != most else ""
    total, cache = (size_text(1e9 * estimate[name]) for name in ("gigabytes", "cache_gigabytes"))
    return [
        f"Time: about {most} on this machine's {estimate['device']} ({stages}).{early}",
        f"Disk: about {total} more, of which {cache} in the cache.",
        _format_memory(estimate["memory"]) * (estimate["stage_hours"]["train"] > 0),
    ]


def show_findings(findings: list[dict[str, str]]) -> None:
    show(rich_table(findings, list(findings[0])))


def show_metrics(report: "Report") -> None:
    """Show one model's results, on each test set and for each method."""
    (trial,), rows = report.results.finished, []
    for name, metrics in trial.metrics["test_sets"].items():
        scored = {label: "{scored} of {videos}".format(**counts) for label, counts in metrics["coverage"].items()}
        bounds = bounds_text(metrics["video_auc_interval"])
        rows.append({"test_set": name, "method": "all", "95% CI": bounds, **metrics, **scored})
        if len(metrics["by_method"]) > 1:
            blank = {"test_set": "", "95% CI": "", "real": "", "fake": ""}
            rows += [blank | {"method": method, **its} for method, its in metrics["by_method"].items()]
    columns = ["test_set", "method", "video_auc", "95% CI", "frame_auc", "video_accuracy", "video_eer", "real", "fake"]
    show(rich_table(rows, columns), report.what_was_done, *report.notes, f"Results: {report.results.folder}")


def show_prepared(rows: list[dict[str, Any]]) -> None:
    statuses = ", ".join(f"{count:,} {status}" for status, count in Counter(row["status"] for row in rows).items())
    faces, frames = (sum(row[name] for row in rows) for name in ("frames_with_face", "frames"))
    show_list("Not ok", [f"{row['path']}: {row['status']}, {row['reason']}" for row in rows if row["status"] != "ok"])
    show(f"{len(rows):,} videos: {statuses}. {faces:,} of {frames:,} frames have a face.")


def show_list(title: str, lines: Sequence[str]) -> None:
    more = [f"... and {len(lines) - MOST_NAMES:,} more (--json lists all)"] * (len(lines) > MOST_NAMES)
    show(f"{title}: {len(lines):,}", *(f"  {line}" for line in (*lines[:MOST_NAMES], *more)))


def show_description(found: dict[str, Any]) -> None:
    show(yaml.safe_dump(found["config"], sort_keys=False, allow_unicode=True))
    show("# Further arguments, with their defaults", yaml.safe_dump(found["defaults"], sort_keys=False))
    show(rich_table(found["layers"], ["name", "type", "parameters", "trainable"]))
    show(f"{found['parameters']:,} parameters, of which {found['trainable']:,} are trainable.")
    show(_format_memory(found["memory"]))


def _format_memory(memory: Mapping[str, float] | None) -> str:
    if memory is None:
        return "Memory: no estimate, as the training step needs real data."
    plain, checkpointed = (size_text(1e9 * memory[name]) for name in ("gigabytes", "checkpointed_gigabytes"))
    saving = f", or {checkpointed} with activation checkpointing, which starts when needed" * (checkpointed != plain)
    return f"Memory: about {plain} on each GPU in training{saving}."


def show_cache(found: dict[str, Any]) -> None:
    rows = [{"stage": stage, "size": size_text(size)} for stage, size in found["bytes"].items()]
    show(found["root"], rich_table(rows, ["stage", "size"]))
