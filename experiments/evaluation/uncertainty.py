"""Confidence intervals for a video AUC, and for the difference between two, over groups of videos and over seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Literal

import numpy as np

from models.metrics import area, roc

ALPHA = 0.05
ROUNDING = 1e-12  # A variance below this is rounding error.
RESAMPLES, BLOCK = 500, 50

Verdict = Literal["better", "worse", "not distinguishable"]


@dataclass(frozen=True, eq=False)
class VideoScores:
    """The videos of one test set that every seed of a cell scored, in order of path. `logits` is [seeds, videos]."""

    paths: np.ndarray
    fake: np.ndarray
    groups: np.ndarray
    logits: np.ndarray

    @classmethod
    def of(cls, seeds: Sequence[Sequence[Mapping[str, Any]]]) -> "VideoScores":
        """Take each seed's rows of predictions."""
        logits = [{row["path"]: row["logit"] for row in rows if row["logit"] is not None} for rows in seeds]
        paths = sorted(set.intersection(*map(set, logits)))
        rows = {row["path"]: row for row in seeds[0]}
        return cls(
            np.array(paths, str),
            np.array([rows[path]["label"] == "fake" for path in paths], bool),
            np.array([rows[path]["group"] for path in paths], str),
            np.array([[one[path] for path in paths] for one in logits], float),
        )

    def among(self, other: "VideoScores") -> "VideoScores":
        """Keep the videos that the other scored too."""
        if np.array_equal(self.paths, other.paths) or (kept := np.isin(self.paths, other.paths)).all():
            return self
        return VideoScores(self.paths[kept], self.fake[kept], self.groups[kept], self.logits[:, kept])

    @cached_property
    def units(self) -> int:
        """The sample size: the number of groups with a real video, or of those with a fake, whichever is smaller."""
        return min(len(np.unique(self.groups[own])) for own in (self.fake, ~self.fake))

    @cached_property
    def aucs(self) -> np.ndarray:
        return np.array([area(*roc(logits, self.fake)[1:]) for logits in self.logits])

    @cached_property
    def resampled(self) -> np.ndarray:
        """The mean AUC over seeds in each bootstrap resample of the groups. Cells with the same videos are paired."""
        names, group = np.unique(self.groups, return_inverse=True)
        totals = np.zeros(RESAMPLES)
        for logits in self.logits:
            order = logits[~self.fake].argsort()
            reals, fakes = group[~self.fake][order], group[self.fake]
            below, up_to = (
                logits[~self.fake][order].searchsorted(logits[self.fake], side) for side in ("left", "right")
            )
            for number, counts in enumerate(_draws(len(names))):
                passed = np.zeros((len(reals) + 1, BLOCK), np.float32)
                np.cumsum(counts[reals], axis=0, out=passed[1:])
                own = counts[fakes]
                wins = (own * (passed[below] + passed[up_to])).sum(axis=0, dtype=float) / 2
                with np.errstate(invalid="ignore"):
                    totals[number * BLOCK :][:BLOCK] += wins / (passed[-1] * own.sum(axis=0, dtype=float))
        return totals[~np.isnan(totals)] / len(self.logits)


@lru_cache(2)
def _draws(groups: int) -> list[np.ndarray]:
    """Count how often each resample draws each group, in arrays of [groups, BLOCK] that fit the CPU's cache."""
    counts = np.random.default_rng(0).multinomial(groups, np.full(groups, 1 / groups), (RESAMPLES // BLOCK, BLOCK))
    return [np.ascontiguousarray(block.T, np.float32) for block in counts]


type Variance = tuple[float, int]  # an estimate's variance from one source, and its degrees of freedom


def _over_groups(resampled: np.ndarray, units: int) -> Variance:
    return float(resampled.var()) * units / (units - 1), units - 1


def _over_seeds(values: np.ndarray) -> Variance:
    return (float(values.var(ddof=1)) / len(values), len(values) - 1) if len(values) > 1 else (0.0, 1)


def _combined(parts: Sequence[Variance], alpha: float) -> tuple[float, float]:
    """Return the total variance, and Student's quantile for Satterthwaite's degrees of freedom."""
    from scipy.special import stdtrit

    total = sum(variance for variance, _ in parts)
    freedom = 1 / sum((variance / total) ** 2 / degrees for variance, degrees in parts) if total else parts[0][1]
    return total, float(stdtrit(freedom, 1 - alpha / 2))


def interval(scored: VideoScores) -> tuple[float, float] | None:
    """Return a 95% confidence interval for the mean video AUC, or None with fewer than two groups of a class.

    It is Wilson's interval for a proportion with the same variance. Near an AUC of 1 the resamples hardly vary, so
    the lower bound is never above that of a perfect result.
    """
    if scored.units < 2:
        return None
    auc = float(scored.aucs.mean())
    variance, quantile = _combined([_over_groups(scored.resampled, scored.units), _over_seeds(scored.aucs)], ALPHA)
    trials = auc * (1 - auc) / variance if variance > ROUNDING and 0 < auc < 1 else 2 * scored.units
    share = quantile**2 / trials
    centre, margin = auc + share / 2, math.sqrt(share * auc * (1 - auc) + share**2 / 4)
    low, high = (centre - margin) / (1 + share), (centre + margin) / (1 + share)
    unseen = _unseen_error(scored.units, ALPHA)
    return round(min(low, 1 - unseen), 6), round(max(high, unseen), 6)


def _unseen_error(units: int, alpha: float) -> float:
    """Return how much AUC can be lost on rare videos of which so few groups happen to hold none.

    It is Wilson's bound for no failure in two trials per group, one real and one fake.
    """
    squared = _combined([(0, units - 1)], alpha)[1] ** 2
    return squared / (2 * units + squared)


def groups_needed(comparisons: int) -> int:
    """Return the fewest groups for a verdict. With fewer, a sign test fails even if every group agrees."""
    return math.ceil(1 - math.log2(ALPHA / comparisons))


@dataclass(frozen=True)
class Difference:
    """A cell's video AUC minus the reference's, on `units` groups. Without bounds there is no verdict."""

    value: float
    units: int
    low: float | None = None
    high: float | None = None

    @property
    def verdict(self) -> Verdict | None:
        if self.low is None or self.high is None:
            return None
        return "better" if self.low > 0 else "worse" if self.high < 0 else "not distinguishable"


def compare(cell: VideoScores, reference: VideoScores, shared_training: bool, comparisons: int) -> Difference | None:
    """Compare on the videos that both scored, with bounds that hold for all `comparisons` at once (Bonferroni).

    With `shared_training`, both have the same models in the same order.
    """
    cell, reference = cell.among(reference), reference.among(cell)
    if not np.array_equal(cell.fake, reference.fake):  # The same paths name other videos.
        return None
    if not np.array_equal(cell.groups, reference.groups):  # Paired resamples need one grouping.
        cell = replace(cell, groups=reference.groups)
    if not cell.units:
        return None
    value, alpha = round(float(cell.aucs.mean() - reference.aucs.mean()), 6), ALPHA / comparisons
    if not shared_training and min(len(cell.aucs), len(reference.aucs)) < 2:
        return Difference(value, cell.units)
    if cell.units < groups_needed(comparisons):
        return Difference(value, cell.units, -1.0, 1.0)
    seeds = [cell.aucs - reference.aucs] if shared_training else [cell.aucs, reference.aucs]
    parts = [_over_groups(cell.resampled - reference.resampled, cell.units), *map(_over_seeds, seeds)]
    variance, quantile = _combined(parts, alpha)
    # Two cells that differ on few videos, or on none, give resamples that hardly vary. They may still differ on
    # videos that the test set lacks, so the outer bound is at least that far from 0.
    margin = max(quantile * math.sqrt(variance), _unseen_error(cell.units, alpha) - abs(value))
    return Difference(value, cell.units, round(max(-1, value - margin), 6), round(min(1, value + margin), 6))
