"""Collecting embeddings: the features that go into a model's last layer."""

from collections import defaultdict
from typing import Any, override

import numpy as np
import torch
from lightning import Callback, LightningModule, Trainer
from torch import Tensor, nn
from torch.nn import functional as F

from models.detector import Logit
from models.scores import from_all_ranks

MAX_WIDTH = 4096  # Wider features, such as a flattened feature map, are averaged down to this many.

type TrackKey = tuple[int, int, int]  # evaluation, video, track


class EmbeddingCollector(Callback):
    """Keeps each track's mean embedding in a test pass. An ensemble's is its members' side by side."""

    def __init__(self) -> None:
        self.enabled = False
        self.means: dict[TrackKey, np.ndarray] = {}
        self._totals: dict[TrackKey, tuple[np.ndarray, int]] = {}
        self._inputs: dict[nn.Module, list[Tensor]] = defaultdict(list)
        self._hooks: list[Any] = []

    @override
    def on_test_start(self, trainer: Trainer, module: LightningModule) -> None:
        if self.enabled:
            self._hooks = [layer.register_forward_pre_hook(self._keep) for layer in last_layers(module)]

    def _keep(self, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        features = inputs[0].flatten(1).float()
        self._inputs[layer].append(F.adaptive_avg_pool1d(features, min(MAX_WIDTH, features.shape[1])).cpu())

    @override
    def on_test_batch_end(self, *arguments: Any, **_: Any) -> None:
        if not self.enabled:
            return
        batch = arguments[3]
        embeddings = torch.cat([torch.cat(chunks) for chunks in self._inputs.values()], dim=1).numpy()
        self._inputs.clear()
        keys = zip(*(batch[name].tolist() for name in ("evaluation", "video", "track")), strict=True)
        for key, embedding in zip(keys, embeddings, strict=True):
            total, count = self._totals.get(key, (0, 0))
            self._totals[key] = total + embedding, count + 1

    @override
    def on_test_end(self, trainer: Trainer, module: LightningModule) -> None:
        for hook in self._hooks:
            hook.remove()
        ranks = from_all_ranks(self._totals) if self.enabled else []
        self.means = {key: total / count for totals in ranks for key, (total, count) in totals.items()}
        self._hooks, self._totals = [], {}


def last_layers(model: nn.Module) -> list[nn.Module]:
    """Find a model's `Logit` layers, or else its last linear layer."""
    logits: list[nn.Module] = [layer for layer in model.modules() if isinstance(layer, Logit)]
    linear: list[nn.Module] = [layer for layer in model.modules() if isinstance(layer, nn.Linear)]
    return logits or linear[-1:]
