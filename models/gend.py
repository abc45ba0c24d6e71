"""GenD (Yermakov et al. 2025): CLIP with only its layer norms tuned, and its features kept on the unit sphere."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CosineAnnealingWarmRestarts

from models.backbone import create, size_option
from models.detector import Batch, with_defaults
from models.distributed import gather_batch
from models.frame_network import FrameNetwork, PublishedDetector, State, clip_as_timm, part
from models.tuning import Tuning, freeze_for_tuning

CLIP_L14 = "vit_large_patch14_clip_quickgelu_224.openai"
LOSS_WEIGHTS = {"uniformity": 0.5, "alignment": 0.1}


def sphere_losses(features: Tensor, labels: Tensor) -> dict[str, Tensor]:
    """Uniformity spreads [B, C] unit vectors apart. Alignment draws those with the same label together.

    Both are means over the pairs of samples, so they take the batch of all ranks.
    """
    features, labels = gather_batch(features, labels)
    with torch.autocast(features.device.type, enabled=False):
        first, second = torch.triu_indices(len(features), len(features), offset=1, device=features.device)
        squared_distances = (2 - 2 * features @ features.T)[first, second]
    same = labels[first] == labels[second]
    return {
        "uniformity": (-2 * squared_distances).exp().mean().log(),
        "alignment": (squared_distances * same).sum() / same.sum().clamp(min=1),
    }


class CosineRestarts(CosineAnnealingWarmRestarts):
    """Divides the training into equal cycles. In each, the learning rate falls along a cosine to `min_lr`."""

    def __init__(self, optimizer: Optimizer, total_steps: int, cycles: int = 3, min_lr: float = 1e-5) -> None:
        if cycles < 1:
            raise ValueError("cycles must be 1 or more")
        super().__init__(optimizer, T_0=-(-total_steps // cycles), eta_min=min_lr)


class SphereNetwork(FrameNetwork):
    def features(self, images: Tensor) -> Tensor:
        return F.normalize(super().features(images).float(), dim=1)


class GenD(PublishedDetector):
    """GenD, by default as its authors train it.

    Args:
        tuning: Which of the backbone's parameters are trained: all, the layer norms, or none.
        optimisation: See `Detector`. The losses are `label_loss`, `uniformity` and `alignment`.
    """

    def __init__(
        self,
        *,
        backbone: str = CLIP_L14,
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 224,
        tuning: Tuning = "layernorm",
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adamw", lr=3e-4, weight_decay=0.0))
        self.loss_weights = LOSS_WEIGHTS | self.loss_weights
        body = create(backbone, pretrained, weights, num_classes=0, **size_option(backbone, size))
        freeze_for_tuning(body, tuning, backbone)
        self.set_network(SphereNetwork(body, size), pretrained or bool(weights))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        features = self.network.features(batch["images"])
        label_loss = self.label_loss(self.network.head(features), batch)
        return {"label_loss": label_loss} | sphere_losses(features, batch["label"])

    def from_authors(self, state: State) -> State:
        return clip_as_timm(part(state, "feature_extractor.vision_model.")) | part(state, "model.", "head.")
