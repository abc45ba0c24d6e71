"""Choosing the clips and tracks that a DataModule trains on, validates on and scores."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from datamodules.corpora.index import labels_needed
from datamodules.errors import DataError
from datamodules.faces.collection import Collection, trouble_notes
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.samples.datasets import paired_track
from datamodules.samples.edited import ClipTransform
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.sampler import originals_of
from datamodules.samples.sampling import Sampling
from datamodules.samples.scoring_plan import ScoringPlan
from datamodules.samples.tracks import main_track


class ClipSelection:
    """The part of `FaceDataModule` that chooses clips and tracks. That class sets the attributes."""

    sampling: Sampling
    evaluation: Evaluation
    clip_transform: ClipTransform
    source_paired: bool
    self_blend: float
    frame_rate: float | None
    _training_clips: list[Clip] | None = None

    @property
    def collection(self) -> Collection:
        raise NotImplementedError

    def reason_to_leave_out(self, clip: Clip) -> str | None:
        """Say why a clip cannot be trained on, or return None if it can."""
        if not clip.summary.tracks:
            return clip.summary.status
        if clip.video.label == "fake" and clip.summary.shows_several_people():
            return "several_people"  # We cannot tell which of them is forged.
        return None if self.sampling.fits(main_track(clip.summary)) else "too_short"

    def training_clips(self) -> list[Clip]:
        if self._training_clips is None:
            self._training_clips = self._choose_training_clips()
        return self._training_clips

    def _choose_training_clips(self) -> list[Clip]:
        offered = [clip for clip in self.collection.clips["train"] if self.self_blend < 1 or clip.video.label == "real"]
        clips = [clip for clip in offered if self.reason_to_leave_out(clip) is None]
        for label in labels_needed(self.self_blend):
            if not any(clip.video.label == label for clip in clips):
                reasons = {self.reason_to_leave_out(clip) for clip in offered if clip.video.label == label}
                why = ", ".join(sorted(map(str, reasons))) or "all are in a held-out split, or copies of videos there"
                raise DataError(" ".join([f"no {label} video is left to train on ({why}).", *trouble_notes(offered)]))
        return clips

    def validation_clips(self) -> list[Clip]:
        """Return the validation clips. If they have no fake, a fixed self-blend of each real one is added."""
        clips = self.collection.clips["val"]
        if not self.self_blend or any(clip.video.label == "fake" for clip in clips):
            return clips
        blending = replace(self.clip_transform, degrade=False)
        return clips + [blending.apply(clip, (int(clip.digest[:8] or "0", 16),), blended=True) for clip in clips]

    def training_frame_rate(self) -> float | None:
        """Return `frame_rate` if it is set, or else the training videos' median frame rate, if they have one."""
        rates = [rate for clip in self.training_clips() if (rate := clip.summary.frame_rate)]
        return self.frame_rate or (statistics.median_low(rates) if rates else None)

    def scoring_plan(self, *evaluations: Evaluation) -> ScoringPlan:
        """Say which tracks and frames some evaluations score. The default is `self.evaluation`."""
        return ScoringPlan(self.sampling, evaluations or (self.evaluation,), self.frame_rate)

    def tracks_to_score(self, clip: Clip, *evaluations: Evaluation) -> list[Track]:
        """List every track of a clip that is long enough to score, with the main track first."""
        return self.scoring_plan(*evaluations).tracks(clip.summary)

    def reason_not_scored(self, clip: Clip, track: Track, *evaluations: Evaluation) -> str | None:
        """Say why one of a clip's tracks is not scored, or return None if it is."""
        return self.scoring_plan(*evaluations).reason_not_scored(clip.summary, track)

    def frame_rate_problem(self, clip: Clip, *evaluations: Evaluation) -> str | None:
        """Say so if a clip's frames are too far apart to be spaced as in training. It is scored all the same."""
        return self.scoring_plan(*evaluations).frame_rate_problem(clip.summary)

    def scored_frames(self, evaluations: Sequence[Evaluation]) -> Callable[[Summary], dict[int, np.ndarray]]:
        """Return a picklable function that lists, for each track of a video, the frames that scoring reads."""
        return self.scoring_plan(*evaluations).frames

    def _paired_tracks(self) -> list[list[tuple[Clip, Track]]]:
        """List the two matched tracks of each training fake that has enough frames in common with its original."""
        clips, pairs = self.training_clips(), []
        for fake, real in originals_of(clips).items():
            both = [
                (clips[a], paired_track(clips[a], clips[b], self.sampling)) for a, b in ((real, fake), (fake, real))
            ]
            if matched := [(clip, track) for clip, track in both if track]:
                pairs.append(matched)
        return pairs

    def tracks_to_fit(self) -> list[tuple[Clip, Track]]:
        """List every track that training or validation reads."""
        tracks = [(clip, main_track(clip.summary)) for clip in self.training_clips()]
        if self.source_paired:
            tracks += [item for pair in self._paired_tracks() for item in pair]
        tracks += [(clip, track) for clip in self.collection.clips["val"] for track in self.tracks_to_score(clip)]
        return list(dict.fromkeys(tracks))

    def remarks(self) -> list[str]:
        """Say what a reader of the results should know about the training samples."""
        remarks = []
        fakes = sum(clip.video.label == "fake" for clip in self.training_clips())
        if self.source_paired and (alone := fakes - len(self._paired_tracks())):
            remarks.append(f"{alone:,} of {fakes:,} training fakes have no original to be paired with.")
        if not fakes:
            remarks.append("The model trains on real videos and their self-blends alone.")
        if self.validation_clips() is not self.collection.clips["val"]:
            remarks.append("Validation has no fakes, so self-blends choose the checkpoint and the calibration.")
        return remarks
