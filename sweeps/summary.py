"""Each cell over its seeds: means, a confidence interval, the difference from the reference cell, and a verdict."""

import statistics
from collections.abc import Iterable
from dataclasses import dataclass

from datamodules.cache import fingerprint
from experiments.evaluation.uncertainty import Difference, VideoScores, compare, interval
from sweeps.grid import title
from sweeps.results import Results, Row, TrialResult

NO_VERDICT = "needs more seeds"
ALL_METHODS = ""
LEVELS = ("frame", "video")

type MeanAndDeviation = tuple[float | None, float | None]


@dataclass(frozen=True)
class CellSummary:
    """One cell on one test set.

    Attributes:
        means: Each metric's mean over the seeds, or None where it is undefined.
        aucs: The AUC's mean and standard deviation over the seeds, by method and then by level.
        bounds: The 95% confidence interval of the video AUC.
        groups: How many groups the verdict rests on, or without one, the confidence interval.
        difference: From the reference cell's video AUC, on the videos that both scored.
        test_videos: A hash of the list of test videos. Cells with another list are not ranked against this one.
        validation: The same for the validation videos.
        best: No cell with the same validation videos has a higher validation video AUC, and some have a lower one.
        paper: The paper's results for this cell, by metric.
    """

    labels: Row
    name: str
    test_set: str
    protocol: str
    seeds: int
    synthetic: bool
    means: dict[str, float | None]
    aucs: dict[str, dict[str, MeanAndDeviation]]
    bounds: tuple[float, float] | None
    groups: int
    difference: float | None
    difference_bounds: tuple[float | None, float | None]
    verdict: str
    test_videos: str
    validation: str
    best: bool
    paper: Row

    @property
    def title(self) -> str:
        return title(self.labels)

    def row(self) -> Row:
        low, high = self.bounds or (None, None)
        mean, deviation = self.aucs[ALL_METHODS]["video"]
        row: Row = {"test_set": self.test_set, "seeds": self.seeds, "video_auc": mean}
        row |= {"auc_low": low, "auc_high": high, "auc_seed_sd": deviation, "difference": self.difference}
        row |= dict(zip(("difference_low", "difference_high"), self.difference_bounds, strict=True))
        row |= {"verdict": self.verdict, **self.means, "synthetic": self.synthetic}
        row |= {f"paper_{name}": value for name, value in self.paper.items()}
        # A swept setting may share its name with a column here, as `model.difference` does.
        labels = {f"swept_{name}" if name in row else name: value for name, value in self.labels.items()}
        return labels | row | {"row_name": self.name, "protocol": self.protocol, "best_on_validation": self.best}


def comparisons(results: Results) -> int:
    """Count every planned cell, so that a verdict on a half-done sweep is no easier to get."""
    return max(1, (len(results.about["cells"]) - 1) * len(results.test_sets))


def summarise(results: Results) -> list[CellSummary]:
    reference = title(results.about["reference"]) if results.about["reference"] else None
    references = {name: _scores(seeds, name) for (cell, name), seeds in results.cells.items() if cell == reference}
    validations = _validation_sets(results)
    best = _best(results, validations)
    cells = []
    for (cell, name), seeds in results.cells.items():
        predictions = [one.predictions(name) for one in seeds]
        scores = references[name] if cell == reference else VideoScores.of(predictions)
        difference, verdict = None, ""
        if cell == reference and len(results.about["cells"]) > 1:
            verdict = "reference"
        elif cell != reference and name in references:
            shared = [one.model for one in seeds] == [one.model for one in results.cells[str(reference), name]]
            difference = compare(scores, references[name], shared, comparisons(results))
            verdict = (difference.verdict or NO_VERDICT) if difference else "undefined"
        rows = [one.row(name) | {"seconds_an_epoch": one.seconds_per_epoch} for one in seeds]
        metrics = dict.fromkeys(metric for row in rows for metric in row if metric not in ("test_set", "synthetic"))
        cells.append(
            CellSummary(
                labels=seeds[0].labels,
                name=results.names[cell],
                test_set=name,
                protocol=seeds[0].protocol,
                seeds=len(seeds),
                synthetic=bool(rows[0]["synthetic"]),
                means={metric: _mean(row.get(metric) for row in rows) for metric in metrics},
                aucs=_aucs([one.on(name) for one in seeds]),
                bounds=interval(scores),
                groups=difference.units if difference else scores.units,
                difference=difference.value if difference else None,
                difference_bounds=(difference.low, difference.high) if difference else (None, None),
                verdict=verdict,
                test_videos=fingerprint(sorted(row["path"] for row in predictions[0])),
                validation=validations[cell],
                best=cell in best,
                paper=_paper(results, seeds[0], name),
            )
        )
    return cells


def ranked(cells: list[CellSummary]) -> list[CellSummary]:
    """Sort by validation video AUC, the highest first. Test results take no part."""
    return sorted(cells, key=lambda cell: -(cell.means["val_video_auc"] or 0))


def example(cells: list[CellSummary]) -> list[CellSummary]:
    """Choose the one cell that a report shows in detail, and return it on each test set.

    It is the best on validation. If that names none, it is the reference, or else the first.
    """
    comparable = len({cell.validation for cell in cells if cell.means["val_video_auc"] is not None}) == 1
    chosen = min(cells, key=lambda cell: (not (comparable and cell.best), cell.verdict != "reference"))
    return [cell for cell in cells if cell.title == chosen.title]


def lead(results: Results, first: CellSummary, second: CellSummary) -> Difference | None:
    """Compare two trained models on the test videos, which took no part in ranking them. Seeds are left aside."""
    scores = [_scores(results.cells[cell.title, cell.test_set][:1], cell.test_set) for cell in (first, second)]
    return compare(scores[0], scores[1], shared_training=True, comparisons=1)


def _validation_sets(results: Results) -> dict[str, str]:
    """Hash each cell's validation videos. Where a run did not record them, the settings of the corpora stand in."""
    firsts = {cell: trials[0] for cell, trials in results.trials.items()}
    trained = [one for one in firsts.values() if one.metrics.get("val_video_auc") is not None]
    if all("validation_hash" in one.training for one in trained):
        return {cell: one.training.get("validation_hash", "") for cell, one in firsts.items()}
    return {cell: fingerprint(one.training_config.data, one.training_config.mix) for cell, one in firsts.items()}


def _best(results: Results, validations: dict[str, str]) -> set[str]:
    """Return the titles of the cells with the highest validation video AUC on each set of validation videos."""
    by_set: dict[str, dict[str, float]] = {}
    for cell, trials in results.trials.items():
        by_seed = {one.seed: one.metrics.get("val_video_auc") for one in trials}
        if (auc := _mean(by_seed.values())) is not None:
            by_set.setdefault(validations[cell], {})[cell] = auc
    best = set()
    for aucs in by_set.values():
        if (highest := max(aucs.values())) > min(aucs.values()):
            best |= {cell for cell, auc in aucs.items() if auc == highest}
    return best


def _scores(seeds: list[TrialResult], test_set: str) -> VideoScores:
    return VideoScores.of([one.predictions(test_set) for one in seeds])


def _aucs(seeds: list[Row]) -> dict[str, dict[str, MeanAndDeviation]]:
    by_method = {ALL_METHODS: seeds}
    for metrics in seeds:
        for method, its in metrics["by_method"].items():
            by_method.setdefault(method, []).append(its)
    return {
        method: {level: _mean_and_deviation([one.get(f"{level}_auc") for one in its]) for level in LEVELS}
        for method, its in by_method.items()
    }


def _paper(results: Results, one: TrialResult, test_set: str) -> Row:
    keys = one.labels | {"test_set": test_set}
    for row in (results.about["published"] or {}).get("rows", ()):
        # A row that names no test set is about the corpus that was trained on.
        wanted = {"test_set": one.metrics["test_set"]} | row
        if all(wanted.get(name, value) == value for name, value in keys.items()):
            return {name: value for name, value in row.items() if name not in keys}
    return {}


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return round(statistics.fmean(known), 6) if known else None


def _mean_and_deviation(values: list[float | None]) -> MeanAndDeviation:
    known = [value for value in values if value is not None]
    return _mean(known), round(statistics.stdev(known), 6) if len(known) > 1 else None
