"""Model-A, Model-B and Model-C (Lamichhane et al. 2022): small CNNs on whole frames of any size."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

from models.backbone import Normalise
from models.detector import Detector, Logit, with_defaults
from models.errors import ModelError


class Block(nn.Sequential):
    def __init__(self, inputs: int, filters: int, kernel: int, dropout: float) -> None:
        convolution = nn.Conv2d(inputs, filters, kernel)
        super().__init__(
            convolution, nn.ReLU(inplace=True), nn.BatchNorm2d(filters), nn.MaxPool2d(2), nn.Dropout(dropout)
        )


class FullFrameNetwork(nn.Module):
    def __init__(
        self, shape: tuple[int, int], kernels: Sequence[int], filters: Sequence[int], dropouts: Sequence[float]
    ) -> None:
        super().__init__()
        self.normalise = Normalise()
        self.blocks = nn.Sequential(*map(Block, (3, *filters), filters, kernels, dropouts))
        height, width = shape
        for kernel in kernels:
            height, width = (height - kernel + 1) // 2, (width - kernel + 1) // 2
        if min(height, width) < 1:
            raise ModelError(
                f"{shape[0]}x{shape[1]} frames are too small for kernels {list(kernels)}. Raise samples.size."
            )
        self.head = Logit(height * width * filters[-1], classes=1)

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, 3, H, W] bytes to [B] logits."""
        return self.head(self.blocks(self.normalise(images)).movedim(1, -1).flatten(1))


class FullFrameCNN(Detector):
    """By default Model-B. `kernels`, `filters` and `dropouts` have an entry for each block."""

    def __init__(
        self,
        *,
        size: int | tuple[int, int] = (1080, 1920),
        kernels: Sequence[int] = (11, 5),
        filters: Sequence[int] = (32, 64),
        dropouts: Sequence[float] = (0.8, 0.6),
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, optimizer="rmsprop", weight_decay=0.0))
        if not 0 < len(kernels) == len(filters) == len(dropouts):
            raise ModelError("model.kernels, model.filters and model.dropouts must be equally long.")
        shape = (size, size) if isinstance(size, int) else (size[0], size[1])
        self.set_network(FullFrameNetwork(shape, kernels, filters, dropouts))
