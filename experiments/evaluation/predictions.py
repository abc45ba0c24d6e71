"""The predictions and metrics of one evaluation on one set of videos."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from datamodules.corpora.index import LABELS
from datamodules.faces.prepare import Clip
from experiments.evaluation.uncertainty import VideoScores, interval
from models.metrics import METRICS, Calibration, Metric, compute_metrics
from models.pooling import Pooling

if TYPE_CHECKING:
    from models.scores import Scores

USUAL_FRAME_RATE = 30.0

type Calibrations = dict[str, Calibration]  # by level: video and frame


@dataclass(frozen=True)
class Predictions:
    """The scores of some clips.

    Attributes:
        frames: A row for each scored sample, whose `video` is a position in `clips`.
        embeddings: The mean embedding of each video's tracks, by (video, track), if they were collected.
        custom_metrics: The metrics to compute in addition to the registered ones.
    """

    clips: Sequence[Clip]
    frames: "Scores"
    pooling: Pooling = "tracks"
    embeddings: Mapping[tuple[int, int], np.ndarray] = field(default_factory=dict)
    custom_metrics: Mapping[str, Metric] = field(default_factory=dict)

    @cached_property
    def videos(self) -> "Scores":
        return self.frames.by_video(self.pooling)

    @cached_property
    def levels(self) -> dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For the video and the frame level: each row's logit, whether it is fake, and its position in `clips`."""
        return {
            level: (scores.logit.double().numpy(), scores.label.bool().numpy(), scores.video.numpy())
            for level, scores in (("video", self.videos), ("frame", self.frames))
        }

    def calibrate(self) -> Calibrations:
        return {level: Calibration.fit(logits, fake) for level, (logits, fake, _) in self.levels.items()}

    def metrics(self, calibrations: Calibrations, method: str | None = None) -> dict[str, Any]:
        """Compute the metrics of both levels, on all videos or on one method's fakes and all real videos."""
        chosen = np.array([method is None or clip.video.method in ("", method) for clip in self.clips])
        metrics = {**METRICS, **self.custom_metrics}
        results: dict[str, Any] = {}
        for level, (logits, fake, video) in self.levels.items():
            values = compute_metrics(logits[chosen[video]], fake[chosen[video]], calibrations[level], metrics)
            results |= {f"{level}_{name}": value for name, value in values.items()}
        return results

    def predictions(self, calibrations: Calibrations) -> list[dict[str, Any]]:
        """Give the rows of predictions.csv: one for each clip, scored or not."""
        values, _, videos = self.levels["video"]
        logits = dict(zip(videos.tolist(), values.tolist(), strict=True))
        scores = dict(zip(videos.tolist(), calibrations["video"].score(values).tolist(), strict=True))
        return [
            {"path": clip.video.path, "label": clip.video.label, "score": scores.get(n), "logit": logits.get(n)}
            | {"status": _status(clip, n in logits), "method": clip.video.method, "group": clip.video.group}
            for n, clip in enumerate(self.clips)
        ]

    def record(self, calibrations: Calibrations) -> dict[str, Any]:
        """Give this test set's part of metrics.json."""
        rows = self.predictions(calibrations)
        scored = VideoScores.of([rows])
        methods = sorted({clip.video.method for clip in self.clips} - {""})
        coverage = {
            label: {
                "videos": sum(row["label"] == label for row in rows),
                "scored": sum(row["label"] == label and row["logit"] is not None for row in rows),
            }
            for label in LABELS
        }
        return self.metrics(calibrations) | {
            "video_auc_interval": interval(scored),
            "groups": len(set(scored.groups)),
            "by_method": {method: self.metrics(calibrations, method) for method in methods},
            "coverage": coverage,
        }

    def frame_table(self, calibrations: Calibrations) -> pa.Table:
        """Give a row for each scored sample."""
        logits, _, videos = self.levels["frame"]
        frame_rates = np.array([frame_rate(clip) for clip in self.clips])
        columns = {
            "footage": _text(map(_footage, self.clips)).take(videos),
            "track": self.frames.track.numpy(),
            "track_seconds": self.frames.lengths() / frame_rates[videos],
            "frame": self.frames.frame.numpy(),
            "logit": logits,
            "score": calibrations["frame"].score(logits),
        }
        return pa.table(self._video_columns(videos) | columns)

    def embedding_table(self) -> pa.Table:
        """Give a row for each scored video, with the mean embedding of the track that adds most to its score."""
        logits, _, videos = self.levels["video"]
        keys = zip(videos.tolist(), self.videos.track.tolist(), strict=True)
        embeddings = pa.array([self.embeddings[key] for key in keys], pa.list_(pa.float32()))
        return pa.table(self._video_columns(videos) | {"logit": logits, "embedding": embeddings})

    def _video_columns(self, videos: np.ndarray) -> dict[str, pa.Array]:
        names = ("path", "label", "method")
        return {name: _text(getattr(clip.video, name) for clip in self.clips).take(videos) for name in names}


def plain(calibrations: Calibrations) -> dict[str, dict[str, float]]:
    return {level: asdict(calibration) for level, calibration in calibrations.items()}


def frame_rate(clip: Clip) -> float:
    """Give a clip's frames a second. Images and folders of frames have none, and take the usual one."""
    return clip.summary.frame_rate or USUAL_FRAME_RATE


def _footage(clip: Clip) -> str:
    """Name the recording that a video shows. The fakes of one original share it."""
    first = next((source for source in clip.video.sources if source != clip.video.path), clip.video.path)
    return f"{clip.index.namespace}:{first}"


def _text(values: Iterable[str]) -> pa.Array:
    """Arrow takes only valid UTF-8, which a file's name need not be."""
    return pa.array([value.encode(errors="backslashreplace").decode() for value in values], pa.string())


def _status(clip: Clip, scored: bool) -> str:
    """Whether a video is too short depends on the model, so the store's status does not settle it."""
    if clip.summary.status in ("ok", "too_short"):
        return "ok" if scored else "too_short"
    return clip.summary.status
