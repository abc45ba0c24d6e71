"""What `predict` says about one file: its verdict, its face tracks, its suspect stretches and what was not scored."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from datamodules.faces.collection import framing_notes
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.video.files import is_image
from experiments.evaluation.predictions import frame_rate
from experiments.evaluation.verdict import FLAT, STRETCH_SECONDS, TrackScores, VerdictRule

if TYPE_CHECKING:
    from datamodules.samples.base import FaceDataModule
    from models.scores import Scores

# Faces that were not scored rule out `real` once they add up to this. Less is mostly the detector's flicker.
MAX_UNSCORED_SECONDS = 0.5
LARGEST_ONLY = "This run scores only the largest face in each frame. Set faces.select=all to score the others too."

type Result = dict[str, Any]


@dataclass(frozen=True)
class Findings:
    """Builds one file's result.

    Attributes:
        row: The file's row of predictions.
        samples: Its scored samples.
        dense_samples: Those of a second pass over each long track.
    """

    clip: Clip
    row: dict[str, Any]
    samples: "Scores"
    dense_samples: dict[int, "Scores"]
    datamodule: "FaceDataModule"
    rule: VerdictRule

    def result(self) -> Result:
        calibration = self.rule.calibration
        call, reason = self._verdict()
        tracks = sorted(self.clip.summary.tracks, key=lambda track: track.id)
        scored = [track for track in tracks if track.id in self._scores]
        stretches = [stretch for track in scored for stretch in self._stretches(track)]
        return {name: self.row[name] for name in ("path", "status", "score", "logit")} | {
            "reason": self._status_reason(),
            "verdict": call,
            "verdict_reason": reason,
            "threshold": float(calibration.score(calibration.threshold)),
            "whole_frames": bool(self.datamodule.faces.whole),
            "tracks": [self._place(track) | self._scored(track) for track in scored],
            "not_scored": [self._place(track) | {"reason": self._why_not(track)} for track in self._unscored],
            "suspect": sorted(stretches, key=lambda stretch: stretch["start"]),
            "coverage": self._coverage(scored),
            "warnings": self._warnings(),
        }

    @cached_property
    def _samples(self) -> dict[int, "Scores"]:
        return {
            track: self.samples.where(self.samples.track == track) for track in self.samples.track.unique().tolist()
        }

    @cached_property
    def _scores(self) -> dict[int, TrackScores]:
        pooling, rate = self.datamodule.evaluation.pooling, frame_rate(self.clip)
        return {
            track: TrackScores(
                logits=own.logit.double().numpy(),
                logit=own.by_video(pooling).logit.item(),
                seconds=own.lengths()[0] / rate,
                dense_logits=self.dense_samples.get(track, own).logit.double().numpy(),
            )
            for track, own in self._samples.items()
        }

    @cached_property
    def _unscored(self) -> list[Track]:
        return [track for track in self.clip.summary.tracks if track.id not in self._scores]

    @cached_property
    def _stored(self) -> dict[int, pa.Table]:
        """Each track's rows of the face store, in order of frame."""
        table = self.clip.faces().table.select(["track", "frame", "time", "box"]).sort_by("track")
        ids, starts, counts = np.unique(table["track"].to_numpy(), return_index=True, return_counts=True)
        return {int(track): table.slice(start, count) for track, start, count in zip(ids, starts, counts, strict=True)}

    def _verdict(self) -> tuple[str | None, str]:
        if self.row["logit"] is None:
            return None, f"It could not be scored: {self._status_reason()}."
        problem = self.datamodule.frame_rate_problem(self.clip)
        unlike = f"The score cannot be relied on: {problem}." if problem else ""
        not_seen = ""
        if self.row["status"] == "truncated":
            not_seen = "What could be read looks real, but the rest of the file is damaged."
        elif sum(track.length for track in self._unscored) >= MAX_UNSCORED_SECONDS * frame_rate(self.clip):
            not_seen = "The faces that were scored look real, but others could not be scored."
        elif self._unsearched_gap_seconds() >= STRETCH_SECONDS:
            key = "faces.frames" if self.datamodule.faces.frames else "faces.windows"
            not_seen = f"What was scored looks real, but this run skips parts of a video. Set {key}=0 to score it all."
        verdict = self.rule.decide(self.row["logit"], list(self._scores.values()), unlike, not_seen)
        return verdict.call, verdict.reason

    def _unsearched_gap_seconds(self) -> float:
        """Give the mean gap between the parts of the video that faces were looked for in."""
        faces, summary = self.datamodule.faces, self.clip.summary
        parts = faces.frames or faces.windows
        return (summary.frames - summary.frames_searched) / parts / frame_rate(self.clip) if parts else 0.0

    def _status_reason(self) -> str:
        if self.row["status"] == "too_short" and self._unscored:
            return self._why_not(max(self._unscored, key=lambda track: track.length))
        return "" if self.row["status"] == "ok" else self.clip.summary.reason

    def _why_not(self, track: Track) -> str:
        if is_image(self.row["path"]):
            return "this model compares frames, and an image has only one"
        return self.datamodule.reason_not_scored(self.clip, track) or "the model's loader left it out"

    def _warnings(self) -> list[str]:
        warnings = {
            f"The file is damaged: {self.clip.summary.reason}.": self.row["status"] == "truncated",
            LARGEST_ONLY: self.datamodule.faces.select == "largest",
            FLAT: self.rule.is_flat,
        }
        return [warning for warning, applies in warnings.items() if applies] + framing_notes([self.clip])

    def _place(self, track: Track) -> Result:
        """Say when a track is in view, and where it is halfway through."""
        rows = self._stored[track.id]
        box = [round(edge, 1) for edge in rows["box"][len(rows) // 2].as_py()]
        return {"track": track.id, "start": rows["time"][0].as_py(), "end": rows["time"][-1].as_py(), "box": box}

    def _times(self, track: Track, samples: "Scores") -> np.ndarray:
        rows = self._stored[track.id]
        return np.interp(samples.frame.numpy(), rows["frame"].to_numpy(), rows["time"].to_numpy())

    def _scored(self, track: Track) -> Result:
        scores, calibration = self._scores[track.id], self.rule.calibration
        samples = self._samples[track.id]
        columns = samples.frame, self._times(track, samples), calibration.score(scores.logits)
        points = zip(*(column.tolist() for column in columns), strict=True)
        timeline = [{"frame": frame, "time": time, "score": score} for frame, time, score in points]
        return {"score": float(calibration.score(scores.logit)), "timeline": timeline}

    def _stretches(self, track: Track) -> list[Result]:
        """List a track's suspect stretches. Each sample stands for the time that is nearer to it than to the others."""
        scores, place = self._scores[track.id], self._place(track)
        times = self._times(track, (self._samples | self.dense_samples)[track.id])
        edges = [place["start"], *((times[:-1] + times[1:]) / 2).tolist(), place["end"]]
        changes = np.flatnonzero(np.diff(self.rule.suspect_samples(scores), prepend=False, append=False))
        return [
            {"track": track.id, "start": edges[first], "end": edges[stop]}
            | {"score": float(self.rule.calibration.score(scores.dense_logits[first:stop].mean()))}
            for first, stop in changes.reshape(-1, 2).tolist()
        ]

    def _coverage(self, scored: list[Track]) -> Result:
        summary, rate = self.clip.summary, frame_rate(self.clip)
        frames = {frame for track in scored for run in track.runs for frame in range(*run)}
        return {
            "seconds": summary.frames / rate,
            "scored_seconds": len(frames) / rate,
            "samples": sum(len(scores.dense_logits) for scores in self._scores.values()),
        }
