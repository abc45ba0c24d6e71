"""The 3D CNN, the CNN-LSTM and their ensemble (Eaton and Naghavi 2020), on sequences of small faces."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from models.detector import Batch, Detector, Logit, with_defaults
from models.errors import ModelError

WIDTHS = (1, 1, 2, 2, 4, 4, 8, 8)
HALVED_AFTER = (2, 4, 6)
REDUCTION = 2 ** len(HALVED_AFTER)
OPTIMISATION = {"optimizer": "adam", "lr": 5e-4, "lr_factors": (1.0, 0.4, 0.2)}


class SafeConv3d(nn.Conv3d):
    """A 3x3x3 convolution with padding 1.

    On a CPU in bfloat16, torch 2.14 gives wrong weight gradients when it pads exactly two frames, so we pad those.
    """

    def forward(self, features: Tensor) -> Tensor:
        if features.shape[2] != 2:
            return super().forward(features)
        return F.conv3d(F.pad(features, (0, 0, 0, 0, 1, 1)), self.weight, self.bias, padding=(0, 1, 1))


def _stack(width: int, convolution: type, norm: type, pool: type, *sides: int) -> nn.Sequential:
    if width < 1 or min(sides) < REDUCTION:
        raise ModelError(f"this model needs a width of 1 or more, and a size and length of {REDUCTION} or more.")
    layers: list[nn.Module] = [norm(3)]
    channels = 3
    for number, multiple in enumerate(WIDTHS, 1):
        layers += [convolution(channels, width * multiple, 3, padding=1), norm(width * multiple), nn.LeakyReLU()]
        layers += [pool(2)] if number in HALVED_AFTER else []
        channels = width * multiple
    return nn.Sequential(*layers, nn.Flatten())


class Conv3dNetwork(nn.Module):
    def __init__(self, size: int, frames: int, width: int) -> None:
        super().__init__()
        self.features = _stack(width, SafeConv3d, nn.BatchNorm3d, nn.MaxPool3d, size, frames)
        self.head = Logit(width * WIDTHS[-1] * (frames // REDUCTION) * (size // REDUCTION) ** 2, classes=1)

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, T, 3, S, S] bytes to [B] logits."""
        return self.head(self.features(images.transpose(1, 2) / 255))


class ConvLSTMNetwork(nn.Module):
    def __init__(self, size: int, width: int, hidden: int, layers: int) -> None:
        super().__init__()
        self.features = _stack(width, nn.Conv2d, nn.BatchNorm2d, nn.MaxPool2d, size)
        self.lstm = nn.LSTM(width * WIDTHS[-1] * (size // REDUCTION) ** 2, hidden, layers, batch_first=True)
        self.head = Logit(hidden, classes=1)

    def forward(self, images: Tensor) -> Tensor:
        """Map [B, T, 3, S, S] bytes to [B] logits, from the last step."""
        features = self.features(images.flatten(0, 1) / 255).unflatten(0, images.shape[:2])
        if not (features.is_cpu and self.training):
            return self.head(self.lstm(features)[0][:, -1])
        with torch.autocast("cpu", enabled=False):  # Its backward pass is slower in bfloat16.
            return self.head(self.lstm(features.float())[0][:, -1])


class CNN3D(Detector):
    def __init__(self, *, size: int = 32, frames: int = 32, width: int = 16, **optimisation: Any) -> None:
        super().__init__(**with_defaults(optimisation, **OPTIMISATION, weight_decay=1e-4))
        self.set_network(Conv3dNetwork(size, frames, width))


class CNNLSTM(Detector):
    def __init__(
        self, *, size: int = 32, width: int = 8, hidden: int = 1024, layers: int = 4, **optimisation: Any
    ) -> None:
        super().__init__(**with_defaults(optimisation, **OPTIMISATION, weight_decay=5e-4))
        self.set_network(ConvLSTMNetwork(size, width, hidden, layers))


class Members(nn.ModuleDict):
    def forward(self, images: Tensor) -> Tensor:
        """Return [B, members] logits."""
        return torch.stack([member(images) for member in self.values()], dim=1)


class SequenceEnsemble(Detector):
    """The mean of both networks' logits. They get the same batches, but each has its own loss and weight decay.

    `width` is the 3D CNN's, and the CNN-LSTM has half of it.
    """

    def __init__(
        self,
        *,
        size: int = 32,
        frames: int = 32,
        width: int = 16,
        hidden: int = 1024,
        layers: int = 4,
        lstm_weight_decay: float = 5e-4,
        **optimisation: Any,
    ) -> None:
        super().__init__(**with_defaults(optimisation, **OPTIMISATION, weight_decay=1e-4))
        self.lstm_weight_decay = lstm_weight_decay
        cnn3d, cnn_lstm = Conv3dNetwork(size, frames, width), ConvLSTMNetwork(size, width // 2, hidden, layers)
        self.set_network(Members({"cnn3d": cnn3d, "cnn_lstm": cnn_lstm}))

    def forward(self, batch: Batch) -> Tensor:
        return super().forward(batch).mean(dim=1)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        logits = self.network(batch["images"]).unbind(1)
        return {f"{name}_loss": self.label_loss(own, batch) for name, own in zip(self.network, logits, strict=True)}

    def parameter_groups(self) -> list[dict[str, Any]]:
        lstm = {"params": list(self.network.cnn_lstm.parameters()), "weight_decay": self.lstm_weight_decay}
        return [{"params": [*self.network.cnn3d.parameters(), *self.criterion.parameters()]}, lstm]
