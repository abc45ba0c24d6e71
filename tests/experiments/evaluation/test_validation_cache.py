import json
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from lightning import Callback

from datamodules.samples.datasets import ScoringSet
from experiments.training.callbacks import KeepLast
from models.mesonet import MesoNet
from tests.helpers import run_command

TRAIN = ("train", "scale=smoke", "data.people=12", "samples.scoring_batch_size=4", "trainer.accelerator=cpu")
MESONET = "experiment=mesonet"
EMA = "trainer.callbacks=[{_target_: lightning.pytorch.callbacks.EMAWeightAveraging, decay: 0.5}]"
CACHE_FILE = Path("run/checkpoints/validation.safetensors")


class OffsetDetector(MesoNet):
    offset = 0.0  # It is not in the checkpoint.

    def forward(self, batch):
        return super().forward(batch) + self.offset


class SetOffset(Callback):
    def on_train_start(self, trainer, module):
        module.offset = 1.0


@pytest.fixture
def count_validation_batches(monkeypatch):
    """Return a function that gives the number of validation batches loaded since its last call, and of one pass."""
    dataset_sizes, get_item = [], ScoringSet.__getitem__

    def record_batch(dataset, index):
        if dataset._clips[0].video.split == "val":
            dataset_sizes.append(len(dataset))
        return get_item(dataset, index)

    def count_batches():
        counts = len(dataset_sizes), dataset_sizes[-1]
        dataset_sizes.clear()
        assert counts[1] > 1
        return counts

    monkeypatch.setattr(ScoringSet, "__getitem__", record_batch)
    return count_batches


def read_results():
    return pq.read_table("run/validation.parquet").to_pydict(), json.loads(Path("run/metrics.json").read_text())


def assert_equal_to_second_pass(command, *arguments):
    results = read_results()
    CACHE_FILE.unlink(missing_ok=True)
    Path("run/calibration.json").unlink()
    command(*arguments)
    assert read_results() == results


@pytest.mark.parametrize(
    "settings",
    [(), (MESONET, EMA), (MESONET, "trainer.precision=bf16-mixed"), (MESONET, "evaluation.pooling=mean_probability")],
    ids=["dianet", "ema", "bfloat16", "pooling"],
)
def test_best_epochs_scores_are_reused(settings, frametell, count_validation_batches):
    # The highest loss tends to select an early epoch, whose scores later epochs must not replace.
    arguments = (*TRAIN, *settings, "trainer.max_epochs=3", "monitor=train_loss", "monitor_mode=max", "output=run")
    frametell(*arguments)
    batch_count, batches_per_pass = count_validation_batches()
    assert batch_count == 3 * batches_per_pass + 1
    assert_equal_to_second_pass(frametell, *arguments)
    assert count_validation_batches()[0] == batches_per_pass


def test_scores_are_reused_after_resuming(frametell, count_validation_batches, monkeypatch):
    # Make epoch 0 the best one, so that its scores must survive the interruption.
    monkeypatch.setattr(
        "experiments.training.callbacks.KeepBest._monitored", lambda _, trainer: (-float(trainer.current_epoch), 0.0)
    )
    arguments, save_last = (*TRAIN, MESONET, "trainer.max_epochs=2", "output=run"), KeepLast.on_train_epoch_end

    def save_and_fail(*hook_arguments):
        save_last(*hook_arguments)
        raise OSError("simulated failure")

    with monkeypatch.context() as patch:
        patch.setattr(KeepLast, "on_train_epoch_end", save_and_fail)
        frametell.error(*arguments)
    frametell(*arguments)
    batch_count, batches_per_pass = count_validation_batches()
    assert json.loads(Path("run/training.json").read_text())["best_epoch"] == 0
    assert batch_count == 2 * batches_per_pass + 1
    assert_equal_to_second_pass(frametell, *arguments)


@pytest.mark.parametrize("limit", ["1", "0.5"])
def test_limited_validation_is_scored_again(limit, frametell, count_validation_batches):
    frametell(*TRAIN, MESONET, "samples.scoring_batch_size=16", f"trainer.limit_val_batches={limit}", "output=run")
    batch_count, batches_per_pass = count_validation_batches()
    assert batch_count == 1 + batches_per_pass


def test_other_scoring_precision_is_scored_again(frametell, count_validation_batches, monkeypatch):
    # This is what `auto` does on a GPU without bfloat16, with 16-mixed for training.
    monkeypatch.setattr(
        "experiments.launch.hardware.precision_for", lambda _, __, training: "bf16-mixed" if training else "32-true"
    )
    frametell(*TRAIN, MESONET, "output=run")
    batch_count, batches_per_pass = count_validation_batches()
    assert batch_count == 2 * batches_per_pass


def test_cached_features_are_scored_again(frametell, count_validation_batches):
    frametell(*TRAIN, "experiment=flow", "output=run")
    batch_count, batches_per_pass = count_validation_batches()
    assert batch_count == 2 * batches_per_pass


def test_state_outside_the_checkpoint_is_detected(frametell, count_validation_batches):
    settings = f"model._target_={__name__}.OffsetDetector", f"trainer.callbacks=[{{_target_: {__name__}.SetOffset}}]"
    arguments = (*TRAIN, MESONET, *settings, "output=run")
    frametell(*arguments)
    batch_count, batches_per_pass = count_validation_batches()
    assert batch_count == 2 * batches_per_pass + 1
    assert_equal_to_second_pass(frametell, *arguments)


def test_damaged_cache_file_is_ignored(frametell):
    arguments = (*TRAIN, MESONET, "output=run")
    frametell(*arguments)
    results = read_results()
    CACHE_FILE.write_bytes(CACHE_FILE.read_bytes()[:-9])
    Path("run/calibration.json").unlink()
    frametell(*arguments)
    assert read_results() == results


COUNTING_MODULE = """
from models.mesonet import MesoNet

class CountingDetector(MesoNet):
    def forward(self, batch):
        if self.trainer.testing:
            with open("scored_batches.txt", "a") as file:
                file.write("batch\\n")
        return super().forward(batch)
"""


@pytest.mark.slow
def test_two_ranks_reuse_scores_and_compute_custom_metrics(monkeypatch):
    Path("counting.py").write_text(COUNTING_MODULE)
    monkeypatch.setenv("PYTHONPATH", str(Path().absolute()), prepend=":")
    arguments = (*TRAIN, MESONET, "model._target_=counting.CountingDetector", "trainer.devices=2", "output=run")
    arguments += ("trainer.max_epochs=2", "metrics.mse._target_=torchmetrics.MeanSquaredError", "monitor=val_video_mse")
    arguments += ("monitor_mode=min", "metrics.mcc._target_=torchmetrics.classification.BinaryMatthewsCorrCoef")
    run_command(*arguments)
    count_file = Path("scored_batches.txt")
    assert count_file.read_text().count("batch") == 6 + 2  # the test videos, and one validation batch on each rank
    count_file.unlink()
    assert_equal_to_second_pass(run_command, *arguments)
    assert count_file.read_text().count("batch") == 6 + 6
    assert read_results()[1]["video_mse"] > 0
