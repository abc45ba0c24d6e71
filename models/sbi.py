"""SBI (Shiohara and Yamasaki, CVPR 2022): an EfficientNet that is trained by sharpness-aware minimisation.

Its training fakes, the self-blended images, are made by the DataModule.
"""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, distributed
from torch.func import functional_call
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from models.backbone import Normalise
from models.detector import Batch, with_defaults
from models.distributed import get_world_size
from models.efficientnet import efficientnet_as_timm, efficientnet_body
from models.errors import ModelError
from models.frame_network import FrameNetwork, PublishedDetector, State, part


class LateDecay(LambdaLR):
    """Keeps the learning rate until `start`, a share of the training, and then lowers it linearly to 0."""

    def __init__(self, optimizer: Optimizer, total_steps: int, start: float = 0.75) -> None:
        if not 0 <= start < 1:
            raise ValueError("start must be from 0 to below 1")
        super().__init__(optimizer, lambda step: min(1, (1 - step / total_steps) / (1 - start)))


class SBI(PublishedDetector):
    """SBI's network and optimiser, by default as its authors train it.

    Args:
        rho: How far sharpness-aware minimisation (Foret et al. 2021) moves the weights uphill. 0 turns it off.
        optimisation: See `Detector`.
    """

    def __init__(
        self,
        *,
        backbone: str = "tf_efficientnet_b4.ap_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 380,
        dropout: float = 0.4,
        rho: float = 0.05,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="sgd", lr=1e-3, weight_decay=0.0))
        if rho < 0:
            raise ModelError(f"model.rho must be 0 or more, not {rho}.")
        self.rho = rho
        # The authors give it pixels from 0 to 1, although its ImageNet training had -1 to 1.
        network = FrameNetwork(efficientnet_body(backbone, pretrained, weights), size, Normalise(), dropout=dropout)
        self.set_network(network, pretrained or bool(weights))

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Return the loss a step uphill from the weights. Its gradient is the one that SAM applies to them.

        Doing this here, and not in an optimizer, keeps gradient accumulation and float16 loss scaling correct.
        """
        losses = super().losses(batch)
        if not self.rho:
            return losses
        weights = {name: weight for name, weight in self.network.named_parameters() if weight.requires_grad}
        gradients = torch.autograd.grad(losses["label_loss"], list(weights.values()))
        uphill = torch.cat([gradient.flatten() for gradient in gradients])
        if get_world_size() > 1:  # All devices take the step of the whole batch.
            distributed.all_reduce(uphill)
        steps = (uphill * (self.rho / (uphill.norm() + 1e-12))).split([one.numel() for one in gradients])
        # A clone keeps a 1x1 kernel's channels-last strides, which `+` drops and DDP expects of its gradient.
        moved = {name: weight.clone() for name, weight in weights.items()}
        for weight, step in zip(moved.values(), steps, strict=True):
            weight.add_(step.view(weight.shape))
        return {"label_loss": self.label_loss(functional_call(self.network, moved, batch["images"]), batch)}

    def from_authors(self, state: State) -> State:
        return efficientnet_as_timm(part(state, "net."), self.network.body) | part(state, "net._fc.", "head.linear.")
