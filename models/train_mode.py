"""Switching a model to train mode for `fit`. Lightning leaves every module in the mode that it finds."""

from typing import override

from lightning import Callback, LightningModule, Trainer
from torch import nn


def is_frozen(module: nn.Module) -> bool:
    """Return True if the module has parameters, and none of them requires a gradient."""
    return {parameter.requires_grad for parameter in module.parameters()} == {False}


def enable_train_mode(module: nn.Module) -> None:
    """Call `train()` on each outermost module in eval mode, as `from_pretrained` and `load_model` return them.

    Such a module stays in eval mode if it is frozen. Inside one that is not, so does frozen batch normalisation.
    """
    if module.training:
        for child in module.children():
            enable_train_mode(child)
    elif not is_frozen(module):
        norms = [layer for layer in module.modules() if getattr(layer, "track_running_stats", False)]
        frozen_norms = [layer for layer in norms if not layer.training and is_frozen(layer)]
        module.train()
        for layer in frozen_norms:
            layer.eval()


class TrainMode(Callback):
    """Applies `enable_train_mode` before training."""

    @override
    def on_fit_start(self, trainer: Trainer, module: LightningModule) -> None:
        enable_train_mode(module)
