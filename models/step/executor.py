"""Running a model's `losses` so that it fits the GPU and is fast, with the gradients of a plain call."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, distributed, nn

from models.distributed import get_world_size
from models.errors import ModelError
from models.step.blocks import Patch, build_block_patches, compile_function, find_blocks, patch_items
from models.step.trace import trace_step

CompileMode = Literal["default", "reduce-overhead", "max-autotune", "max-autotune-no-cudagraphs"]
CUDA_GRAPH_MODES = ("reduce-overhead", "max-autotune")
# The rest of a GPU's memory is left for cuDNN's workspaces and the allocator's fragmentation.
USABLE_MEMORY_FRACTION = 0.8


@dataclass
class CastWeight:
    """A frozen parameter's copy in the compute precision. The parameter keeps float32, for checkpoints and scoring."""

    layer: nn.Module
    name: str
    dtype: torch.dtype
    source_key: tuple[int, int] | None = None
    copy: nn.Parameter | None = None

    def build_patch(self) -> Patch:
        source: Any = self.layer._parameters[self.name]
        if self.source_key != (source_key := (source.data_ptr(), source._version)):
            self.source_key, self.copy = source_key, nn.Parameter(source.detach().to(self.dtype), requires_grad=False)
        return self.layer._parameters, self.name, self.copy


class StepExecutor:
    """Plans a model's training step on its first batch, and again when the precision or the frozen parameters change.

    The model is changed only for the duration of a step. See `Detector` for the arguments.

    Attributes:
        checkpoint_count: How many of the network's blocks recompute their activations.
    """

    def __init__(self, compile: bool | CompileMode, activation_checkpointing: bool | Literal["auto"]) -> None:
        self._compile, self._activation_checkpointing = compile, activation_checkpointing
        self.reset()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of the model makes its own plan."""
        return type(self), (self._compile, self._activation_checkpointing)

    def reset(self) -> None:
        """Discard the plan, and free its tensors."""
        self.checkpoint_count = 0
        self._plan_key: object = None
        self._parameters: list[nn.Parameter] = []
        self._cast_weights: list[CastWeight] = []
        self._block_patches: list[Patch] = []
        self._compiled_losses: Callable[..., dict[str, Tensor]] | None = None

    def compute_losses(self, model: Any, batch: Mapping[str, Any]) -> dict[str, Tensor]:
        if self._plan_key != self._get_plan_key(model):
            self._make_plan(model, batch)
        with patch_items([*self._block_patches, *(weight.build_patch() for weight in self._cast_weights)]):
            return self._compiled_losses(model, batch) if self._compiled_losses else model.losses(batch)

    def _get_plan_key(self, model: Any) -> object:
        return _get_autocast_dtype(model.device), [parameter.requires_grad for parameter in self._parameters]

    def _make_plan(self, model: Any, batch: Mapping[str, Any]) -> None:
        self.reset()
        self._parameters = list(model.parameters())
        blocks, dtype = find_blocks(model), _get_autocast_dtype(model.device)
        if self._activation_checkpointing is True:
            if not blocks:
                name = type(model).__name__
                raise ModelError(f"model.activation_checkpointing=true needs repeated blocks; {name} has none.")
            self.checkpoint_count = len(blocks)
        is_automatic = self._activation_checkpointing == "auto" and bool(blocks)
        available_bytes = get_available_bytes(model.device) if is_automatic else None
        needs_casts = dtype is not None and not all(parameter.requires_grad for parameter in self._parameters)
        if (available_bytes or needs_casts) and (trace := trace_step(model, batch, dtype)):
            if dtype:
                paths = (path.rpartition(".") for path in sorted(trace.cast_parameters))
                self._cast_weights = [CastWeight(model.get_submodule(layer), name, dtype) for layer, _, name in paths]
            if available_bytes:
                self.checkpoint_count = _count_checkpoints(model, batch, trace.peak_bytes, available_bytes)
        mode = "default" if self._compile is True else self._compile or None
        if mode and (not blocks or (mode in CUDA_GRAPH_MODES and not self.checkpoint_count)):
            self._compiled_losses = compile_function(type(model).losses, mode)
        else:
            block_mode = "default" if mode in CUDA_GRAPH_MODES else mode
            self._block_patches = build_block_patches(blocks, self.checkpoint_count, block_mode)
        self._plan_key = self._get_plan_key(model)


def get_available_bytes(device: torch.device) -> int | None:
    """Return how much memory this process can have on a GPU, with what it has reserved. Other devices give None."""
    if device.type != "cuda":
        return None
    free_bytes, total_bytes = torch.cuda.mem_get_info(device)
    limit_bytes = int(total_bytes * torch.cuda.get_per_process_memory_fraction(device))
    return min(free_bytes + torch.cuda.memory_reserved(device), limit_bytes)


def _get_autocast_dtype(device: torch.device) -> torch.dtype | None:
    is_enabled = torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type)
    return torch.get_autocast_dtype(device.type) if is_enabled else None


def _count_checkpoints(model: Any, batch: Mapping[str, Any], peak_bytes: int, available_bytes: int) -> int:
    """Count the blocks that must recompute their activations for the step to fit, by linear interpolation."""
    excess_bytes = peak_bytes - USABLE_MEMORY_FRACTION * available_bytes
    block_count, count = len(find_blocks(model)), 0
    if excess_bytes > 0 and (lowest := trace_step(model, batch, _get_autocast_dtype(model.device), block_count)):
        saved_bytes = max(1, peak_bytes - lowest.peak_bytes)
        count = min(block_count, math.ceil(block_count * excess_bytes / saved_bytes) + 1)
    if get_world_size() > 1:  # Synchronised batch normalisation has collectives, which all ranks must repeat alike.
        distributed.all_reduce(counts := torch.tensor(count, device=model.device), distributed.ReduceOp.MAX)
        count = int(counts)
    return count
