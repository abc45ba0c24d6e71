"""What a report says, for the page, the terminal and W&B alike."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from lightning_app.reports import paper_tables, sentences
from lightning_app.reports.tables import Table
from sweeps.results import Results
from sweeps.summary import CellSummary

PAGE = "report.html"


@dataclass(frozen=True)
class Report:
    """`fresh` is false where nothing had changed since the report was last written."""

    results: Results
    cells: list[CellSummary]
    fresh: bool

    @property
    def page(self) -> Path:
        return self.results.folder / PAGE

    @cached_property
    def finding(self) -> str:
        return sentences.finding(self.results, self.cells)

    @property
    def what_was_done(self) -> str:
        return sentences.what_was_done(self.results, self.cells)

    @property
    def best(self) -> str:
        return "" if self.results.is_search else sentences.best(self.cells)

    @cached_property
    def notes(self) -> list[str]:
        return self.results.notes + sentences.too_few_groups(self.results, self.cells)

    @property
    def full_summary(self) -> Table:
        return paper_tables.summary(self.results, self.cells, full=True)

    @cached_property
    def tables(self) -> dict[str, Table]:
        failures = len(self.results.failures)
        failed = [f"Some trials failed, so this table lacks {failures:,}."] if failures else []
        return paper_tables.all_tables(self.results, self.cells, self.notes + failed) if self.cells else {}
