"""A timm network whose first layers can be frozen. The frozen part can run alone, so its output can be cached."""

import hashlib
import inspect
import math
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from models.backbone import Normalise, create, freeze_unused, size_option
from models.detector import Batch, in_chunks
from models.errors import ModelError
from models.tuning import Tuning, freeze_for_tuning


class _Tracer(fx.Tracer):
    """Looks only into modules that hold convolutions, which keeps nearly every network traceable."""

    traced_func_name = "forward_features"

    def is_leaf_module(self, module: nn.Module, name: str) -> bool:
        return not any(isinstance(inner, nn.Conv2d) for inner in module.modules() if inner is not module)


class _DenseConv(nn.Conv2d):
    """timm writes VGG's dense layers as convolutions. If the kernel covers the input, F.linear is much faster."""

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[-2:] != self.kernel_size:
            return super().forward(features)
        features, weight = (tensor.permute(0, 2, 3, 1).flatten(1) for tensor in (features, self.weight))
        return F.linear(features, weight, self.bias)[..., None, None]


class Pretrained(nn.Module):
    """Maps a batch to the network's last feature map, or with `pooled` to the input of its classifier.

    Args:
        trained_convolutions: Train this many of the last convolutions and all that follows them. 0 freezes the whole
            network, and None trains all of it.
        without_last_dense: Drop VGG's second dense layer.
        tuning: Which parameters of the trained layers are updated: all, the layer norms, or none.
    """

    def __init__(
        self,
        name: str,
        size: int,
        pretrained: bool,
        weights: str | Path | None,
        trained_convolutions: int | None,
        pooled: bool = True,
        without_last_dense: bool = False,
        tuning: Tuning = "full",
    ) -> None:
        super().__init__()
        self.body = create(name, pretrained, weights, num_classes=0, **size_option(name, size))
        self.normalise = Normalise(self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"])
        self.needs_images = False
        self._name, self._pooled, self._size, self._tuning = name, pooled, size, tuning
        self._adapt_dense_layers(without_last_dense)
        self._graphs: tuple[fx.GraphModule, fx.GraphModule] | None = None
        self._shapes: list[torch.Size] = []
        self._frozen: list[str] = []
        self.eval()
        if (trained_convolutions or 0) < 0:
            raise ModelError("model.trained_convolutions must be 0 or more, or null for all.")
        freeze_for_tuning(self.body, tuning, name)
        if trained_convolutions == 0 or tuning == "frozen":
            self._frozen = [""]
        elif 0 < (trained_convolutions or 0) < sum(isinstance(one, nn.Conv2d) for one in self.body.modules()):
            self._cut(trained_convolutions or 0)
        for path in self._frozen:
            self.body.get_submodule(path).requires_grad_(False)
        self.channels: int = freeze_unused(self, lambda images: self({"images": images}), name, size).shape[1]
        self.train()

    @property
    def is_partly_frozen(self) -> bool:
        return bool(self._frozen)

    def train(self, mode: bool = True) -> Self:
        """Frozen layers stay in evaluation mode, so their batch norm keeps its statistics and uses them."""
        super().train(mode)
        for path in self._frozen if self._tuning == "full" else [""]:
            self.body.get_submodule(path).eval()
        return self

    def digest(self) -> str:
        """Hash the frozen part, to name its cached features."""
        digest = hashlib.sha256(repr((self._name, self._pooled, self._frozen, self._shapes)).encode())
        for module in (self.normalise, *map(self.body.get_submodule, self._frozen)):
            for name, tensor in module.state_dict().items():
                digest.update(name.encode() + tensor.cpu().double().numpy().tobytes())
        return digest.hexdigest()

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """Map [N, 3, S, S] bytes to [N, D]: all outputs of the frozen part, flattened and concatenated."""

        def frozen(images: Tensor) -> list[Tensor]:
            maps = self._run(0, self.normalise(images)) if self._graphs else [self._whole(images)]
            self._shapes = [one.shape[1:] for one in maps]
            return [torch.cat([one.movedim(1, -1).flatten(1) for one in maps], dim=1)]

        return in_chunks(False, self._size**2, frozen, images)[0]

    def forward(self, batch: Batch) -> Tensor:
        if not self._frozen or ("images" in batch and batch["images"].requires_grad):
            return self._whole(batch["images"])
        features = batch["features"] if "features" in batch else self.features(batch["images"])
        parts = features.split([math.prod(shape) for shape in self._shapes], dim=1)
        maps = [
            part.unflatten(1, (*shape[1:], shape[0])).contiguous().movedim(-1, 1)
            for part, shape in zip(parts, self._shapes, strict=True)
        ]
        return self._end(self._run(1, *maps)) if self._graphs else maps[0]

    def _whole(self, images: Tensor) -> Tensor:
        return self._end(self.body.forward_features(self.normalise(images)))

    def _end(self, last_map: Tensor) -> Tensor:
        return self.body.forward_head(last_map, pre_logits=True) if self._pooled else last_map

    def _run(self, part: int, *inputs: Tensor) -> Any:
        assert self._graphs is not None
        # Layers are looked up by name at each run, so they can be swapped, as for synchronised batch norm.
        return type(self._graphs[part]).forward(self.body, *inputs)

    def _cut(self, trained_convolutions: int) -> None:
        """Split the traced network into a frozen graph and a trained graph."""
        try:
            nodes = list(_Tracer().trace(self.body, concrete_args=self._default_arguments()).nodes)
        except Exception as error:  # Tracing runs the network's own code on proxy values, which can fail in any way.
            raise ModelError(
                f"{self._name} cannot be partly frozen ({error}). Set model.trained_convolutions=0 or null."
            ) from error
        layers = {node: self.body.get_submodule(str(node.target)) for node in nodes if node.op == "call_module"}
        convolutions = [node for node, layer in layers.items() if isinstance(layer, nn.Conv2d)]
        if len(convolutions) <= trained_convolutions:
            return
        cut = nodes.index(convolutions[-trained_convolutions])
        before, after = nodes[:cut], nodes[cut:]
        crossing = [node for node in before if not set(node.users).isdisjoint(after)]
        first, second = fx.Graph(), fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        for node in before:
            copies[node] = first.node_copy(node, copies.__getitem__)
        first.output([copies[node] for node in crossing])
        copies = {node: second.placeholder(node.name) for node in crossing}
        for node in after:
            copies[node] = second.node_copy(node, copies.__getitem__)
        self._graphs = fx.GraphModule(self.body, first), fx.GraphModule(self.body, second)
        shared = {layers[node] for node in after if node in layers}
        self._frozen = [str(node.target) for node in before if node in layers and layers[node] not in shared]

    def _default_arguments(self) -> dict[str, Any]:
        parameters = inspect.signature(self.body.forward_features).parameters.values()
        return {one.name: one.default for one in parameters if one.default is not one.empty}

    def _adapt_dense_layers(self, without_last_dense: bool) -> None:
        dense: Any = getattr(self.body, "pre_logits", None)
        is_vgg = isinstance(getattr(dense, "fc2", None), nn.Conv2d)
        if is_vgg:
            dense.fc1.__class__ = dense.fc2.__class__ = _DenseConv
            if without_last_dense:
                dense.fc2 = nn.Identity()
            if not self._pooled:
                self.body.pre_logits = nn.Identity()
        elif without_last_dense:
            raise ModelError(f"model.without_last_dense=true is for VGG, and {self._name} has no such layer.")
