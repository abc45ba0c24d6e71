"""One config's result, and the training that it needs."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.config.schema import Config
from experiments.evaluation.tables import read_predictions, with_new_metrics
from experiments.storage.folders import read_record, write_config, write_record


@dataclass(frozen=True)
class Trial:
    """A config to score, and the folder for its metrics and predictions. It is one W&B run.

    Attributes:
        group: The sweep that it belongs to.
        swept: The settings that tell it from the sweep's other trials.
    """

    config: Config
    folder: Path
    name: str
    group: str | None = None
    swept: dict[str, Any] = field(default_factory=dict)

    @property
    def metrics_file(self) -> Path:
        return self.folder / "metrics.json"

    @property
    def stamp_file(self) -> Path:
        """Says which settings and test videos the results are for."""
        return self.folder / "scoring.json"

    @property
    def kept_file(self) -> Path:
        """Holds the earlier metrics while more test sets are being scored."""
        return self.folder / ".kept-metrics.json"

    @property
    def logged_file(self) -> Path:
        return self.folder / ".logged"

    def is_extended_by(self, stamp: dict[str, Any]) -> bool:
        """Say whether a stamp has the same settings and test sets as the results, and at most some more test sets."""
        if not self.stamp_file.exists():
            return False
        before = read_record(self.stamp_file)
        sets, earlier = list(stamp["test_sets"].items()), list(before["test_sets"].items())
        return before["settings"] == stamp["settings"] and sets[0] == earlier[0] and set(earlier) <= set(sets)

    def expect(self, stamp: dict[str, Any]) -> bool:
        """Make sure that any results here are for this stamp. Return whether some had to be given up."""
        stale = False
        if not self.is_extended_by(stamp):
            stale = self.metrics_file.exists()
            self.forget_results()
        elif read_record(self.stamp_file)["test_sets"] == stamp["test_sets"]:
            return False
        elif self.metrics_file.exists():
            self.logged_file.unlink(missing_ok=True)
            self.metrics_file.replace(self.kept_file)
        write_record(self.stamp_file, stamp)
        return stale

    def forget_results(self) -> None:
        stale = [self.metrics_file, self.kept_file, self.logged_file, self.folder / "report.html"]
        for file in (*stale, self.folder / "embeddings.parquet", *self.folder.glob("tests/*/embeddings.parquet")):
            file.unlink(missing_ok=True)

    def write_config(self) -> None:
        write_config(self.folder / "config.yaml", self.config)

    def predictions_file(self, test_set: str | None = None) -> Path:
        """Name the file of the first test set, or of a further one."""
        return (self.folder / "tests" / test_set if test_set else self.folder) / "predictions.csv"

    def predictions(self, test_set: str | None = None) -> list[dict[str, Any]]:
        return read_predictions(self.predictions_file(test_set))

    def metrics(self) -> dict[str, Any]:
        record = read_record(self.metrics_file)
        names = record["test_sets"]
        files = {name: self.predictions_file(None if name == record["test_set"] else name) for name in names}
        return with_new_metrics(record, files)
