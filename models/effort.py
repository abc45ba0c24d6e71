"""Effort (Yan et al., ICML 2025): CLIP with only the weakest singular components of its attention layers trained."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbone import create, size_option
from models.detector import with_defaults
from models.errors import ModelError
from models.frame_network import FrameNetwork, PublishedDetector, State, clip_as_timm, part
from models.gend import CLIP_L14
from models.weights import SKIPPED

# The authors' names for the tensors of one layer, and ours.
SPLIT_NAMES = {"weight_main": "weight", **{f"{name}_residual": f"residual.{name.lower()}" for name in "USV"}}


class Residual(nn.Module):
    """The product U diag(S) V for each of P square matrices, which all take the same input."""

    def __init__(self, u: Tensor, s: Tensor, v: Tensor) -> None:
        """Take U as [P, C, R], S as [P, R] and V as [P, R, C]."""
        super().__init__()
        self.u, self.s, self.v = (nn.Parameter(one.clone(memory_format=torch.contiguous_format)) for one in (u, s, v))

    def forward(self, tokens: Tensor) -> Tensor:
        """Map [..., C] to [..., P * C]. The full matrices are never formed, which saves computing their gradient."""
        components = F.linear(tokens, (self.s[..., None] * self.v).flatten(0, 1))
        return F.linear(components, torch.block_diag(*self.u))


class SplitLinear(nn.Module):
    """A frozen linear layer of one or more square matrices. Each one's `rank` last components move to `residual`."""

    def __init__(self, linear: nn.Linear, rank: int) -> None:
        super().__init__()
        matrices = linear.weight.detach().unflatten(0, (-1, linear.in_features))
        # Where a checkpoint is about to replace the values, only the shapes matter.
        u, s, v = (matrices, matrices[:, 0], matrices) if SKIPPED.get() else torch.linalg.svd(matrices)
        u, s, v = u[:, :, -rank:], s[:, -rank:], v[:, -rank:]
        self.weight = nn.Parameter((matrices - u * s[:, None] @ v).flatten(0, 1), requires_grad=False)
        self.bias, self.residual = linear.bias, Residual(u, s, v)

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(tokens, self.weight, self.bias) + self.residual(tokens)


class Effort(PublishedDetector):
    """Effort, by default as its authors train it.

    Args:
        rank: How many singular components of each query, key, value and output matrix are trained.
        optimisation: See `Detector`.
    """

    def __init__(
        self,
        *,
        backbone: str = CLIP_L14,
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 224,
        rank: int = 1,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=2e-4, weight_decay=5e-4))
        body = create(backbone, pretrained, weights, num_classes=0, **size_option(backbone, size))
        layers = {name: layer for name, layer in body.named_modules() if name.endswith((".attn.qkv", ".attn.proj"))}
        if not layers or not hasattr(body, "cls_token"):
            raise ModelError(f"Effort needs a plain ViT, and {backbone} is none. Set model.backbone={CLIP_L14}.")
        if not 1 <= rank <= body.embed_dim:
            raise ModelError(f"model.rank must be from 1 to {body.embed_dim}, not {rank}.")
        body.requires_grad_(False)
        for name, layer in layers.items():
            body.set_submodule(name, SplitLinear(layer, rank))
        self.set_network(FrameNetwork(body, size), pretrained or bool(weights))

    def from_authors(self, state: State) -> State:
        encoder = {}
        for key, value in part(state, "backbone.").items():
            layer, _, name = key.rpartition(".")
            if name not in ("U_r", "S_r", "V_r"):  # These repeat `weight_main`.
                encoder[f"{layer}.{SPLIT_NAMES.get(name, name)}"] = value[None] if "_residual" in name else value
        return clip_as_timm(encoder) | part(state, "head.", "head.linear.")
