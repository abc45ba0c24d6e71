"""The contract of every detector: a batch of named tensors in, a float32 logit of fake for each sample out."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, get_args

import torch
from lightning import Callback
from torch import Tensor, nn
from torch.nn import functional as F

from models.checkpoints import Reloadable
from models.errors import ModelError
from models.explain import Explanation, grad_cam
from models.losses import LossName, apply_loss, build_loss
from models.optimizers import Group, OptimizerName, build_optimizer, named_optimizer, open_arguments, split_by_rate
from models.recurrent import keep_rnns_in_float32
from models.schedules import Schedule, SchedulerName, StepOnValidation
from models.scores import ScoreCollector
from models.step.executor import CompileMode, StepExecutor
from models.train_mode import TrainMode

type Batch = dict[str, Tensor]
# The input pixels in one chunk when scoring. On a CPU, small chunks are faster because they fit in its cache.
CHUNK_PIXELS = {"cpu": 4 * 224 * 224}
DEVICE_CHUNK_PIXELS = 128 * 224 * 224
RANDOM_WEIGHTS = "The network starts from random weights."


class Logit(nn.Module):
    """The last layer, in float32 whatever the precision: bfloat16 would tie most confident scores.

    With two classes it returns their difference. Binary cross-entropy on that equals the softmax's cross-entropy.
    """

    def __init__(self, inputs: int, classes: Literal[1, 2]) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, classes)

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            outputs = F.linear(features.float(), self.linear.weight.float(), self.linear.bias.float())
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs[:, 1] - outputs[:, 0]


def in_chunks(training: bool, pixels: int, function: Callable[..., list[Tensor]], *inputs: Tensor) -> list[Tensor]:
    """Apply a function to a whole batch in training, and to chunks of it when scoring. A sample has `pixels` pixels."""
    if training or torch.compiler.is_exporting():
        return function(*inputs)
    size = max(1, CHUNK_PIXELS.get(inputs[0].device.type, DEVICE_CHUNK_PIXELS) // pixels)
    if len(inputs[0]) <= size:
        return function(*inputs)
    chunks = [function(*chunk) for chunk in zip(*(tensor.split(size) for tensor in inputs), strict=True)]
    return [torch.cat(parts) for parts in zip(*chunks, strict=True)]


def with_defaults(given: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Fill in a paper's own optimiser settings where none are given."""
    return defaults | given


class Detector(Reloadable):
    """The base class of all models.

    A subclass passes its network to `set_network`. It overrides `forward` if the network needs more than
    `batch["images"]`, and `losses` if it has auxiliary losses.

    Args:
        optimizer: A short name, or a callable that takes the parameter groups. The callable also gets `lr` and
            `weight_decay`, if it takes them and has not fixed them. The defaults are DIANet's.
        momentum: For `sgd`.
        lr_scales: Multiplies the learning rate of the named parts of the network, such as `{"backbone": 0.1}`.
        scheduler: A short name, or a callable that takes the optimizer. It replaces `plateau` and `lr_factors`,
            and starts when the warm-up ends. `cosine` and `linear` fall to 0 at the end of training.
        scheduler_interval: How often a callable's scheduler is stepped. One that takes `total_steps` is given that
            number, and is stepped at every step.
        warmup: The share of the training steps over which the learning rate rises linearly to `lr`.
        plateau: Divide the learning rate by 10 after this many validations without a lower loss.
        lr_factors: Divide the epochs into equal stages, and multiply `lr` by one of these in each.
        loss: A short name, or a module that takes [B] logits and [B] float labels.
        loss_weights: Multiplies the named entries of `losses`. The others have weight 1.
        compile: Train through `torch.compile`, in its default mode or the named one.
        activation_checkpointing: Recompute the activations of the network's repeated blocks in the backward pass.
            `auto` does so for as many blocks as the GPU's memory requires.

    Attributes:
        remarks: What a reader of the results should know about how this model was built.
    """

    network: Any

    def __init__(
        self,
        *,
        optimizer: OptimizerName | Callable[..., Any] = "sgd",
        lr: float = 1e-3,
        weight_decay: float = 1e-4,
        momentum: float = 0.9,
        lr_scales: dict[str, float] | None = None,
        scheduler: SchedulerName | Callable[..., Any] | None = None,
        scheduler_interval: Literal["epoch", "step"] = "epoch",
        warmup: float = 0.0,
        plateau: int | None = None,
        lr_factors: Sequence[float] = (),
        loss: LossName | nn.Module = "bce",
        loss_weights: dict[str, float] | None = None,
        compile: bool | CompileMode = False,
        activation_checkpointing: bool | Literal["auto"] = "auto",
    ) -> None:
        super().__init__()
        if not (lr > 0 and weight_decay >= 0 and 0 <= momentum < 1):
            raise ModelError("model.lr must be above 0, weight_decay 0 or more, and momentum from 0 to below 1.")
        if isinstance(optimizer, str) and optimizer not in get_args(OptimizerName):
            names = ", ".join(get_args(OptimizerName))
            raise ModelError(f"model.optimizer cannot be {optimizer}. Choose {names} or a class.")
        self.optimizer, self.lr, self.weight_decay, self.momentum = optimizer, lr, weight_decay, momentum
        self.lr_scales, self.loss_weights = lr_scales or {}, loss_weights or {}
        if any(scale < 0 for scale in self.lr_scales.values()):
            raise ModelError("each of model.lr_scales must be 0 or more.")
        self.schedule = Schedule(scheduler, scheduler_interval, warmup, plateau, lr_factors)
        self.criterion = build_loss(loss)
        self.step_executor = StepExecutor(compile, activation_checkpointing)
        self.remarks: list[str] = []
        if scheduler is not None and (plateau or lr_factors):
            self.remarks.append("model.scheduler replaces model.plateau and model.lr_factors.")
        if callable(optimizer) and "lr" not in open_arguments(optimizer):
            self.remarks.append("model.optimizer has its own learning rate, so model.lr is not used.")

    @property
    def schedule_depends_on_length(self) -> bool:
        """Whether a longer training would have had other learning rates in the epochs that are already done."""
        has_own_schedule = type(self).configure_optimizers is not Detector.configure_optimizers
        return has_own_schedule or self.schedule.depends_on_length

    def set_network(self, network: nn.Module, pretrained: bool = False) -> None:
        """Store the network, in channels-last memory. `pretrained` says whether it starts from trained weights."""
        layouts = {4: torch.channels_last, 5: torch.channels_last_3d}
        for parameter in network.parameters():
            parameter.data = parameter.data.to(memory_format=layouts.get(parameter.ndim, torch.preserve_format))
        keep_rnns_in_float32(network)
        self.network = network
        self.remarks += [layer.weights_remark for layer in network.modules() if hasattr(layer, "weights_remark")]  # type: ignore[misc]
        if not pretrained:
            self.remarks.append(RANDOM_WEIGHTS)

    def _apply(self, *args: Any, **kwargs: Any) -> Any:
        self.step_executor.reset()  # Its tensors would stay on the device that the model leaves.
        return super()._apply(*args, **kwargs)

    def forward(self, batch: Batch) -> Tensor:
        return self.per_sample(lambda some: self.network(some["images"]), batch)

    def per_sample(self, function: Callable[[Batch], Tensor], batch: Batch) -> Tensor:
        """Apply a function to a batch whose samples are independent, in chunks when scoring images."""
        names = [name for name in ("images", "features") if name in batch]
        pixels = batch["images"][0].numel() // 3 if "images" in batch else 1

        def on_chunk(*tensors: Tensor) -> list[Tensor]:
            return [function(dict(zip(names, tensors, strict=True)))]

        return in_chunks(self.training, pixels, on_chunk, *(batch[name] for name in names))[0]

    def sample(self, batch: Batch, number: int) -> Batch:
        """Take one sample's inputs out of a batch."""
        return {"images": batch["images"][number : number + 1]}

    @torch.enable_grad()
    def explain(self, sample: Batch) -> Explanation:
        return grad_cam(self.network, lambda images: self({"images": images}), sample["images"])

    def label_loss(self, logits: Tensor, batch: Batch) -> Tensor:
        """Apply the `loss` setting to [B] logits and the batch's labels."""
        return apply_loss(self.criterion, logits, batch["label"])

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the training losses by name. If there are several, each is logged unweighted as `train_<name>`."""
        return {"label_loss": self.label_loss(self(batch), batch)}

    def loss(self, batch: Batch) -> Tensor:
        """Return the weighted sum of `losses`, which training minimises."""
        losses = self.step_executor.compute_losses(self, batch)
        if unknown := sorted(self.loss_weights.keys() - losses.keys()):
            raise ModelError(f"model.loss_weights names {unknown[0]}, but the model's losses are: {', '.join(losses)}.")
        if len(losses) > 1:
            if "loss" in losses:
                raise ModelError("`loss` is the name of the sum of the losses. Give that entry of `losses` another.")
            for name, value in losses.items():
                self.log_mean(name, value, batch)
        weighted = [value * self.loss_weights.get(name, 1.0) for name, value in losses.items()]
        return sum(weighted[1:], start=weighted[0])

    @torch.compiler.disable
    def log_mean(self, name: str, value: Tensor | float, batch: Batch) -> None:
        """Log a value of a training step. Its mean over each epoch and all devices is reported as `train_<name>`."""
        if self._trainer is not None and self.trainer.training:
            size = len(batch["label"])
            self.log(f"train_{name}", value, on_step=False, on_epoch=True, sync_dist=True, batch_size=size)

    def training_step(self, batch: Batch) -> Tensor:
        loss = self.loss(batch)
        self.log_mean("loss", loss, batch)
        return loss

    def validation_step(self, batch: Batch) -> Tensor:
        return self(batch)

    def test_step(self, batch: Batch) -> Tensor:
        return self(batch)

    def configure_callbacks(self) -> list[Callback]:
        given = {type(callback) for callback in self.trainer.callbacks}  # type: ignore[attr-defined]
        return [kind() for kind in (ScoreCollector, StepOnValidation, TrainMode) if kind not in given]

    def parameter_groups(self) -> list[Group]:
        """Return torch's parameter groups. Override this for anything that `lr_scales` cannot say."""
        return [{"params": [parameter for parameter in self.parameters() if parameter.requires_grad]}]

    def build_optimizer(self) -> torch.optim.Optimizer:
        # Lightning cannot clip gradients for a fused optimizer under mixed precision.
        fused = self.device.type in ("cpu", "cuda") and not (self._trainer and self.trainer.gradient_clip_val)
        factory = self.optimizer if callable(self.optimizer) else named_optimizer(self.optimizer, self.momentum, fused)
        groups = split_by_rate(self.parameter_groups(), self, self.lr_scales)
        return build_optimizer(factory, groups, lr=self.lr, weight_decay=self.weight_decay)

    def check_optimizer(self) -> None:
        """Build the optimizer and a callable's scheduler without a Trainer, so that a wrong setting shows early."""
        optimizer = self.build_optimizer()
        if callable(self.schedule.scheduler):
            self.schedule.build_own(optimizer, count_steps=lambda: 1000)

    def configure_optimizers(self) -> Any:
        optimizer = self.build_optimizer()
        schedulers = self.schedule.build(optimizer, self)
        return ([optimizer], schedulers) if schedulers else optimizer

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if not self.schedule.waits_for_warmup(scheduler, self.trainer):
            super().lr_scheduler_step(scheduler, metric)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        if self._trainer is not None and self.trainer.state.fn == "fit":
            self.schedule.add_missing_state(checkpoint, self.lr, self)

    def load_state_dict(self, state_dict: Mapping[str, Any], *positional: Any, **keywords: Any) -> Any:
        """Load as torch does, but let the loss differ: a model is scored or fine-tuned without its training's loss."""
        own = self.criterion.state_dict(prefix="criterion.")
        state: Any = copy.copy(state_dict)  # A copy keeps the version numbers that torch attaches.
        if {key for key in state if key.startswith("criterion.")} != own.keys():
            for key in [key for key in state if key.startswith("criterion.")]:
                del state[key]
            state.update(own)
        # Only what the loss has learned is restored. Its constants, such as `pos_weight`, are settings.
        state.update({key: value for key, value in self.criterion.named_buffers("criterion") if key.endswith("weight")})
        self.remarks = [remark for remark in self.remarks if remark != RANDOM_WEIGHTS]
        return super().load_state_dict(state, *positional, **keywords)
