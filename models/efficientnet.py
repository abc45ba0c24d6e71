"""EfficientNet-B4 (Tan and Le 2019) as DeepfakeBench trains it, and the body that SBI shares."""

from pathlib import Path
from typing import Any

from timm.layers import Conv2dSame, get_same_padding
from torch import Tensor, nn
from torch.nn import functional as F

from models.backbone import Normalise, create
from models.detector import with_defaults
from models.errors import ModelError
from models.frame_network import FrameNetwork, PublishedDetector, State, part

PADDED_FOR = 380  # px
DROP_PATH = 0.2


class PaddedConv(nn.Conv2d):
    """A convolution that may have one more pixel of padding after the image than before it."""

    sides: tuple[int, ...]

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(F.pad(features, self.sides))


def efficientnet_body(name: str, pretrained: bool, weights: str | Path | None) -> Any:
    """Create an EfficientNet that pads as the authors' library does: for 380 px, whatever the input's size."""
    if "efficientnet" not in name:
        raise ModelError(f"this recipe needs an EfficientNet, not {name}. For other backbones, use experiment=resnet.")
    body, side = create(name, pretrained, weights, num_classes=0, drop_path_rate=DROP_PATH), PADDED_FOR
    for layer in body.modules():
        if isinstance(layer, Conv2dSame):  # timm uses these only where the stride is 2.
            total = get_same_padding(side, layer.kernel_size[0], stride=2, dilation=1)
            layer.__class__, layer.sides = PaddedConv, (total // 2, total - total // 2) * 2  # type: ignore[assignment]
            side = (side + 1) // 2
    return body


def efficientnet_as_timm(state: State, body: nn.Module) -> State:
    """Convert a network of the efficientnet_pytorch library. It has timm's tensors in timm's order."""
    theirs = [value for key, value in state.items() if not key.startswith("_fc.")]
    if len(theirs) != len(ours := body.state_dict(prefix="body.")):
        raise ValueError(f"its EfficientNet has {len(theirs)} tensors, and ours {len(ours)}")
    return dict(zip(ours, theirs, strict=True))


class EfficientNet(PublishedDetector):
    """DeepfakeBench's baseline. As there, the first convolution has no padding and starts from random weights."""

    def __init__(
        self,
        *,
        backbone: str = "tf_efficientnet_b4.aa_in1k",
        pretrained: bool = True,
        weights: str | Path | None = None,
        size: int = 256,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="adam", lr=2e-4, weight_decay=5e-4))
        body = efficientnet_body(backbone, pretrained, weights)
        body.conv_stem = nn.Conv2d(3, body.conv_stem.out_channels, 3, stride=2, bias=False)
        self.set_network(FrameNetwork(body, size, Normalise([0.5], [0.5])), pretrained or bool(weights))

    def from_authors(self, state: State) -> State:
        body = efficientnet_as_timm(part(state, "backbone.efficientnet."), self.network.body)
        return body | part(state, "backbone.last_layer.", "head.linear.")
