"""A detector's learning-rate schedule, built from torch's schedulers."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, override

from lightning import Callback, LightningModule, Trainer
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingLR, LinearLR, MultiplicativeLR, PolynomialLR, ReduceLROnPlateau

from models.errors import ModelError
from models.optimizers import open_arguments

SchedulerName = Literal["constant", "cosine", "linear"]
# Lightning's description of one scheduler: the scheduler, and when to step it.
type SchedulerConfig = dict[str, Any]
NEVER = sys.maxsize


@dataclass(frozen=True)
class Schedule:
    """The schedule settings of `Detector`, which describes them."""

    scheduler: SchedulerName | Callable[..., Any] | None
    interval: Literal["epoch", "step"]
    warmup: float
    plateau: int | None
    lr_factors: Sequence[float]

    def __post_init__(self) -> None:
        if isinstance(self.scheduler, str) and self.scheduler not in get_args(SchedulerName):
            raise ModelError(f"model.scheduler cannot be {self.scheduler}. Choose constant, cosine, linear or a class.")
        if not 0 <= self.warmup < 1:
            raise ModelError(f"model.warmup is a share of the training, from 0 to below 1, not {self.warmup}.")
        if (self.plateau or 0) < 0 or any(factor <= 0 for factor in self.lr_factors):
            raise ModelError("model.plateau and each of model.lr_factors must be above 0.")

    @property
    def depends_on_length(self) -> bool:
        has_stages = self.scheduler is None and len(set(self.lr_factors)) > 1
        return self.warmup > 0 or self.scheduler in ("cosine", "linear") or has_stages or self._takes_length

    def warmup_steps(self, trainer: Trainer) -> int:
        return max(1, round(self.warmup * _total_steps(trainer))) if self.warmup else 0

    def build(self, optimizer: Optimizer, model: LightningModule) -> list[SchedulerConfig]:
        """Build the schedulers. Each of ours multiplies the current rate, so they can be combined."""
        configs = []
        if self.scheduler is None and self.lr_factors:
            configs.append({"scheduler": self._stages(optimizer, model), "interval": "epoch"})
        if self.scheduler is None and self.plateau:
            configs.append(_on_validation(ReduceLROnPlateau(optimizer, patience=self.plateau - 1, threshold=0, eps=0)))
        if self.scheduler in ("cosine", "linear"):
            decay = CosineAnnealingLR if self.scheduler == "cosine" else PolynomialLR
            configs.append({"scheduler": decay(optimizer, self._decay_steps(model.trainer)), "interval": "step"})
        if callable(self.scheduler):
            own = self.build_own(optimizer, lambda: self._decay_steps(model.trainer))
            is_plateau = isinstance(own, ReduceLROnPlateau)
            interval = "step" if self._takes_length else self.interval
            configs.append(_on_validation(own) if is_plateau else {"scheduler": own, "interval": interval})
        if self.warmup:
            steps = self.warmup_steps(model.trainer)
            configs.append({"scheduler": LinearLR(optimizer, 1 / steps, total_iters=steps - 1), "interval": "step"})
        return configs

    def build_own(self, optimizer: Optimizer, count_steps: Callable[[], int]) -> Any:
        """Call a `scheduler` that is a callable. It gets `total_steps` if it takes that, as `OneCycleLR` does."""
        assert callable(self.scheduler)
        length = {"total_steps": count_steps()} if self._takes_length else {}
        try:
            return self.scheduler(optimizer, **length)
        except (TypeError, ValueError) as error:
            raise ModelError(f"model.scheduler cannot be built: {error}.") from error

    def waits_for_warmup(self, scheduler: Any, trainer: Trainer) -> bool:
        """Say whether this is the `scheduler` setting's scheduler, and the warm-up has not ended yet."""
        if not self.warmup or self.scheduler is None or scheduler is trainer.lr_scheduler_configs[-1].scheduler:
            return False
        return trainer.global_step <= self.warmup_steps(trainer)

    def add_missing_state(self, checkpoint: dict[str, Any], lr: float, model: LightningModule) -> None:
        """Let a checkpoint of version 0.1 resume. Its schedule was run by callbacks, so it has no scheduler state."""
        if checkpoint.get("lr_schedulers") != [] or self.scheduler is not None:
            return
        groups = [group for optimizer in checkpoint["optimizer_states"] for group in optimizer["param_groups"]]
        if self.lr_factors and "initial_lr" not in groups[0]:
            epoch = checkpoint["epoch"] + 1
            checkpoint["lr_schedulers"].append({"last_epoch": epoch, "lr_lambdas": []})
            for group in groups:
                group["lr"] = lr * self._factor(epoch, model)
        if self.plateau and (state := checkpoint["callbacks"].pop("CutOnPlateau", None)):
            checkpoint["lr_schedulers"].append({"best": state["lowest"], "num_bad_epochs": state["waited"]})

    @property
    def _takes_length(self) -> bool:
        return callable(self.scheduler) and "total_steps" in open_arguments(self.scheduler)

    def _decay_steps(self, trainer: Trainer) -> int:
        return max(1, _total_steps(trainer) - self.warmup_steps(trainer))

    def _stages(self, optimizer: Optimizer, model: LightningModule) -> MultiplicativeLR:
        for group in optimizer.param_groups:
            group["lr"] = group["lr"] * self.lr_factors[0]
        return MultiplicativeLR(optimizer, lambda epoch: self._factor(epoch, model) / self._factor(epoch - 1, model))

    def _factor(self, epoch: int, model: LightningModule) -> float:
        epochs, stages = model.trainer.max_epochs or 0, len(self.lr_factors)
        return self.lr_factors[min(epoch * stages // epochs, stages - 1) if epochs > 0 else 0]


class StepOnValidation(Callback):
    """Steps a plateau scheduler right after each validation.

    Lightning would step it only after saving the checkpoint, so a resumed training would miss one step.
    """

    @override
    def on_validation_end(self, trainer: Trainer, module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        for config in trainer.lr_scheduler_configs:
            if config.frequency == NEVER:
                module.lr_scheduler_step(config.scheduler, trainer.callback_metrics[str(config.monitor)])


def _on_validation(scheduler: ReduceLROnPlateau) -> SchedulerConfig:
    """Have Lightning save and restore the scheduler, but leave the stepping to `StepOnValidation`."""
    monitor = "val_loss" if scheduler.mode == "min" else "val_video_auc"
    return {"scheduler": scheduler, "monitor": monitor, "frequency": NEVER}


def _total_steps(trainer: Trainer) -> int:
    steps = trainer.estimated_stepping_batches
    if not 0 <= steps < math.inf:
        raise ModelError("this learning-rate schedule needs to know when training ends. Set trainer.max_epochs.")
    return int(steps)
