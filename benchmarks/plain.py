"""The plain side of the training and scoring benchmarks: what a competent Lightning user would write.

It has our network, precision, memory layout, optimizer and face store. It runs frozen layers at every step, a ViT's
last block on every token, and DIANet's backbone on both frames of every pair.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from datamodules.samples.sampling import Batch
from experiments.launch.hardware import has_native_bfloat16
from models.pretrained import _DenseConv
from models.vit import ClassTokenBlock

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def usual_precision() -> torch.autocast:
    """Run in bfloat16 where the processor has it, as `trainer.precision=auto` does. Both sides do."""
    return torch.autocast(DEVICE, torch.bfloat16, enabled=has_native_bfloat16("auto"))


def make_plain(model: nn.Module) -> None:
    """Undo the shortcuts that are built into a network's layers."""
    layer: Any
    for layer in model.modules():
        if isinstance(layer, _DenseConv):
            layer.forward = partial(nn.Conv2d.forward, layer)  # type: ignore[method-assign]
        elif isinstance(layer, ClassTokenBlock):
            layer.forward = partial(_whole_block, layer)  # type: ignore[method-assign]


def _whole_block(block: ClassTokenBlock, tokens: Tensor) -> Tensor:
    tokens = tokens + block.ls1(block.attn(block.norm1(tokens)))
    return tokens + block.ls2(block.mlp(block.norm2(tokens)))


def plain_pairs(model: Any, batch: Batch, samples: slice = slice(None)) -> Tensor:
    """Put each pair's two frames through the backbone, whether or not another pair has them too."""
    frames = (batch[role][samples] for role in ("target", "reference"))
    return model.network.compare(*(model.network.encode(batch["images"][n], batch["landmarks"][n]) for n in frames))
