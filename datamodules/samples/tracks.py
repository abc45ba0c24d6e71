"""Choosing frames from a track, and views of a track: at another frame rate, or cut to match a second track."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from datamodules.faces.summary import Runs, Summary, Track

# Frame rates within this factor count as the same. The usual datasets mix 24, 25 and 30 frames a second.
SAME_RATE = 4 / 3


@dataclass(frozen=True, slots=True)
class TrackView(Track):
    """A stored track, read in another way than usual. Cached rows are kept apart from the track's own.

    Attributes:
        rate_ratio: Its video's frame rate divided by that of training. Intervals are multiplied by this.
        video_frames: How many of the video's frames a spread sequence covers, or 0 for all.
    """

    rate_ratio: float = 1.0
    video_frames: int = 0


def view_of(track: Track, **changes: Any) -> TrackView:
    return TrackView(**{field.name: getattr(track, field.name) for field in fields(track)} | changes)


def at_frame_rate(track: Track, own_rate: float | None, training_rate: float | None) -> Track:
    """Return a track on which intervals last as long as they did in training."""
    if not own_rate or not training_rate or 1 / SAME_RATE <= own_rate / training_rate <= SAME_RATE:
        return track
    return view_of(track, rate_ratio=round(own_rate / training_rate, 2) or 0.01)


def rate_ratio(track: Track) -> float:
    return track.rate_ratio if isinstance(track, TrackView) else 1.0


def in_own_frames(interval: int, track: Track) -> int:
    """Convert an interval from frames of training to the nearest number of this track's frames."""
    return max(1, round(interval * rate_ratio(track))) if interval else 0


def main_track(summary: Summary) -> Track:
    return summary.major_tracks()[0]


def matched_track(own: Summary, other: Summary) -> Track:
    """Cut a video's main track down to the frames that it shares with another's. It may have none left.

    If both videos are cut in this way, the same random numbers choose the same frames from each.
    """
    track, partner = main_track(own), main_track(other)
    if (track.runs, track.sure_runs, own.frames) == (partner.runs, partner.sure_runs, other.frames):
        return track
    if track.longest_run == partner.longest_run == 1:
        runs = _nearest_frames(frames_in(track.runs), frames_in(partner.runs))
        return view_of(track, runs=runs, sure_runs=runs)
    return view_of(
        track,
        runs=_overlap(track.runs, partner.runs),
        sure_runs=_overlap(track.sure_runs, partner.sure_runs),
        video_frames=min(own.frames, other.frames),
    )


def _overlap(first: Runs, second: Runs) -> Runs:
    frames = np.intersect1d(frames_in(first), frames_in(second), assume_unique=True)
    runs = np.split(frames, np.flatnonzero(np.diff(frames) > 1) + 1)
    return tuple((int(run[0]), int(run[-1]) + 1) for run in runs if len(run))


def _nearest_frames(own: np.ndarray, other: np.ndarray) -> Runs:
    """Keep the frames that are each other's nearest. Videos of two lengths share hardly any scattered frames."""
    nearest_other, nearest_own = _nearest(own, other), _nearest(other, own)
    return tuple((frame, frame + 1) for frame in own[nearest_own[nearest_other] == np.arange(len(own))].tolist())


def _nearest(frames: np.ndarray, among: np.ndarray) -> np.ndarray:
    return np.searchsorted((among[1:] + among[:-1]) / 2, frames)


def frames_in(runs: Runs, followed_by: int = 0, step: int = 1) -> np.ndarray:
    """List the frames of some runs that have `followed_by` more frames after them in their own run."""
    return np.concatenate([np.empty(0, int), *(np.arange(start, stop - followed_by, step) for start, stop in runs)])


def evenly_spaced(candidates: np.ndarray, count: int) -> np.ndarray:
    """Divide the candidates into `count` equal parts and take the middle of each. If there are fewer, take all."""
    count = min(count, len(candidates))
    return candidates[(2 * np.arange(count) + 1) * len(candidates) // (2 * count)]
