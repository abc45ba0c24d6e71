"""Pieces that several networks share."""

from typing import Any

from torch import Tensor, nn
from torch.nn import functional as F


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Fused, unscaled softmax attention over [B, positions, C]."""
    return F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None], scale=1.0)[:, 0]


def as_positions(features: Tensor) -> Tensor:
    """View [B, C, H, W] as [B, H * W, C], which costs nothing in channels-last memory."""
    return features.flatten(2).transpose(1, 2)


def normed_convolution(inputs: int, outputs: int, kernel: int, **options: Any) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False, **options), nn.BatchNorm2d(outputs)]
