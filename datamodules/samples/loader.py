"""Building a DataLoader, and sizing and starting its worker processes."""

import gc
import multiprocessing
import os
import sys
from typing import Any

import cv2
import torch
from lightning import Trainer
from lightning.pytorch.plugins.environments import SLURMEnvironment
from torch.utils.data import DataLoader, Dataset

from datamodules.samples.sampling import Batch
from datamodules.workers import exit_with_parent, usable_cores

# A forked worker shares the parent's imports and classes, and does not run the user's script again. Under Python's
# default, forkserver, each worker would import torch. Forking is unsafe on macOS, and Windows lacks it.
START_METHOD = "fork" if sys.platform == "linux" else "spawn"


def count_rank_cores(trainer: Trainer | None) -> int:
    """Count the cores that this rank may use: its share of the job's cores on this node."""
    core_count, rank_count = usable_cores(), trainer.num_devices if trainer else 1
    if trainer and isinstance(getattr(trainer.strategy, "cluster_environment", None), SLURMEnvironment):
        # srun may have bound this task to its share already, so the allocation is divided and not the affinity mask.
        node_core_count = int(os.environ.get("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1)
        return max(1, min(core_count, int(os.environ.get("SLURM_CPUS_PER_TASK") or node_core_count // rank_count)))
    return max(1, core_count // rank_count)


def build_loader(dataset: Dataset[Batch], worker_count: int, persistent: bool, **options: Any) -> DataLoader[Batch]:
    """Build a loader for a dataset whose items are whole batches. `options` are further arguments of DataLoader."""
    if worker_count:
        options |= {"multiprocessing_context": START_METHOD, "persistent_workers": persistent}
    return DataLoader(
        dataset,
        batch_size=None,
        num_workers=worker_count,
        generator=torch.Generator(),  # Starting a loader must not move the random state that dropout draws from.
        worker_init_fn=_initialize_worker,
        **options,
    )


def _initialize_worker(_worker_index: int) -> None:
    # Collecting the inherited objects would copy their pages, and could free CUDA objects, which a child must not do.
    gc.freeze()
    if (parent := multiprocessing.parent_process()) and parent.pid:
        exit_with_parent(parent.pid)
    cv2.setNumThreads(0)
