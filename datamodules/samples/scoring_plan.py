"""Which tracks and frames of a video are scored, and why any track is not."""

from dataclasses import dataclass

import numpy as np

from datamodules.faces.summary import Summary, Track
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.sampling import Sampling
from datamodules.samples.tracks import at_frame_rate, in_own_frames, rate_ratio

# Frames that are this many times further apart in time than in training are unlike what the model learnt from.
MAX_SPACING_ERROR = 1.5


@dataclass(frozen=True)
class ScoringPlan:
    """Decides from a video's summary alone. It holds only settings, so it can be sent to other processes.

    Attributes:
        frame_rate: That of training, or None to count intervals in frames at any rate.
    """

    sampling: Sampling
    evaluations: tuple[Evaluation, ...]
    frame_rate: float | None

    def __post_init__(self) -> None:
        for evaluation in self.evaluations:
            self.sampling.check(evaluation)

    def tracks(self, summary: Summary) -> list[Track]:
        """List the tracks that are long enough for any of the evaluations, with the main track first."""
        tracks = [self._at_training_rate(summary, track) for track in summary.tracks]
        return sorted(filter(self.evaluations_for, tracks), key=lambda track: -track.length * track.size)

    def evaluations_for(self, track: Track) -> dict[int, Evaluation]:
        """Return the evaluations that a track is long enough for, by their numbers."""
        return {number: one for number, one in enumerate(self.evaluations) if self.sampling.fits(track, one)}

    def frames(self, summary: Summary) -> dict[int, np.ndarray]:
        """Map each scored track's id to the frames whose stored images are needed."""
        frames = {}
        for track in self.tracks(summary):
            parts = [self.sampling.frames_to_score(summary, track, one) for one in self.evaluations_for(track).values()]
            frames[track.id] = np.unique(np.concatenate(parts))
        return frames

    def reason_not_scored(self, summary: Summary, track: Track) -> str | None:
        track = self._at_training_rate(summary, track)
        if self.evaluations_for(track):
            return None
        if track.length == 1:
            return "it is in view for only one frame, and this model compares frames"
        needed = min(self.sampling.frames_needed(track, evaluation) for evaluation in self.evaluations)
        if track.longest_run == 1:
            return f"it is never in view for two frames in a row, and this model needs {needed}"
        return f"it is in view for only {track.longest_run} frames in a row, and this model needs {needed}"

    def frame_rate_problem(self, summary: Summary) -> str | None:
        for track in summary.tracks[:1]:
            track = self._at_training_rate(summary, track)
            for intervals in map(self.sampling.intervals, self.evaluations):
                if in_own_frames(intervals[0], track) / rate_ratio(track) > intervals[-1] * MAX_SPACING_ERROR:
                    return (
                        f"the video has {summary.frame_rate:.3g} frames a second, too few for a model that compares "
                        f"frames at most {intervals[-1]}/{self.frame_rate:.0f} s apart"
                    )
        return None

    def _at_training_rate(self, summary: Summary, track: Track) -> Track:
        return at_frame_rate(track, summary.frame_rate, self.frame_rate) if self.sampling.has_intervals else track
