"""Running a training step on fake tensors, which have shapes and no data, to learn its peak memory."""

import copy
import logging
import warnings
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.utilities.seed import isolate_rng
from torch import Tensor
from torch._subclasses.fake_tensor import FakeCopyMode, FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from models.distributed import as_single_rank
from models.step.blocks import build_block_patches, find_blocks, patch_items

OPTIMIZER_STATES_PER_PARAMETER = 2  # Adam's moments. SGD has one.


@dataclass(frozen=True)
class StepTrace:
    """What a training step does on one device.

    Attributes:
        peak_bytes: The tensors alive at the peak: weights, batch, activations, gradients and optimizer state.
        cast_parameters: The names of the frozen parameters that the step reads only through a cast by autocast.
    """

    peak_bytes: int
    cast_parameters: frozenset[str]


def trace_step(
    model: Any, batch: Mapping[str, Any], autocast_dtype: torch.dtype | None, checkpoint_count: int = 0
) -> StepTrace | None:
    """Trace `model.losses` and its backward pass on a copy. Return None if the step needs the values of tensors."""
    fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
    try:
        with isolate_rng(include_cuda=False), as_single_rank(), _silence_messages():
            with FakeCopyMode(fake_mode):
                model = TorchSyncBatchNorm().revert(copy.deepcopy(model))
            batch = tree_map_only(Tensor, fake_mode.from_tensor, dict(batch))
            trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
            recorder = _Recorder(model, batch, autocast_dtype)
            with fake_mode, recorder, torch.enable_grad(), torch.autocast(model.device.type, enabled=False):
                autocast = torch.autocast(model.device.type, autocast_dtype, enabled=autocast_dtype is not None)
                with autocast, patch_items(build_block_patches(find_blocks(model), checkpoint_count, None)):
                    losses = list(model.losses(batch).values())
                torch.autograd.grad(losses, trained, allow_unused=True)
    except Exception:  # The user's own `losses` runs here, and can fail on fake tensors in any way.
        return None
    optimizer_bytes = OPTIMIZER_STATES_PER_PARAMETER * sum(parameter.nbytes for parameter in trained)
    return StepTrace(recorder.peak_bytes + optimizer_bytes, frozenset(recorder.cast_names - recorder.other_names))


@contextmanager
def _silence_messages() -> Iterator[None]:
    """torch logs a traceback before it raises an operator's error, and `log` warns as the copy has no Trainer."""
    logger = logging.getLogger("torch._subclasses.fake_tensor")
    with patch_items([(vars(logger), "disabled", True)]), warnings.catch_warnings(action="ignore"):
        yield


class _Recorder(TorchDispatchMode):
    """Adds up the storages that are alive, and records how each frozen parameter is read."""

    def __init__(self, model: torch.nn.Module, batch: Mapping[str, Any], autocast_dtype: torch.dtype | None) -> None:
        super().__init__()
        self.peak_bytes = self._live_bytes = 0
        self.cast_names: set[str] = set()
        self.other_names: set[str] = set()
        self._autocast_dtype = autocast_dtype
        self._frozen_names = {id(value): name for name, value in model.named_parameters() if not value.requires_grad}
        self._storage_ids: set[int] = set()
        self._add_storages([*model.parameters(), *model.buffers(), batch])

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        outputs = func(*args, **kwargs)
        if func is not torch.ops.prim.device.default:
            is_cast = func is torch.ops.aten._to_copy.default and kwargs.get("dtype", False) == self._autocast_dtype
            names = (self._frozen_names.get(id(value)) for value in tree_leaves((args, kwargs)))
            (self.cast_names if is_cast else self.other_names).update(filter(None, names))
            self._add_storages(outputs)
        return outputs

    def _add_storages(self, values: Any) -> None:
        for storage in (value.untyped_storage() for value in tree_leaves(values) if isinstance(value, Tensor)):
            if id(storage) not in self._storage_ids:
                self._storage_ids.add(id(storage))
                self._live_bytes += storage.nbytes()
                weakref.finalize(storage, self._remove_storage, id(storage), storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self._live_bytes)

    def _remove_storage(self, storage_id: int, byte_count: int) -> None:
        self._storage_ids.remove(storage_id)
        self._live_bytes -= byte_count
