import pytest
import torch
from lightning import Trainer
from torch import nn

from models.detector import Detector

pytestmark = pytest.mark.filterwarnings("ignore")


def build_encoder():
    """Return layers in eval mode, as `from_pretrained` does."""
    return nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout()).eval()


class Encoders(Detector):
    def __init__(self):
        super().__init__()
        encoders = {name: build_encoder() for name in ("trained", "frozen", "frozen_norm")}
        encoders["frozen"].requires_grad_(False)
        encoders["frozen_norm"][1].requires_grad_(False)
        self.set_network(nn.ModuleDict(encoders))

    def forward(self, batch):
        self.modes = {name: [layer.training for layer in encoder] for name, encoder in self.network.items()}
        return sum(encoder(batch["images"]) for encoder in self.network.values())[:, 0]


def record_training_modes(model):
    loader = torch.utils.data.DataLoader([{"images": torch.rand(4, 2), "label": torch.arange(4) % 2}], batch_size=None)
    Trainer(accelerator="cpu", fast_dev_run=True, enable_progress_bar=False).fit(model, loader)
    return model.modes


def test_only_frozen_modules_stay_in_eval_mode():
    expected = {"trained": [True] * 3, "frozen": [False] * 3, "frozen_norm": [True, False, True]}
    assert record_training_modes(Encoders()) == expected


def test_model_loaded_in_eval_mode_trains_in_train_mode():
    modes = record_training_modes(Encoders().eval())
    assert (modes["trained"], modes["frozen"][1]) == ([True] * 3, False)
