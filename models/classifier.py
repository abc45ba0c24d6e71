"""A pretrained network with a new head: the flow model, the full-frame paper's baselines, and Xception on faces."""

from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from models.detector import Batch, Detector, Logit, with_defaults
from models.errors import ModelError
from models.pretrained import Pretrained
from models.tuning import Tuning, normalise_length


class ClassifierNetwork(nn.Module):
    def __init__(
        self, backbone: Pretrained, hidden: int, dropout: float, classes: Literal[1, 2], normalise: bool
    ) -> None:
        super().__init__()
        self.backbone, self._normalise = backbone, normalise
        dense = [nn.Linear(backbone.channels, hidden), nn.ReLU(inplace=True)] if hidden else []
        self.head = nn.Sequential(*dense, nn.Dropout(dropout), Logit(hidden or backbone.channels, classes))

    def forward(self, batch: Batch) -> Tensor:
        features = self.backbone(batch)
        return self.head(normalise_length(features) if self._normalise else features)


class Classifier(Detector):
    """By default the flow paper's model (Nassif et al. 2022).

    Args:
        hidden: The width of a new dense layer before the output, or 0 for none.
        classes: 2 for a softmax, 1 for a sigmoid.
        normalise_features: Give every feature vector the same length.
        trained_convolutions, without_last_dense, tuning: See `Pretrained`.
        optimisation: See `Detector`.
    """

    def __init__(
        self,
        *,
        backbone: str = "vgg16.tv_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 224,
        trained_convolutions: int | None = 2,
        without_last_dense: bool = False,
        tuning: Tuning = "full",
        normalise_features: bool = False,
        hidden: int = 0,
        dropout: float = 0.2,
        classes: Literal[1, 2] = 2,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=1e-4, weight_decay=0.0))
        if hidden < 0 or not 0 <= dropout < 1:
            raise ModelError("model.hidden must be 0 or more, and model.dropout from 0 to below 1.")
        encoder = Pretrained(
            backbone, size, pretrained, weights, trained_convolutions, True, without_last_dense, tuning
        )
        self.set_network(
            ClassifierNetwork(encoder, hidden, dropout, classes, normalise_features), pretrained or bool(weights)
        )

    @property
    def frozen_prefix(self) -> Pretrained | None:
        return self.network.backbone if self.network.backbone.is_partly_frozen else None

    def forward(self, batch: Batch) -> Tensor:
        return self.per_sample(self.network, batch)
