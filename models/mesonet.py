"""Meso-4 (Afchar et al. 2018), one of DIANet's baselines."""

from typing import Any

from torch import nn

from models.backbone import Normalise
from models.detector import Detector, Logit, with_defaults
from models.errors import ModelError

BLOCKS = ((8, 3, 2), (8, 5, 2), (16, 5, 2), (16, 5, 4))  # filters, kernel, pool


class Meso4(nn.Sequential):
    def __init__(self, size: int, dropout: float) -> None:
        layers: list[nn.Module] = [Normalise()]
        channels = 3
        for filters, kernel, pool in BLOCKS:
            convolution = nn.Conv2d(channels, filters, kernel, padding=kernel // 2)
            layers += [convolution, nn.ReLU(inplace=True), nn.BatchNorm2d(filters), nn.MaxPool2d(pool)]
            channels, size = filters, size // pool
        if size < 1:
            raise ModelError("MesoNet needs samples.size of 32 or more.")
        dense = nn.Linear(channels * size**2, 16)
        super().__init__(
            *layers, nn.Flatten(), nn.Dropout(dropout), dense, nn.LeakyReLU(0.1), nn.Dropout(dropout), Logit(16, 1)
        )


class MesoNet(Detector):
    def __init__(self, *, size: int = 256, dropout: float = 0.5, **optimisation: Any) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", weight_decay=0.0))
        self.set_network(Meso4(size, dropout))
