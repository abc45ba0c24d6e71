"""Collecting the logits of a validation or test pass from all ranks, and logging their metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, override

import numpy as np
import torch
import torch.distributed as distributed
from lightning import Callback, LightningModule, Trainer
from torch import Tensor
from torch.nn import functional as F
from torchmetrics import Metric

from models.custom_metrics import MetricAdapter, adapt_metrics
from models.metrics import METRICS, Calibration, compute_metrics
from models.pooling import Pooling, pool

SAMPLE_ID = ("video", "track", "evaluation", "frame")
LOGGED = ("video_auc", "frame_auc", "frame_f1_real")
LEVELS = ("video", "frame")


def from_all_ranks[T](value: T) -> list[T]:
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    gathered = [value] * distributed.get_world_size()
    distributed.all_gather_object(gathered, value)
    return gathered


@dataclass(frozen=True)
class Scores:
    """Equally long columns, with a row for each scored sample or, after `by_video`, for each scored video.

    Attributes:
        track_length: The frames in the row's track. Where it is not given, all tracks count as equally long.
    """

    video: Tensor
    track: Tensor
    frame: Tensor
    evaluation: Tensor
    label: Tensor
    logit: Tensor
    track_length: Tensor | None = None

    @classmethod
    def empty(cls) -> "Scores":
        none = torch.empty(0, dtype=torch.long)
        return cls(none, none, none, none, none, torch.empty(0), none)

    def where(self, rows: Tensor) -> "Scores":
        return Scores(**{name: column[rows] for name, column in vars(self).items() if column is not None})

    def lengths(self) -> np.ndarray:
        return np.ones(len(self.logit)) if self.track_length is None else self.track_length.double().numpy()

    def by_video(self, pooling: Pooling = "tracks") -> "Scores":
        """Pool the samples of one evaluation. A video's `track` is the one that adds most to its logit."""
        if not len(self.logit):
            return self
        videos, tracks, logits = self.video.numpy(), self.track.numpy(), self.logit.double().numpy()
        order, lengths = videos.argsort(kind="stable"), self.lengths()
        rows, pooled = [], []
        for own in np.split(order, np.flatnonzero(np.diff(videos[order])) + 1):
            logit, track = pool(logits[own], tracks[own], lengths[own], pooling)
            rows.append(own[tracks[own] == track][0])
            pooled.append(logit)
        return replace(self.where(torch.tensor(rows)), logit=torch.tensor(pooled, dtype=torch.float64))


class ScoreCollector(Callback):
    """Keeps the logits of a validation or test pass as `scores` on every rank, and logs their metrics and loss.

    A batch has each sample's `video`, `track`, `frame`, `evaluation` and `label`, and may have its `track_length`.
    The loader is free to split tracks over batches and ranks, or to mix them.

    Validation fits a threshold and a calibration, as evaluation does afterwards. Test data must not be used for
    that, so of the built-in metrics a test pass logs only the AUCs and the loss.

    Args:
        pooling: How the samples of a video become one logit.
        monitor: One more metric to log, such as `val_video_eer`. Any other name is ignored.
        metrics: torchmetrics metrics by name. Validation logs each as `val_video_NAME` and `val_frame_NAME`. A test
            pass logs those that need no calibration, which are the ones on ranks or logits.
    """

    def __init__(
        self,
        pooling: Pooling = "tracks",
        monitor: str = "",
        metrics: Mapping[str, Metric | MetricAdapter] | None = None,
    ) -> None:
        self.pooling, self.monitor = pooling, monitor
        self.metrics = adapt_metrics(metrics or {})
        self.scores = Scores.empty()
        self._columns: dict[str, list[Any]] = {}

    @override
    def on_validation_batch_end(self, *arguments: Any, **_: Any) -> None:
        outputs, batch = arguments[2:4]
        columns = {name: batch[name] for name in (*SAMPLE_ID, "label", "track_length") if name in batch}
        for name, column in (columns | {"logit": outputs}).items():
            # Lists, not tensors: small tensors that outlive each step would pin the freed memory between them.
            self._columns.setdefault(name, []).extend(column.tolist())

    on_test_batch_end = on_validation_batch_end

    @override
    def on_validation_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._gather()
        custom_names = [f"{level}_{name}" for level in LEVELS for name in self.metrics]
        self._log(module, "val", (*LOGGED, *custom_names, self.monitor.removeprefix("val_")))

    @override
    def on_test_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        self._gather()
        names = ["auc", *(name for name, metric in self.metrics.items() if metric.input_type in ("ranks", "logits"))]
        self._log(module, "test", tuple(f"{level}_{name}" for level in LEVELS for name in names))

    def _gather(self) -> None:
        ranks = [columns for columns in from_all_ranks(self._columns) if columns]
        self._columns = {}
        self.scores = merge_ranks(ranks) if ranks else Scores.empty()
        if not self.scores.logit.isfinite().all():
            raise FloatingPointError("the model's scores are not finite: training has diverged. Lower model.lr.")

    def _log(self, module: LightningModule, split: str, names: tuple[str, ...]) -> None:
        if not len(self.scores.logit):
            return
        values = {"loss": F.binary_cross_entropy_with_logits(self.scores.logit, self.scores.label.float()).item()}
        for level, scores in (("video", self.scores.by_video(self.pooling)), ("frame", self.scores)):
            logits, fake = scores.logit.double().numpy(), scores.label.bool().numpy()
            calibration = Calibration.fit(logits, fake) if split == "val" else Calibration()
            selected = {name: metric for name, metric in (METRICS | self.metrics).items() if f"{level}_{name}" in names}
            results = compute_metrics(logits, fake, calibration, selected)
            values |= {f"{level}_{name}": results[name] for name in selected}
        module.log_dict({f"{split}_{name}": value for name, value in values.items() if value is not None})


def merge_ranks(ranks: list[dict[str, list[Any]]]) -> Scores:
    """Join the ranks' columns in order of sample.

    A distributed sampler repeats samples to give all ranks equally many, so only the first rank to score one counts.
    """
    columns = {name: np.concatenate([rank[name] for rank in ranks]) for name in ranks[0]}
    rank_of = np.repeat(np.arange(len(ranks)), [len(rank["logit"]) for rank in ranks])
    order = np.lexsort([columns[name] for name in reversed(SAMPLE_ID)])
    ids = np.stack([columns[name][order] for name in SAMPLE_ID])
    starts = np.r_[True, np.diff(ids).any(axis=0)]
    first_rank = rank_of[order][starts][starts.cumsum() - 1]
    kept = order[rank_of[order] == first_rank]
    tensors = {name: torch.from_numpy(column[kept]) for name, column in columns.items()}
    return Scores(**tensors | {"logit": tensors["logit"].float()})
