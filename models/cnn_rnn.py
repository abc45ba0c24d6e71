"""A CNN with a bidirectional GRU over a few consecutive faces (Sabir et al. 2019), one of DIANet's baselines."""

from pathlib import Path
from typing import Any

from torch import Tensor, nn

from models.detector import Detector, Logit, with_defaults
from models.pretrained import Pretrained


class RecurrentNetwork(nn.Module):
    def __init__(self, backbone: Pretrained, hidden: int) -> None:
        super().__init__()
        self.backbone = backbone
        self.gru = nn.GRU(backbone.channels, hidden, batch_first=True, bidirectional=True)
        self.head = Logit(2 * hidden, classes=2)

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, T, 3, S, S] bytes to [B] logits, from the last state of each direction."""
        features = self.backbone({"images": images.flatten(0, 1)}).unflatten(0, images.shape[:2])
        return self.head(self.gru(features.float())[1].transpose(0, 1).flatten(1))


class CNNRNN(Detector):
    def __init__(
        self,
        *,
        backbone: str = "densenet121.tv_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 224,
        hidden: int = 256,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=1e-4, weight_decay=0.0))
        encoder = Pretrained(backbone, size, pretrained, weights, trained_convolutions=None)
        self.set_network(RecurrentNetwork(encoder, hidden), pretrained or bool(weights))
