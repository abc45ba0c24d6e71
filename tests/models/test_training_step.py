"""What holds for a training step of every family, shown without a GPU."""

from functools import partial

import pytest
import torch
from lightning import Callback, Trainer
from torch import nn
from torch.overrides import TorchFunctionMode

from models.classifier import Classifier
from models.cnn_rnn import CNNRNN
from models.detector import Detector
from models.dianet import DIANet
from models.flow_variants import FlowVariant
from models.full_frame import FullFrameCNN
from models.mesonet import MesoNet
from models.sequence import SequenceEnsemble

pytestmark = pytest.mark.filterwarnings("ignore")
RESNET = {"backbone": "test_resnet", "pretrained": False, "size": 32}
# How to build each family, and the frames in one of its samples.
FAMILIES = {
    "dianet": (partial(DIANet, **RESNET, width=8), ()),
    "classifier": (partial(Classifier, **RESNET), ()),
    "cnn_rnn": (partial(CNNRNN, **RESNET, hidden=4), (2,)),
    "flow_variant": (partial(FlowVariant, **RESNET, variant=4), ()),
    "full_frame": (partial(FullFrameCNN, size=32, filters=(2, 2)), ()),
    "mesonet": (partial(MesoNet, size=32), ()),
    "ensemble": (partial(SequenceEnsemble, size=32, frames=8, width=2, hidden=4, layers=1), (8,)),
}
# The first three losses, as version 0.1.0 computed them.
LOSSES = {
    "dianet": [0.6896, 0.7047, 0.71],
    "classifier": [0.6512, 0.7685, 0.6322],
    "cnn_rnn": [0.6154, 0.5751, 0.54],
    "flow_variant": [0.4669, 0.2509, 0.0998],
    "full_frame": [0.8359, 0.9794, 1.0672],
    "mesonet": [1.1882, 0.809, 0.7409],
    "ensemble": [1.4663, 1.1863, 1.0002],
}


def seeded(family, **settings):
    torch.manual_seed(0)
    (build, frames), numbers = FAMILIES[family], torch.arange(4)
    model, images = build(**settings), torch.randint(256, (4, *frames, 3, 32, 32), dtype=torch.uint8)
    pairs = {"landmarks": torch.rand(4, 5, 2), "target": numbers, "reference": numbers ^ 1}
    return model, {"images": images, "label": numbers % 2, **pairs}


class HostReads(TorchFunctionMode):
    """Lists the calls that would make the host wait for a GPU."""

    WAITING = ("item", "tolist", "numpy", "cpu", "nonzero", "unique", "__bool__", "__float__", "__int__")

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        if getattr(function, "__name__", "") in self.WAITING:
            self.calls.append(function.__name__)
        return function(*arguments, **keywords or {})


class Steps(Callback):
    def __init__(self):
        self.losses, self.reads = [], HostReads()

    def on_train_batch_start(self, trainer, module, batch, number):
        torch.manual_seed(number)
        self.reads.__enter__()

    def on_before_optimizer_step(self, *_):
        self.reads.__exit__(None, None, None)  # On a CPU, an optimizer reads its own step counter.

    def on_train_batch_end(self, trainer, module, outputs, *_):
        self.losses.append(outputs["loss"].item())


def three_steps(model, batch):
    steps, quiet = Steps(), {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = Trainer(accelerator="cpu", max_epochs=1, callbacks=[steps], enable_model_summary=False, **quiet)
    trainer.fit(model, torch.utils.data.DataLoader([batch] * 3, batch_size=None))
    return steps


@pytest.mark.parametrize("family", FAMILIES)
def test_losses_under_a_fixed_seed_stay_the_same_and_no_step_waits_for_the_device(family):
    steps = three_steps(*seeded(family))
    assert steps.losses == pytest.approx(LOSSES[family], abs=1e-3)
    assert steps.reads.calls == []


def test_a_step_that_reads_a_value_is_noticed():
    model, batch = seeded("mesonet")
    model.register_forward_hook(lambda _, inputs, logits: logits * logits.max().item())
    assert three_steps(model, batch).reads.calls == ["item"] * 3


class OwnRNN(Detector):
    def __init__(self):
        super().__init__()
        self.set_network(nn.LSTM(2, 2))


@pytest.mark.parametrize("family", ["cnn_rnn", "ensemble", "own"])
def test_rnn_runs_in_float32_outside_cudas_autocast(family, monkeypatch):
    model = OwnRNN() if family == "own" else seeded(family)[0]
    rnn, seen = next(layer for layer in model.modules() if isinstance(layer, nn.RNNBase)), []
    name = rnn.mode.lower()

    def kernel(features, *arguments):
        seen.append((features.dtype, torch.is_autocast_enabled("cuda")))
        return getattr(torch, name)(features.float(), *arguments)

    monkeypatch.setattr(torch._VF, name, kernel, raising=False)
    torch.set_autocast_enabled("cuda", True)
    try:
        rnn(torch.ones(1, 3, rnn.input_size, dtype=torch.bfloat16))
        assert torch.is_autocast_enabled("cuda")
    finally:
        torch.set_autocast_enabled("cuda", False)
    assert seen == [(torch.float32, False)]
