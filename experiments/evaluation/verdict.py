"""Calling a video fake, real or unsure, by comparing its face tracks with those of the run's validation videos.

The comparison is a conformal test. It assumes nothing about the shape of the scores, only that a new video is like
the validation videos. docs/scores.md explains the rule.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from experiments.evaluation.tables import VALIDATION_FILE, read_parquet
from models.metrics import MIN_SLOPE, Calibration

ERROR_RATE = 0.05
MIN_VIDEOS = math.ceil(1 / ERROR_RATE) - 1  # With fewer, even the highest score of all is not that rare.
STRETCH_SECONDS = 1.0
MIN_SCORE_RANGE = 0.1

NOT_PROOF = (
    "A score is not proof. It is calibrated on this model's validation videos, as if real and fake were equally "
    "likely, and detectors often fail on footage or fakes unlike those they were trained on."
)
FLAT = (
    "The calibration is flat: validation did not tell real from fake clearly, so every video gets nearly the same "
    "score. Train for longer, or validate on more videos."
)
NO_VALIDATION = (
    "This run did not keep its validation scores, which a verdict needs. To validate it again without training, run "
    "`frametell train init=RUN trainer.max_epochs=0`, and use the run that this makes."
)


@dataclass(frozen=True)
class TrackScores:
    """One scored face track.

    Attributes:
        logits: Those of its samples, in order of time.
        logit: Those logits pooled.
        seconds: Its time in view.
        dense_logits: Those of a second pass with more samples, if the track is long. Else the same as `logits`.
    """

    logits: np.ndarray
    logit: float
    seconds: float
    dense_logits: np.ndarray


@dataclass(frozen=True)
class Verdict:
    call: Literal["fake", "real", "unsure"]
    reason: str


@dataclass(frozen=True)
class _ClassScores:
    """The validation tracks of one class.

    Attributes:
        logits: Those of all samples, one track after another.
        samples, seconds, weights: For each track. The weights of one recording's tracks add up to 1.
    """

    logits: np.ndarray
    samples: np.ndarray
    seconds: np.ndarray
    weights: np.ndarray

    @cached_property
    def recordings(self) -> int:
        return round(self.weights.sum())

    def windows(self, seconds: float, max_samples: float = np.inf) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean logit of every stretch of this length, and the track that each lies in."""
        sizes = np.minimum(_window_size(self.samples, self.seconds, seconds), max_samples).astype(int)
        track = np.repeat(np.arange(len(sizes)), self.samples)
        starts = np.flatnonzero(np.arange(len(track)) + sizes[track] <= self.samples.cumsum()[track])
        sums, size = np.r_[0, self.logits.cumsum()], sizes[track[starts]]
        return (sums[starts + size] - sums[starts]) / size, track[starts]

    def p_value(self, track: TrackScores, side: Literal["as high", "as low"]) -> float:
        """Bound the chance that a track of this class and this length scores as high, or as low.

        A short track's mean is noisier than a long one's, so it is compared with equally short stretches.
        To allow for how few recordings there are, the count of those that score so is raised by one, for the new
        video, and by its standard deviation.
        """
        means, owner = self.windows(track.seconds, len(track.logits))
        weights = (self.weights / np.bincount(owner, minlength=len(self.weights)))[owner]
        beyond = means >= track.logits.mean() if side == "as high" else means <= track.logits.mean()
        count = float(weights[beyond].sum())
        return (1 + count + math.sqrt(count)) / (self.recordings + 1)

    def usual_peak(self, max_samples: int) -> float:
        """Return the level that 95% of the tracks stay below, even in their most suspect stretch."""
        means, owner = self.windows(STRETCH_SECONDS, max_samples)
        peaks = np.full(len(self.weights), -np.inf)
        np.maximum.at(peaks, owner, means)
        return float(np.quantile(peaks, 1 - ERROR_RATE, weights=self.weights, method="inverted_cdf"))


def _window_size(samples: np.ndarray | int, track_seconds: np.ndarray | float, seconds: float) -> np.ndarray:
    """Count the samples in a stretch of a track, over which they are spread evenly."""
    return np.clip(np.round(samples * seconds / track_seconds), 1, samples).astype(int)


def _by_class(table: pa.Table) -> tuple[_ClassScores, _ClassScores]:
    """Split a table of samples, which is in order of video and track, into its real and its fake tracks."""
    path, label, footage, track, seconds, logits = (
        table[name].to_numpy() for name in ("path", "label", "footage", "track", "track_seconds", "logit")
    )
    new_video = np.ones(len(logits), bool)
    new_video[1:] = (path[1:] != path[:-1]) | (label[1:] != label[:-1]) | (footage[1:] != footage[:-1])
    starts = np.flatnonzero(new_video | (track != np.roll(track, 1)))
    samples, video = np.diff(starts, append=len(logits)), new_video.cumsum()[starts] - 1
    fake, seconds = label[starts] == "fake", seconds[starts]
    shares = seconds / np.bincount(video, seconds)[video]
    # Only one face of a fake video need be forged, so only its most suspect track stands for it.
    suspicion = np.add.reduceat(logits, starts) / samples + np.log(shares)
    order = np.lexsort([-suspicion, video])
    leads = np.isin(np.arange(len(starts)), order[np.unique(video[order], return_index=True)[1]])

    def class_scores(chosen: np.ndarray, weights: np.ndarray) -> _ClassScores:
        # Videos of one recording, such as the fakes of one original, are one piece of evidence between them.
        recording = np.unique(footage[starts][chosen], return_inverse=True)[1]
        weights = weights[chosen] / np.bincount(recording, weights[chosen])[recording]
        return _ClassScores(logits[np.repeat(chosen, samples)], samples[chosen], seconds[chosen], weights)

    return class_scores(~fake, shares), class_scores(fake & leads, np.ones(len(starts)))


class VerdictRule:
    """A run's way from scores to a verdict.

    Args:
        calibration: That of the video level.
        validation: The run's validation samples, if it has kept them.
    """

    def __init__(self, calibration: Calibration, validation: pa.Table | None) -> None:
        self.calibration = calibration
        self._classes = _by_class(validation) if validation else None

    @classmethod
    def of_run(cls, folder: Path, calibration: Calibration) -> "VerdictRule":
        file = folder / VALIDATION_FILE
        return cls(calibration, read_parquet(file) if file.exists() else None)

    @cached_property
    def is_flat(self) -> bool:
        """Say whether the calibration gives all validation tracks nearly one score."""
        if self._classes is None:
            return self.calibration.slope < 2 * MIN_SLOPE
        means = np.concatenate([scores.windows(np.inf)[0] for scores in self._classes])
        return bool(np.ptp(self.calibration.score(means)) < MIN_SCORE_RANGE)

    @cached_property
    def usual_seconds(self) -> float:
        """The median length of a validation track. A longer track needs more samples to show its suspect stretches."""
        if self._classes is None:
            return math.inf
        return float(np.median(np.concatenate([scores.seconds for scores in self._classes])))

    def suspect_samples(self, track: TrackScores) -> np.ndarray:
        """Mark the dense samples that lie in a suspect stretch.

        In a track that is below the threshold as a whole, a stretch must also pass the peaks of real tracks.
        """
        level, logits = self.calibration.threshold, track.dense_logits
        window = np.ones(_window_size(len(logits), track.seconds, STRETCH_SECONDS))
        if track.logit <= level and self._classes and self._classes[0].recordings:
            level = max(level, self._classes[0].usual_peak(len(window)))
        high = np.convolve(logits, window / len(window), "valid") > level
        marked = np.convolve(high, window) > 0
        # A window reaches past the edges of what raised it, so drop the low samples at each end of a stretch.
        for samples in (range(len(marked)), reversed(range(len(marked)))):
            inside = False
            for sample in samples:
                inside = marked[sample] = marked[sample] and (inside or logits[sample] > level)
        return marked

    def decide(
        self, logit: float, tracks: Sequence[TrackScores], unlike_validation: str = "", not_seen: str = ""
    ) -> Verdict:
        """Give the verdict on a video.

        Args:
            logit: The video's pooled logit.
            unlike_validation: A sentence on why validation says nothing about this video, which rules out both calls.
            not_seen: A sentence on a part of the video that could not be scored, which rules out calling it real.
        """
        if self._classes is None:
            return Verdict("unsure", NO_VALIDATION)
        if self.is_flat:
            return Verdict("unsure", "This model gives every video nearly the same score.")
        if unlike_validation:
            return Verdict("unsure", unlike_validation)
        if logit > self.calibration.threshold:
            return self._fake_or_unsure(tracks, self._classes[0])
        verdict = self._real_or_unsure(tracks, self._classes[1])
        return Verdict("unsure", not_seen) if not_seen and verdict.call == "real" else verdict

    def _fake_or_unsure(self, tracks: Sequence[TrackScores], real: _ClassScores) -> Verdict:
        if real.recordings < MIN_VIDEOS:
            return _too_few("above", "real", real.recordings)
        p_values = np.array([real.p_value(track, "as high") for track in tracks])
        seconds, order = np.array([track.seconds for track in tracks]), p_values.argsort()
        # Simes's test, weighted by time in view: the less of a video is suspect, the rarer its scores must be.
        chance = (p_values[order] / (seconds[order].cumsum() / seconds.sum())).min()
        basis = f"going by {real.recordings:,} real validation videos"
        if round(chance, 9) <= ERROR_RATE:
            return Verdict("fake", f"At most {ERROR_RATE:.0%} of real videos score this high, {basis}.")
        if round(p_values.min(), 9) <= ERROR_RATE:
            return Verdict(
                "unsure",
                f"A part of it scores like a fake, but among {len(tracks):,} tracks that can happen by chance. "
                f"This model's {real.recordings:,} real validation videos are too few to rule that out.",
            )
        return Verdict(
            "unsure", f"It is above the threshold, but up to {_percent(chance)} of real videos score as high, {basis}."
        )

    def _real_or_unsure(self, tracks: Sequence[TrackScores], fake: _ClassScores) -> Verdict:
        threshold = self.calibration.threshold
        if any(track.logit > threshold or self.suspect_samples(track).any() for track in tracks):
            return Verdict("unsure", "As a whole it is below the threshold, but a part of it scores like a fake.")
        if fake.recordings < MIN_VIDEOS:
            return _too_few("below", "fake", fake.recordings)
        # Every track must pass, so more tracks cannot make a wrong call more likely.
        chance = max(fake.p_value(track, "as low") for track in tracks)
        basis = f"going by the validation fakes of {fake.recordings:,} videos"
        if round(chance, 9) <= ERROR_RATE:
            return Verdict("real", f"At most {ERROR_RATE:.0%} of fakes score this low, {basis}.")
        return Verdict(
            "unsure", f"It is below the threshold, but up to {_percent(chance)} of fakes score as low, {basis}."
        )


def _too_few(side: str, label: str, count: int) -> Verdict:
    return Verdict(
        "unsure",
        f"It is {side} the threshold, but this model was validated on too few independent {label} videos to rely on "
        f"that ({count}, where a verdict needs {MIN_VIDEOS}).",
    )


def _percent(share: float) -> str:
    return f"{min(100, math.ceil(round(100 * share, 6)))}%"
