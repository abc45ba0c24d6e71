"""What the published single-frame detectors share: a timm network with a linear head, and their checkpoints."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from models.backbone import Normalise, freeze_unused
from models.detector import Detector, Logit
from models.errors import ModelError
from models.vit import end_at_class_token

type State = dict[str, Tensor]

# The names of Hugging Face's CLIP image encoder, and timm's for the same parts.
CLIP_NAMES = {
    "embeddings.class_embedding": "cls_token",
    "embeddings.position_embedding.weight": "pos_embed",
    "embeddings.patch_embedding": "patch_embed.proj",
    "pre_layrnorm": "norm_pre",
    "post_layernorm": "norm",
    "encoder.layers": "blocks",
    "layer_norm": "norm",
    "self_attn.out_proj": "attn.proj",
    "self_attn.q_proj": "attn.qkv",
}


class FrameNetwork(nn.Module):
    """Maps [B, 3, S, S] bytes to [B] logits of fake.

    Args:
        body: A timm network with no classifier.
        normalise: By default the one that the body's weights were trained with.
        front: Makes the body's input from the normalised images.
    """

    def __init__(
        self,
        body: Any,
        size: int,
        normalise: Normalise | None = None,
        front: nn.Module | None = None,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not 0 <= dropout < 1:
            raise ModelError(f"model.dropout must be from 0 to below 1, not {dropout}.")
        end_at_class_token(body)
        self.normalise = normalise or Normalise(body.pretrained_cfg["mean"], body.pretrained_cfg["std"])
        self.front, self.body, self.dropout = front or nn.Identity(), body, nn.Dropout(dropout)
        channels = freeze_unused(self, self.features, body.pretrained_cfg["architecture"], size).shape[1]
        self.head = Logit(channels, classes=2)

    def features(self, images: Tensor) -> Tensor:
        return self.body(self.front(self.normalise(images)))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.dropout(self.features(images)))


class PublishedDetector(Detector):
    """A detector that loads its authors' checkpoints as well as its own."""

    def from_authors(self, state: State) -> State:
        """Give the tensors of the authors' checkpoint the names that they have in `network`."""
        raise NotImplementedError

    def load_state_dict(self, state_dict: Mapping[str, Any], *positional: Any, **keywords: Any) -> Any:
        if not any(key.startswith("network.") for key in state_dict):
            state_dict = self._converted(state_dict)
        return super().load_state_dict(state_dict, *positional, **keywords)

    def _converted(self, checkpoint: Mapping[str, Any]) -> State:
        problem = f"this file is no checkpoint of {type(self).__name__} as its authors save it"
        remedy = "Check experiment=, and set scale=paper"
        try:
            # SBI saves the weights beside the optimizer's state, and DataParallel adds `module.`.
            theirs = {key.removeprefix("module."): value for key, value in checkpoint.get("model", checkpoint).items()}
            state = self.network.normalise.state_dict(prefix="normalise.") | self.from_authors(theirs)
        except (AttributeError, KeyError, ValueError, RuntimeError) as error:
            raise ModelError(f"{problem} ({type(error).__name__}: {error}). {remedy}.") from error
        own = self.network.state_dict()
        for key in own | state:
            if key not in own or own[key].shape != getattr(state.get(key), "shape", None):
                raise ModelError(f"{problem}, or is of another size: {key} does not match. {remedy}.")
        return {f"network.{key}": value for key, value in state.items()}


def part(state: State, prefix: str, new_prefix: str = "") -> State:
    """Take the tensors whose names start with a prefix, and replace that prefix."""
    return {new_prefix + key.removeprefix(prefix): value for key, value in state.items() if key.startswith(prefix)}


def clip_as_timm(state: State) -> State:
    """Convert Hugging Face's CLIP image encoder. timm has the query, key and value layers joined into one."""
    converted = {}
    for key, value in state.items():
        if ".k_proj." in key or ".v_proj." in key or key.endswith("position_ids"):
            continue
        if ".q_proj." in key:
            value = torch.cat([state[key.replace(".q_proj.", f".{name}_proj.")] for name in "qkv"])
        for theirs, ours in CLIP_NAMES.items():
            key = key.replace(theirs, ours)
        converted[f"body.{key}"] = value.view(1, -1, value.shape[-1]) if key in ("cls_token", "pos_embed") else value
    return converted
