"""Choosing the checkpoint on validation, stopping early, pruning, resuming, and keeping the history."""

import math
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

from lightning import LightningModule, Trainer, seed_everything
from lightning.pytorch.callbacks import Checkpoint

from datamodules.cache import fingerprint
from datamodules.errors import DataError
from datamodules.progress import say
from experiments.errors import ConfigError

type Epoch = dict[str, float]

# Words in a metric's name that say which way is better.
MODES = {
    "min": {"loss", "eer", "error", "brier"},
    "max": {"auc", "ap", "f1", "accuracy", "precision", "recall", "tpr"},
}

# Each callback here is a `Checkpoint`, because Lightning calls those last, when the epoch's values are all logged.


def monitor_mode(monitor: str) -> str:
    words = set(re.split(r"[\W_]", monitor.lower()))
    modes = [mode for mode, known in MODES.items() if words & known]
    if len(modes) != 1:
        raise ConfigError(f"is a lower or a higher {monitor} better? Set monitor_mode=min or monitor_mode=max.")
    return modes[0]


class KeepBest(Checkpoint):
    """Saves the weights with the best monitored value, and stops when that has not improved for a while.

    Ties go to the lower validation loss: with few videos the AUC reaches 1 long before the model is good. The weights
    are copied during validation, because a callback such as EMA swaps other weights in for just that time.

    Args:
        on_save: Called on every rank after `file` is written, before the next validation.
    """

    def __init__(
        self,
        file: Path,
        monitor: str,
        mode: str,
        patience: int,
        on_save: Callable[[Trainer, LightningModule], None] | None = None,
    ) -> None:
        self._on_save = on_save
        self._file, self._monitor, self._sign, self._patience = file, monitor, 1 if mode == "max" else -1, patience
        self.best: tuple[float, float] | None = None
        self.epoch: int | None = None
        self._waited = 0
        self._validated: dict[str, Any] | None = None

    @override
    def on_validation_batch_start(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        if self._validated is None and not trainer.sanity_checking:
            self._validated = pl_module.state_dict() if trainer.is_global_zero else {}
            for name, value in self._validated.items():
                self._validated[name] = value.to("cpu", copy=True) if hasattr(value, "to") else value

    @override
    def on_train_batch_start(self, trainer: Trainer, module: LightningModule, *_: Any) -> None:
        self.on_train_epoch_end(trainer, module)  # Validation may also run within an epoch.

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        weights, self._validated = self._validated, None
        if weights is None:
            return
        found = self._monitored(trainer)
        self._waited = 0 if self.best is None or found[0] > self.best[0] else self._waited + 1
        if self.best is None or found > self.best:
            self.best, self.epoch = found, trainer.current_epoch
            with module.register_state_dict_post_hook(lambda _, state, *__: state.update(weights)):
                trainer.save_checkpoint(self._file, weights_only=True)
            if self._on_save:
                self._on_save(trainer, module)
        trainer.should_stop |= self._waited >= self._patience

    def _monitored(self, trainer: Trainer) -> tuple[float, float]:
        logged = trainer.callback_metrics
        if "val_video_auc" not in logged:
            raise DataError("validation scored only one class, so no checkpoint can be chosen. It needs more videos.")
        if self._monitor not in logged:
            raise ConfigError(f"monitor={self._monitor} is not logged. Choose from: {', '.join(sorted(logged))}.")
        value = self._sign * logged[self._monitor].item()
        # The user's own value may differ between ranks, which must all decide alike.
        return trainer.strategy.broadcast((-math.inf if math.isnan(value) else value, -logged["val_loss"].item()))

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best, "epoch": self.epoch, "_waited": self._waited}

    @override
    def load_state_dict(self, state: dict[str, Any]) -> None:
        vars(self).update(state)


class Prune(Checkpoint):
    """Stops a training if the pruner says so. Every rank has the same history of AUCs, so all decide alike."""

    def __init__(self, history: "History", should_prune: Callable[[dict[int, float]], bool] | None) -> None:
        self._history, self._should_prune = history, should_prune
        self.pruned = False

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if self._should_prune is None or trainer.should_stop or trainer.current_epoch + 1 == trainer.max_epochs:
            return
        curve = {int(one["epoch"]): one["val_video_auc"] for one in self._history.epochs if "val_video_auc" in one}
        if curve and self._should_prune(curve):
            self.pruned = trainer.should_stop = True


class KeepLast(Checkpoint):
    """Saves all that resuming needs after each epoch. After the final one, only if the run can be made longer."""

    def __init__(self, file: Path, can_continue: bool) -> None:
        self._file, self._can_continue = file, can_continue

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        if not trainer.should_stop and (self._can_continue or trainer.current_epoch + 1 != trainer.max_epochs):
            trainer.save_checkpoint(self._file, weights_only=False)


class History(Checkpoint):
    """Seeds each epoch, so that resuming changes nothing, and records its metrics and its time."""

    def __init__(self, seed: int, log: Callable[[Epoch], None]) -> None:
        self._seed, self._log = seed, log
        self.epochs: list[Epoch] = []

    @override
    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        for epoch in self.epochs if trainer.is_global_zero else ():
            self._log(epoch)

    @override
    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        seed_everything(int(fingerprint(self._seed, trainer.current_epoch, trainer.global_rank)[:8], 16), verbose=False)
        self._started = time.perf_counter()

    @override
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        metrics = {name: round(value.item(), 6) for name, value in sorted(trainer.callback_metrics.items())}
        seconds = round(time.perf_counter() - self._started, 2)
        self.epochs.append({"epoch": trainer.current_epoch, **metrics, "seconds": seconds})
        if trainer.is_global_zero:
            say("  " + ", ".join(f"{name} {value:.4g}" for name, value in self.epochs[-1].items()))
            self._log(self.epochs[-1])

    @override
    def state_dict(self) -> dict[str, Any]:
        return {"epochs": self.epochs}

    @override
    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.epochs = state["epochs"]
