"""The settings of scoring, which can vary without training again."""

from dataclasses import dataclass, replace
from typing import Literal

from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.video.levels import LEVELS

MAX_INTERVAL = 30
MAX_TARGETS = 1024

Interval = int | tuple[int, int]


def interval_range(interval: Interval, key: str) -> range:
    """Return the distances in frames that an interval setting allows: one number, or a range with both its ends."""
    low, high = (interval, interval) if isinstance(interval, int) else interval
    if not (1 <= low <= high <= MAX_INTERVAL or low == high == 0):
        raise DataError(
            f"{key} must be a number from 0 to {MAX_INTERVAL}, or a range within 1 to {MAX_INTERVAL} such as [5,15], "
            f"not {interval}."
        )
    return range(low, high + 1)


@dataclass(frozen=True)
class Evaluation:
    """Which samples of a track are scored.

    Attributes:
        targets: How many samples to score, evenly spaced over the track.
        interval: For frame pairs, the reference interval. By default that of training.
        reach: For frame pairs, start pairs only at frames that also have a frame this far away. Evaluations with the
            same reach then start them at the same frames, whatever their intervals.
        both_ways: For frame pairs, take half as many and make each of their frames the target in turn, as training
            does. A sample then costs one backbone pass and not two.
        degradation, level: What is done to test videos before faces are looked for, and how strongly, from 1 to 5.
        pooling: How the scores of a video's samples become one score: track by track, or as their mean probability.
        embeddings: Also save each video's embedding.
    """

    targets: int = 32
    interval: Interval | None = None
    reach: int = 0
    degradation: str = "none"
    level: int = 0
    pooling: Literal["tracks", "mean_probability"] = "tracks"
    embeddings: bool = False
    both_ways: bool = True

    def __post_init__(self) -> None:
        if not 1 <= self.targets <= MAX_TARGETS:
            raise DataError(f"evaluation.targets must be from 1 to {MAX_TARGETS}, not {self.targets}.")
        if self.pooling not in ("tracks", "mean_probability"):
            raise DataError(f"evaluation.pooling must be tracks or mean_probability, not {self.pooling}.")
        interval_range(self.reach, "evaluation.reach")
        if self.interval is not None:
            interval_range(self.interval, "evaluation.interval")
        if (self.degradation, self.level) != ("none", 0) and not (self.degradation in LEVELS and 1 <= self.level <= 5):
            raise DataError(
                f"evaluation.degradation={self.degradation} with evaluation.level={self.level} is not valid. Choose a "
                f"level from 1 to 5 and one of: {', '.join(LEVELS)}."
            )

    def faces(self, settings: FaceSettings) -> FaceSettings:
        """Return the settings that test videos are prepared with."""
        return replace(settings, degradation=(self.degradation, self.level)) if self.level else settings

    def undegraded(self) -> "Evaluation":
        return replace(self, degradation="none", level=0)
