"""Collectives for losses that depend on the whole batch, so that any number of ranks trains as one does."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch
from torch import Tensor, distributed

_SINGLE_RANK = ContextVar("collectives are skipped", default=False)


@contextmanager
def as_single_rank() -> Iterator[None]:
    """Skip this module's collectives, for a step that only this rank runs."""
    token = _SINGLE_RANK.set(True)
    try:
        yield
    finally:
        _SINGLE_RANK.reset(token)


def get_world_size() -> int:
    is_distributed = distributed.is_available() and distributed.is_initialized()
    return distributed.get_world_size() if is_distributed and not _SINGLE_RANK.get() else 1


def gather_batch(*tensors: Tensor) -> list[Tensor]:
    """Concatenate each [B, ...] tensor over all ranks, with gradients. B may differ between ranks.

    Every rank must compute the same loss from the result. Each backpropagates only through its own rows, and DDP then
    averages the gradients where they should add up, so the gradient of those rows is multiplied by the world size.
    """
    world_size = get_world_size()
    if world_size == 1:
        return list(tensors)
    rank = distributed.get_rank()
    row_counts = torch.zeros(world_size, dtype=torch.long, device=tensors[0].device)
    row_counts[rank] = len(tensors[0])
    distributed.all_reduce(row_counts)
    counts = row_counts.tolist()
    start, gathered = sum(counts[:rank]), []
    for tensor in tensors:
        rows = tensor.new_zeros(sum(counts), *tensor.shape[1:])
        rows[start : start + len(tensor)] = tensor.detach()
        distributed.all_reduce(rows)
        rows[start : start + len(tensor)] += world_size * (tensor - tensor.detach())
        gathered.append(rows)
    return gathered
