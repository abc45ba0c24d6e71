import re
from types import SimpleNamespace

import pytest
import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import TQDMProgressBar
from torch.utils.data import DataLoader

from datamodules import progress
from experiments.training.progress import with_progress

SECONDS_PER_BATCH = 20


class Counting(LightningModule):
    """Its loss is the number of batches it has seen, and each batch moves the clock on."""

    def __init__(self, clock):
        super().__init__()
        self.weight, self.clock, self.seen = torch.nn.Parameter(torch.zeros(())), clock, 0

    def training_step(self, batch):
        self.test_step(batch)
        self.seen += 1
        return self.weight * 0 + self.seen

    def test_step(self, batch):
        self.clock.now += SECONDS_PER_BATCH

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters())


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(progress, "time", clock)
    return clock


def batches():
    return DataLoader([{"label": torch.zeros(40)}] * 4, batch_size=None)


def trainer(bar=False, callbacks=(), **arguments):
    quiet = {"logger": False, "enable_checkpointing": False, "enable_model_summary": False}
    return Trainer(accelerator="cpu", **with_progress(callbacks, bar, "seed-0"), **quiet, **arguments)


def lines(capsys):
    return [line.strip() for line in capsys.readouterr().err.splitlines() if line.startswith("  seed-0")]


@pytest.mark.parametrize("accumulated", [1, 2])
def test_log_gets_a_line_a_minute_with_the_mean_loss_the_speed_and_the_time_left(clock, capsys, accumulated):
    trainer(max_epochs=2, accumulate_grad_batches=accumulated).fit(Counting(clock), batches())
    assert lines(capsys) == [
        "seed-0: epoch 0, batch 3 of 4, loss 2.0000, 2.0 samples/s, up to 2 min left",
        "seed-0: epoch 1, batch 2 of 4, loss 5.0000, 2.0 samples/s, up to 40 s left",
    ]


def test_resumed_training_counts_only_the_work_that_is_left(clock, capsys):
    first = trainer(max_epochs=1)
    first.fit(Counting(clock), batches())
    first.save_checkpoint("last.ckpt")
    capsys.readouterr()
    trainer(max_epochs=2).fit(Counting(clock), batches(), ckpt_path="last.ckpt")
    assert lines(capsys) == ["seed-0: epoch 1, batch 3 of 4, loss 2.0000, 2.0 samples/s, up to 20 s left"]


def test_scoring_and_preparing_get_a_line_a_minute_too(clock, capsys):
    trainer().test(Counting(clock), batches(), verbose=False)
    assert lines(capsys) == ["seed-0: scoring, batch 3 of 4, about 20 s left"]
    for _ in progress.with_bar(range(5), 5, "faces"):
        clock.now += SECONDS_PER_BATCH
    assert "faces: 3 of 5, 3.0 a minute, about 40 s left" in capsys.readouterr().err


def test_bar_shows_the_loss(clock, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    trainer(bar=True, max_steps=1).fit(Counting(clock), batches())
    assert re.search(r"Epoch 0.*loss: 1\.000", capsys.readouterr().err)


@pytest.mark.parametrize("terminal", [False, True])
def test_users_own_bar_replaces_ours(terminal):
    own = TQDMProgressBar()
    assert trainer(bar=terminal, callbacks=[own]).progress_bar_callback is own


def test_train_prints_the_lines_when_standard_error_is_no_terminal(frametell, monkeypatch):
    monkeypatch.setattr(progress, "LOG_EVERY_SECONDS", 0)
    frametell("train", "scale=smoke", "output=mine")
    assert re.search(r"epoch 0, batch 1 of \d+, loss 0\.\d+, [\d.,]+ samples/s, up to \d+ s left", frametell.err)
