"""The loss between a detector's logits and the labels."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.errors import ModelError

LossName = Literal["bce", "focal"]


class FocalLoss(nn.Module):
    """Binary cross-entropy that gives less weight to the easy samples (Lin et al. 2017)."""

    def __init__(self, gamma: float = 2.0) -> None:
        super().__init__()
        self.gamma = gamma

    def forward(self, logits: Tensor, labels: Tensor) -> Tensor:
        from torchvision.ops import sigmoid_focal_loss

        return sigmoid_focal_loss(logits, labels, alpha=-1, gamma=self.gamma, reduction="mean")


def build_loss(loss: LossName | nn.Module) -> nn.Module:
    if isinstance(loss, nn.Module):
        return loss
    if loss not in ("bce", "focal"):
        raise ModelError(f"model.loss cannot be {loss}. Choose bce, focal or an nn.Module.")
    return nn.BCEWithLogitsLoss() if loss == "bce" else FocalLoss()


def apply_loss(criterion: nn.Module, logits: Tensor, labels: Tensor) -> Tensor:
    """Compare [B] logits of fake with [B] labels."""
    if isinstance(criterion, nn.CrossEntropyLoss):
        # It needs a column per class. Given [B] logits, it would take the samples for the classes, with no error.
        fake = labels.to(logits.dtype)
        return criterion(F.pad(logits[:, None], (1, 0)), torch.stack([1 - fake, fake], dim=1)).mean()
    return criterion(logits, labels.float()).mean()
