"""Estimating the GPU memory of a config's training, on any machine and without its data."""

import torch

from experiments.config.build import build_datamodule
from experiments.config.schema import Config
from experiments.launch.hardware import count_gpus
from models.detector import Detector
from models.step.blocks import find_blocks
from models.step.trace import trace_step


def estimate_memory(config: Config, model: Detector) -> dict[str, float] | None:
    """Return the peak gigabytes of a step's tensors on each GPU, without and with activation checkpointing.

    The result is None if the step needs real data, such as the keys that a DataModule's `extra_keys` adds.
    """
    sample_count = max(2, config.samples["batch_size"] // max(1, count_gpus(config.trainer["devices"])))
    batch = build_datamodule(config).sampling.example(sample_count) | {"label": torch.arange(sample_count) % 2}
    dtype = None if str(config.trainer["precision"]).startswith(("32", "64")) else torch.bfloat16
    if not (plain := trace_step(model, batch, dtype)):
        return None
    block_count = len(find_blocks(model))
    checkpointed = (block_count and trace_step(model, batch, dtype, block_count)) or plain
    return {"gigabytes": plain.peak_bytes / 1e9, "checkpointed_gigabytes": checkpointed.peak_bytes / 1e9}
