"""How much of a pretrained encoder is trained."""

from typing import Literal

from torch import Tensor, nn
from torch.nn import functional as F

from models.errors import ModelError

Tuning = Literal["full", "layernorm", "frozen"]


def freeze_for_tuning(body: nn.Module, tuning: Tuning, name: str) -> None:
    """Freeze nothing, all but the layer norms, or everything."""
    if tuning == "full":
        return
    norms = [module for module in body.modules() if isinstance(module, nn.LayerNorm)]
    if tuning == "layernorm" and not norms:
        raise ModelError(f"model.tuning=layernorm is for ViTs, and {name} has no layer norm. Set full or frozen.")
    free = {parameter for norm in norms for parameter in norm.parameters()} if tuning == "layernorm" else set()
    for parameter in body.parameters():
        parameter.requires_grad_(parameter.requires_grad and parameter in free)


def normalise_length(features: Tensor) -> Tensor:
    """Scale each vector of [N, C, ...] features to length sqrt(C), so that its entries are near 1 in size."""
    return F.normalize(features, dim=1) * features.shape[1] ** 0.5
