"""Keeping recurrent layers in float32 under CUDA's autocast.

That autocast runs cuDNN's RNNs in float16 even when it was asked for bfloat16, whatever the type of their input.
Nothing scales the loss then, so the small gradients of a sequence's early steps become zero.
"""

from typing import Any

import torch
from lightning_utilities import apply_to_collection
from torch import Tensor, nn


class _InFloat32(nn.Module):
    def forward(self, *inputs: Any, **keywords: Any) -> Any:
        if not torch.is_autocast_enabled("cuda"):
            return super().forward(*inputs, **keywords)
        inputs, keywords = apply_to_collection((inputs, keywords), Tensor, _widened)
        with torch.autocast("cuda", enabled=False):
            return super().forward(*inputs, **keywords)


class Float32LSTM(_InFloat32, nn.LSTM): ...


class Float32GRU(_InFloat32, nn.GRU): ...


class Float32RNN(_InFloat32, nn.RNN): ...


REPLACEMENTS: dict[type, type] = {nn.LSTM: Float32LSTM, nn.GRU: Float32GRU, nn.RNN: Float32RNN}


def keep_rnns_in_float32(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) in REPLACEMENTS:
            layer.__class__ = REPLACEMENTS[type(layer)]


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
