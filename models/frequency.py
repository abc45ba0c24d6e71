"""SPSL (Liu et al., CVPR 2021) and F3Net (Qian et al., ECCV 2020), in the forms that DeepfakeBench evaluates.

Both are an Xception whose input is computed from the image's spectrum.
"""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.backbone import create, size_option
from models.detector import with_defaults
from models.frame_network import FrameNetwork, PublishedDetector, State, part

XCEPTION = "legacy_xception.tf_in1k"
BANDS = 4


class WithPhase(nn.Module):
    """Append a fourth channel: the grey image, rebuilt from its spectrum with every amplitude set to 1."""

    def forward(self, images: Tensor) -> Tensor:
        phase = torch.fft.fft2(images.float().mean(dim=1, keepdim=True)).angle()
        return torch.cat([images, torch.fft.ifft2(torch.complex(phase.cos(), phase.sin())).real], dim=1)


class FrequencyBands(nn.Module):
    """F3Net's frequency-aware decomposition: the image in its low, middle, high and all DCT frequencies."""

    dct: Tensor
    bands: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        index = torch.arange(size, dtype=torch.float64)
        dct = torch.cos(math.pi / size * index[:, None] * (index + 0.5))
        self.register_buffer("dct", nn.functional.normalize(dct, dim=1).float(), persistent=False)
        frequency, low, high = index[:, None] + index, size // 2.82, size // 2
        bands = [frequency <= low, (low <= frequency) & (frequency <= high), high <= frequency, frequency >= 0]
        self.register_buffer("bands", torch.stack(bands).float(), persistent=False)
        self.learned = nn.Parameter(0.1 * torch.randn(BANDS, size, size))

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, 3, S, S] to [B, 4 * 3, S, S], in float32: the high band is smaller than bfloat16's rounding."""
        with torch.autocast(images.device.type, enabled=False):
            filters = self.bands + 2 * self.learned.sigmoid() - 1
            spectrum = self.dct @ images @ self.dct.T
            return (self.dct.T @ (spectrum[:, None] * filters[:, None]) @ self.dct).flatten(1, 2)


def _first_convolution(body: Any) -> nn.Conv2d:
    return body.get_submodule(body.pretrained_cfg["first_conv"])


def _set_kernel(convolution: nn.Conv2d, kernel: Tensor) -> None:
    convolution.weight, convolution.in_channels = nn.Parameter(kernel.detach()), kernel.shape[1]


def _xception_as_timm(state: State, head: str) -> State:
    """The layers have timm's names already. DeepfakeBench also saves `adjust_channel`, which these two never run."""
    body = part(state, "backbone.", "body.")
    unused = ("body.last_linear.", "body.adjust_channel.")
    return {key: body[key] for key in body if not key.startswith(unused)} | part(state, head, "head.linear.")


class SPSL(PublishedDetector):
    """Xception on RGB and the phase image. Its first layer starts from the mean of its three colours' weights."""

    def __init__(
        self,
        *,
        backbone: str = XCEPTION,
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 256,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=2e-4, weight_decay=5e-4))
        body = create(backbone, pretrained, weights, num_classes=0, **size_option(backbone, size))
        first = _first_convolution(body)
        _set_kernel(first, first.weight.mean(dim=1, keepdim=True).repeat(1, 4, 1, 1))
        self.set_network(FrameNetwork(body, size, front=WithPhase()), pretrained or bool(weights))

    def from_authors(self, state: State) -> State:
        return _xception_as_timm(state, head="backbone.last_linear.")


class F3Net(PublishedDetector):
    """Xception on four frequency bands of the image. Each band starts with a quarter of the first layer's weights."""

    def __init__(
        self,
        *,
        backbone: str = XCEPTION,
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 256,
        dropout: float = 0.5,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=2e-4, weight_decay=5e-4))
        body = create(backbone, pretrained, weights, num_classes=0, **size_option(backbone, size))
        first = _first_convolution(body)
        _set_kernel(first, first.weight.repeat(1, BANDS, 1, 1) / BANDS)
        network = FrameNetwork(body, size, front=FrequencyBands(size), dropout=dropout)
        self.set_network(network, pretrained or bool(weights))

    def from_authors(self, state: State) -> State:
        learned = torch.stack([state[f"FAD_head.filters.{band}.learnable"] for band in range(BANDS)])
        return _xception_as_timm(state, head="backbone.last_linear.1.") | {"front.learned": learned}
