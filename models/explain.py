"""Grad-CAM (Selvaraju et al. 2017): where a sample's evidence of a fake lies."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


@dataclass(frozen=True)
class Explanation:
    """A coarse [H, W] heat map of the evidence for fake, and each named region's share of it, if the model has any."""

    heat: Tensor
    shares: dict[str, float] = field(default_factory=dict)


def heat_map(features: Tensor, gradients: Tensor) -> Tensor:
    """Weigh each channel by its mean gradient. Both are [N, C, H, W], and the N frames of a sample are averaged."""
    return (features * gradients.mean((2, 3), keepdim=True)).sum(1).mean(0).relu().detach()


def grad_cam(network: nn.Module, score: Callable[[Tensor], Tensor], images: Tensor) -> Explanation:
    """Explain one sample at the last layer whose output is still a feature map."""
    last: list[Tensor] = []
    aspect = images.shape[-1] / images.shape[-2]

    def keep_if_map(name: str, _module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.requires_grad:
            is_map = (
                output.ndim > 3 and output.shape[-2] > 1 and 0.6 < output.shape[-1] / output.shape[-2] / aspect < 1.6
            )
            # After a ViT's last attention, only the class token counts.
            if is_map or (output.ndim == 3 and name.endswith(".norm1")):
                last[:] = [output]

    hooks = [module.register_forward_hook(partial(keep_if_map, name)) for name, module in network.named_modules()]
    try:
        logit = score(images.float().requires_grad_())
    finally:
        for hook in hooks:
            hook.remove()
    (gradients,) = torch.autograd.grad(logit.sum(), last)
    return Explanation(heat_map(_as_maps(last[0]), _as_maps(gradients)))


def _as_maps(tensor: Tensor) -> Tensor:
    if tensor.ndim == 3:  # tokens, of which the last are the patches
        side = math.isqrt(tensor.shape[1])
        return tensor[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
    return tensor.transpose(1, 2).flatten(0, 1) if tensor.ndim == 5 else tensor
