"""A timm classifier that was trained elsewhere, with its own head."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from models.backbone import Normalise, create, freeze_unused, size_option
from models.detector import Detector, with_defaults
from models.errors import ModelError


class TimmNetwork(nn.Module):
    def __init__(self, body: Any, normalise: Normalise, real_label: int) -> None:
        super().__init__()
        self.body, self.normalise, self._real = body, normalise, real_label

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, 3, S, S] bytes to [B] logits of fake. The head runs in float32, as `Logit` does."""
        features = self.body.forward_features(self.normalise(images))
        with torch.autocast(features.device.type, enabled=False):
            outputs = self.body.forward_head(features.to(self.normalise.mean.dtype)).float()
        if outputs.shape[1] == 1:
            return -outputs[:, 0] if self._real == 1 else outputs[:, 0]
        fakes = torch.cat([outputs[:, : self._real], outputs[:, self._real + 1 :]], dim=1)
        return fakes.logsumexp(dim=1) - outputs[:, self._real]


class TimmClassifier(Detector):
    """Scores with a file saved from `timm.create_model(backbone, num_classes=classes)`, and can fine-tune it.

    Args:
        weights: The file, or None for random weights.
        classes: The number of its outputs: 1 for a sigmoid, or more for a softmax.
        real_label: The label that real had in its training. Every other label counts as fake. There is no default:
            torchvision's `ImageFolder` makes it 1, and most detectors' code makes it 0.
        mean, std: How its training normalised pixels of 0 to 1. The default is timm's for that backbone.
    """

    def __init__(
        self,
        *,
        backbone: str,
        weights: str | Path | None,
        classes: int = 2,
        real_label: int | None = None,
        size: int = 224,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=1e-4, weight_decay=0.0))
        if weights and real_label is None:
            raise ModelError(
                "set model.real_label to the label that real had when these weights were trained. It is usually 0, "
                "but 1 if torchvision's ImageFolder read folders named fake and real."
            )
        if classes < 1 or not 0 <= (real_label or 0) < max(2, classes):
            raise ModelError("model.classes must be 1 or more, and model.real_label one of its labels.")
        if any(len(values) not in (1, 3) for values in (mean, std) if values is not None) or min(std or [1]) <= 0:
            raise ModelError("model.mean and model.std each need one or three values, and model.std must be above 0.")
        body = create(backbone, False, weights, num_classes=classes, **size_option(backbone, size))
        normalise = Normalise(mean or body.pretrained_cfg["mean"], std or body.pretrained_cfg["std"])
        network = TimmNetwork(body, normalise, real_label or 0)
        freeze_unused(network, network, backbone, size)
        self.set_network(network, pretrained=bool(weights))
        if weights:
            self.remarks.append("These weights were trained elsewhere, so the leak checks do not cover that training.")
