"""Progress of training and scoring: a bar on a terminal, and a line every minute in a log."""

import math
import time
from collections.abc import Sequence
from typing import Any, override

from lightning import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar, RichProgressBar
from torch import Tensor

from datamodules.progress import Pace, say

BAR_REFRESHES_PER_SECOND = 4
BAR_LOSS_EVERY_SECONDS = 2.0


def with_progress(callbacks: Sequence[Callback], bar: bool, name: str = "") -> dict[str, Any]:
    """Return the Trainer's `callbacks` and `enable_progress_bar`. A progress bar of the user's replaces ours."""
    if not any(isinstance(callback, ProgressBar) for callback in callbacks):
        callbacks = [*callbacks, LossBar() if bar else ProgressLines(name)]
    return {"callbacks": callbacks, "enable_progress_bar": any(isinstance(one, ProgressBar) for one in callbacks)}


class RecentLoss:
    """The mean loss since it was last read. Only reading it waits for the GPU."""

    def __init__(self) -> None:
        self._sum: Tensor | float = 0.0
        self._batches = 0

    def add(self, trainer: Trainer, outputs: Any) -> None:
        if outputs and "loss" in outputs:  # A step may return None to skip its batch.
            # Lightning has divided the loss by the number of batches that it accumulates.
            self._sum = self._sum + outputs["loss"].detach().float() * trainer.accumulate_grad_batches
            self._batches += 1

    def read(self) -> float:
        mean = float(self._sum) / self._batches if self._batches else math.nan
        self._sum, self._batches = 0.0, 0
        return mean


class LossBar(RichProgressBar):
    """Lightning's bar on standard error, with the recent loss."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=BAR_REFRESHES_PER_SECOND, console_kwargs={"stderr": True})
        self._loss, self._read_at = RecentLoss(), -math.inf
        self._shown: dict[str, float] = {}

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if self.is_enabled:
            self._loss.add(trainer, outputs)
            if time.monotonic() - self._read_at >= BAR_LOSS_EVERY_SECONDS:
                self._shown, self._read_at = {"loss": self._loss.read()}, time.monotonic()
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)

    def get_metrics(self, trainer: Trainer, pl_module: LightningModule) -> dict[str, Any]:
        metrics = super().get_metrics(trainer, pl_module)
        metrics.pop("v_num", None)
        return self._shown | metrics


class ProgressLines(Callback):
    """Prints the loss, the speed and the time left. Each line starts with `name`, as parallel trials share one log."""

    def __init__(self, name: str = "") -> None:
        self._prefix = f"  {name}: " if name else "  "

    @override
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._total = trainer.estimated_stepping_batches * trainer.accumulate_grad_batches
        self._done = trainer.global_step * trainer.accumulate_grad_batches  # not 0 after a resume
        self._training, self._loss = Pace(self._total, self._done), RecentLoss()

    @override
    def on_train_batch_end(
        self, trainer: Trainer, module: LightningModule, outputs: Any, batch: Any, number: int
    ) -> None:
        if not trainer.is_global_zero:
            return
        self._done += 1
        self._loss.add(trainer, outputs)
        if self._training.is_due():
            speed = self._training.per_second(self._done) * len(batch["label"]) * trainer.world_size
            left = f", up to {self._training.time_left(self._done)} left" if 0 < self._total < math.inf else ""
            place = f"epoch {trainer.current_epoch}, batch {number + 1:,} of {trainer.num_training_batches:,}"
            say(f"{self._prefix}{place}, loss {self._loss.read():.4f}, {speed:,.1f} samples/s{left}")

    @override
    def on_validation_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._start_scoring("validation", trainer.num_val_batches)

    @override
    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        self._start_scoring("scoring", trainer.num_test_batches)

    def _start_scoring(self, stage: str, batches: Sequence[float]) -> None:
        self._stage, self._scored, self._to_score = stage, 0, sum(batches)
        self._scoring = Pace(self._to_score)

    @override
    def on_test_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self._scored += 1
        if trainer.is_global_zero and self._scoring.is_due():
            left = self._scoring.time_left(self._scored)
            say(f"{self._prefix}{self._stage}, batch {self._scored:,} of {self._to_score:,}, about {left} left")

    on_validation_batch_end = on_test_batch_end
