"""PWC-Net (Sun et al., CVPR 2018) in plain torch. Its layers are named as in the authors' checkpoint."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

PYRAMID = (3, 16, 32, 64, 96, 128, 196)
DECODER = (128, 128, 96, 64, 32)
CONTEXT = ((128, 1), (128, 2), (128, 4), (96, 8), (64, 16), (32, 1))  # channels and dilation
RADIUS = 4
FLOW_UNIT = 20  # The network predicts full-size pixels divided by this.
SLOPE = 0.1
SIDE_MULTIPLE = 64


def cost_volume(first: Tensor, second: Tensor) -> Tensor:
    """Correlate two [B, C, H, W] maps at each shift within the radius, giving [B, 81, H, W] with dx running fastest."""
    height, width = first.shape[-2:]
    padded, span = F.pad(second, (RADIUS,) * 4), range(2 * RADIUS + 1)
    costs = [(first * padded[..., y : y + height, x : x + width]).mean(dim=1) for y in span for x in span]
    return torch.stack(costs, dim=1)


def warp(features: Tensor, flow: Tensor) -> Tensor:
    """Sample [B, C, H, W] features at each position plus its flow in pixels, with zeros outside the image."""
    height, width = features.shape[-2:]
    rows, columns = torch.meshgrid(*(torch.arange(n, device=flow.device) for n in (height, width)), indexing="ij")
    x, y = (columns + flow[:, 0]) / max(width - 1, 1), (rows + flow[:, 1]) / max(height - 1, 1)
    grid = 2 * torch.stack([x, y], dim=-1) - 1
    inside = F.grid_sample(torch.ones_like(features[:, :1]), grid, align_corners=True) >= 0.9999
    return F.grid_sample(features, grid, align_corners=True) * inside


def _layer(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, dilation, dilation), nn.LeakyReLU(SLOPE))


def _pyramid_names(level: int) -> list[str]:
    return [f"conv{level}{part}" for part in (("aa", "a", "b") if level == 6 else ("a", "aa", "b"))]


class PWCNet(nn.ModuleDict):
    def __init__(self) -> None:
        super().__init__()
        for level in range(1, 7):
            first, *rest = _pyramid_names(level)
            self[first] = _layer(PYRAMID[level - 1], PYRAMID[level], stride=2)
            self.update({name: _layer(PYRAMID[level], PYRAMID[level]) for name in rest})
        for level in range(6, 1, -1):
            channels = (2 * RADIUS + 1) ** 2 + (PYRAMID[level] + 4 if level < 6 else 0)
            for number, outputs in enumerate(DECODER):
                self[f"conv{level}_{number}"] = _layer(channels, outputs)
                channels += outputs
            self[f"predict_flow{level}"] = nn.Conv2d(channels, 2, 3, padding=1)
            self[f"deconv{level}"] = nn.ConvTranspose2d(2, 2, 4, 2, 1)  # unused at level 2, but in the checkpoint
            if level > 2:
                self[f"upfeat{level}"] = nn.ConvTranspose2d(channels, 2, 4, 2, 1)
        for number, (outputs, dilation) in enumerate(CONTEXT, 1):
            self[f"dc_conv{number}"] = _layer(channels, outputs, dilation=dilation)
            channels = outputs
        self["dc_conv7"] = nn.Conv2d(channels, 2, 3, padding=1)

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """Map two [B, 3, H, W] BGR images in 0..1, with sides that 64 divides, to [B, 2, H/4, W/4] full-size pixels."""
        features, pyramid = torch.cat([first, second]), {}
        for level in range(1, 7):
            for name in _pyramid_names(level):
                features = self[name](features)
            pyramid[level] = features.chunk(2)
        coarser: list[Tensor] = []
        for level in range(6, 1, -1):
            own, other = pyramid[level]
            if coarser:
                other = warp(other, coarser[0] * FLOW_UNIT / 2**level)
            hidden = F.leaky_relu(cost_volume(own, other), SLOPE)
            if coarser:
                hidden = torch.cat([hidden, own, *coarser], dim=1)
            for number in range(len(DECODER)):
                hidden = torch.cat([self[f"conv{level}_{number}"](hidden), hidden], dim=1)
            flow = self[f"predict_flow{level}"](hidden)
            if level > 2:
                coarser = [self[f"deconv{level}"](flow), self[f"upfeat{level}"](hidden)]
        for number in range(1, len(CONTEXT) + 2):
            hidden = self[f"dc_conv{number}"](hidden)
        return (flow + hidden) * FLOW_UNIT
