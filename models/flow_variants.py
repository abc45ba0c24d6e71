"""The flow paper's four fine-tuning variants, from FDFtNet's blocks (Jeon et al. 2020)."""

from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbone import Normalise
from models.classifier import Classifier
from models.detector import Batch, Detector, Logit, with_defaults
from models.layers import as_positions, attend, normed_convolution
from models.pretrained import Pretrained

WIDE, NARROW = 576, 128


class SelfAttention(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, channels // 8)
        self.key = nn.Linear(channels, channels // 8)
        self.value = nn.Linear(channels, channels)
        self.gain = nn.Parameter(torch.zeros(()))

    def forward(self, features: Tensor) -> Tensor:
        """Map [B, C, H, W] to the same shape."""
        positions = as_positions(features)
        # The fused kernel needs equal widths. Unfused, the first stage's matrix takes 600 MiB per sample at 224 px.
        padding = (0, self.value.out_features - self.key.out_features)
        found = attend(
            F.pad(self.query(positions), padding), F.pad(self.key(positions), padding), self.value(positions)
        )
        return features + self.gain * found.transpose(1, 2).unflatten(2, features.shape[2:])


def _pooled(inputs: int, activation: nn.Module) -> list[nn.Module]:
    return [*normed_convolution(inputs, WIDE, 1), activation, nn.AdaptiveAvgPool2d(1), nn.Flatten()]


class FineTuneTransformer(nn.Sequential):
    """FTT: map [B, C, H, W] to [B, 576]."""

    def __init__(self, inputs: int) -> None:
        layers: list[nn.Module] = []
        for width in (32, 64, 128):
            depthwise = nn.Conv2d(inputs, inputs, 3, stride=2, padding=1, groups=inputs, bias=False)
            layers += [depthwise, *normed_convolution(inputs, width, 1), nn.ReLU(inplace=True), SelfAttention(width)]
            inputs = width
        super().__init__(*layers, *_pooled(inputs, nn.ReLU(inplace=True)))


class MobileBlock(nn.Module):
    """As in the authors' code, the depthwise layer feeds only the gate, so its stride does not shrink the output."""

    def __init__(self, inputs: int, first: bool) -> None:
        super().__init__()
        self.residual = not first
        kernel, stride = (3, 2) if first else (5, 1)
        self.expand = nn.Sequential(*normed_convolution(inputs, WIDE, 1), nn.Hardswish())
        self.gate = nn.Sequential(
            *normed_convolution(WIDE, WIDE, kernel, stride=stride, groups=WIDE),
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(WIDE, WIDE // 4, 1, bias=False),
            nn.ReLU(inplace=True),
            nn.Conv2d(WIDE // 4, WIDE, 1, bias=False),
            nn.Hardsigmoid(),
        )
        self.project = nn.Sequential(nn.Hardswish(), *normed_convolution(WIDE, NARROW, 1))

    def forward(self, features: Tensor) -> Tensor:
        expanded = self.expand(features)
        projected = self.project(expanded * self.gate(expanded))
        return features + projected if self.residual else projected


class MobileBlocks(nn.Sequential):
    """Map [B, C, H, W] to [B, 576]."""

    def __init__(self, inputs: int) -> None:
        blocks = [MobileBlock(inputs, first=True), *(MobileBlock(NARROW, first=False) for _ in range(3))]
        super().__init__(*blocks, *_pooled(NARROW, nn.Hardswish()))


class VariantNetwork(nn.Module):
    """The backbone, an optional block on top of it, and an optional FTT on the image.

    FTT's output is added to the top block's. Without a top block, it is concatenated with the backbone's.
    """

    def __init__(self, backbone: Pretrained, top: nn.Module | None, image_ftt: bool, dropout: float) -> None:
        super().__init__()
        self.backbone, self.top = backbone, top
        self.image_ftt = nn.Sequential(Normalise(), FineTuneTransformer(3)) if image_ftt else None
        self.head = nn.Sequential(nn.Dropout(dropout), Logit(WIDE + (0 if top else backbone.channels), classes=2))
        backbone.needs_images = image_ftt

    def forward(self, batch: Batch) -> Tensor:
        features = self.top(self.backbone(batch)) if self.top else self.backbone(batch)
        if self.image_ftt:
            attended = self.image_ftt(batch["images"])
            features = features + attended if self.top else torch.cat([features, attended], dim=1)
        return self.head(features)


class FlowVariant(Detector):
    """The backbone is frozen as in `Classifier`.

    Args:
        variant: 1, backbone then MobileNet blocks, added to FTT on the image. 2, backbone beside FTT on the image.
            3, backbone then MobileNet blocks. 4, backbone then FTT.
        optimisation: See `Detector`.
    """

    frozen_prefix = Classifier.frozen_prefix

    def __init__(
        self,
        *,
        variant: Literal[1, 2, 3, 4] = 1,
        backbone: str = "vgg16.tv_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 224,
        trained_convolutions: int | None = 2,
        dropout: float = 0.2,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", weight_decay=0.0))
        top = {1: MobileBlocks, 2: None, 3: MobileBlocks, 4: FineTuneTransformer}[variant]
        encoder = Pretrained(backbone, size, pretrained, weights, trained_convolutions, pooled=top is None)
        network = VariantNetwork(encoder, top(encoder.channels) if top else None, variant <= 2, dropout)
        self.set_network(network, pretrained or bool(weights))

    def forward(self, batch: Batch) -> Tensor:
        return self.per_sample(self.network, batch)
