"""The `metrics` setting, through the commands."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import yaml
from sklearn.metrics import matthews_corrcoef

from experiments.config.compose import parse, resolve
from experiments.evaluation.scoring import load_model
from experiments.storage import identity
from tests.helpers import read_csv, wandb_runs

TRAIN = ("train", "scale=smoke", "experiment=mesonet")
MCC = "metrics.mcc._target_=torchmetrics.classification.BinaryMatthewsCorrCoef"
MONITOR = ("monitor=val_frame_mcc", "monitor_mode=max")
COUNT = "metrics.count._target_=user_metrics.RowCount"
USER_MODULE = """
from torchmetrics import SumMetric

class RowCount(SumMetric):
    def update(self, preds, target):
        super().update({factor} * len(preds))
"""


def read_json(*parts):
    return json.loads(Path(*parts).read_text())


@pytest.fixture
def write_user_module(monkeypatch):
    monkeypatch.syspath_prepend(Path().absolute())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write_module(factor):
        Path("user_metrics.py").write_text(USER_MODULE.format(factor=factor))
        sys.modules.pop("user_metrics", None)
        sys.path_importer_cache.clear()

    yield write_module
    sys.modules.pop("user_metrics", None)


def test_metric_is_logged_monitored_and_stored(frametell):
    result = frametell.json(*TRAIN, MCC, *MONITOR, "trainer.max_epochs=3", "wandb.mode=offline", "output=run")
    rows, training = read_csv(Path("run/predictions.csv")), read_json("run/training.json")
    predictions = [float(row["logit"]) > result["calibration"]["video"]["threshold"] for row in rows]
    expected = matthews_corrcoef([row["label"] == "fake" for row in rows], predictions)
    assert result["video_mcc"] == result["by_method"]["shuffled"]["video_mcc"] == pytest.approx(expected, abs=1e-6)
    best_epoch = max(training["history"], key=lambda epoch: (epoch["val_frame_mcc"], -epoch["val_loss"]))
    assert (training["best_epoch"], result["val_frame_mcc"]) == (best_epoch["epoch"], best_epoch["val_frame_mcc"])
    (wandb_run,) = wandb_runs("run", "trial")
    assert wandb_run["summary"]["frame_mcc"] == result["frame_mcc"]
    assert "val_video_mcc" in wandb_run["history"][0]


def test_adding_a_metric_to_a_sweep_rescores_without_training(frametell):
    arguments = ("sweep", "ablation=reference_interval", "grid.interval=[1,2]", "scale=smoke", "output=sweep")
    frametell(*arguments)
    frametell(*arguments, MCC)
    assert "epoch 0," not in frametell.err
    assert all(row["video_mcc"] and row["frame_mcc"] for row in read_csv(Path("sweep/results.csv")))
    frametell("evaluate", "sweep", "metrics.brier._target_=torchmetrics.MeanSquaredError", "output=evaluation")
    assert all(row["video_mcc"] and row["video_brier"] for row in read_csv(Path("evaluation/results.csv")))


def test_adding_or_editing_a_metric_rescores_without_training(frametell, write_user_module):
    frametell(*TRAIN, "output=run")
    for factor in (1, 2):
        write_user_module(factor)
        result = frametell.json(*TRAIN, COUNT, "output=run")
        assert "epoch 0," not in frametell.err
        assert (result["video_count"], result["frame_count"]) == (4 * factor, 16 * factor)
    assert "video_mcc" in frametell.json(*TRAIN, MCC, "output=copy")
    assert "reuses the training" in frametell.err
    assert len(frametell.json("compare", "run", "copy", "output=table")["cells"]) == 1


def test_evaluate_adds_and_removes_a_metric(trained, frametell):
    frametell("evaluate", trained, "output=evaluation")
    assert "video_mcc" in frametell.json("evaluate", trained, MCC, "output=evaluation")
    assert "video_mcc" not in frametell.json("evaluate", trained, "output=evaluation")


def test_only_the_monitored_metric_identifies_a_training(write_user_module):
    def get_identity(*arguments):
        config = resolve(parse(arguments))
        return identity.training_settings(config), identity.file_digests(config)

    write_user_module(1)
    assert get_identity() == get_identity(MCC, COUNT)
    assert get_identity(*MONITOR, MCC) == get_identity(*MONITOR, MCC, COUNT)
    assert get_identity(*MONITOR, MCC) != get_identity(*MONITOR, MCC, "metrics.mcc.threshold=0.9")
    before_edit = get_identity("monitor=val_video_count", COUNT)
    write_user_module(2)
    assert get_identity("monitor=val_video_count", COUNT) != before_edit


def test_run_stored_without_the_setting_is_up_to_date(trained, frametell):
    config_file = shutil.copytree(trained, Path("run")) / "config.yaml"
    config_file.write_text(config_file.read_text().replace("metrics: {}\n", ""))
    stored_config = yaml.safe_load(config_file.read_text())
    assert "metrics" not in stored_config
    # These two defaults change once another test has put a version 1 store in the shared cache.
    face_settings = [f"faces.{name}={stored_config['faces'][name]}" for name in ("quality", "follow_every")]
    frametell("train", "scale=smoke", *face_settings, "output=run")
    assert "already holds this run" in frametell.err
    config = resolve({})
    assert not any(key.startswith("metrics") for key in config.identity() | identity.scoring_settings(config))


def test_stored_metric_is_imported_only_when_trusted(trained, frametell, write_user_module):
    write_user_module(1)
    config_file = shutil.copytree(trained, Path("run")) / "config.yaml"
    stored_metrics = "metrics: {count: {_target_: user_metrics.RowCount}}"
    config_file.write_text(config_file.read_text().replace("metrics: {}", stored_metrics))
    assert "trust=user_metrics" in frametell.error("evaluate", "run")
    assert "trust=user_metrics" in frametell.error("train", "init=run")
    assert "video_count" not in frametell.json("evaluate", "run", "metrics.count=null")
    frametell("report", "run")
    load_model("run")
    assert "user_metrics" not in sys.modules
    assert frametell.json("evaluate", "run", "trust=user_metrics")["video_count"] == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("metrics.mcc=torchmetrics.MatthewsCorrCoef", "Set metrics.mcc._target_="),
        ("metrics=mcc", "metrics is a section"),
        ("metrics.mcc._target_=torchmetrics.Mathews", "cannot be imported"),
        (f"{MCC} metrics.mcc.treshold=0.4", "treshold"),
        (f"{MCC} metrics.mcc._input_=rank", "must be one of ranks"),
        (f"{MCC} monitor=val_video_mc monitor_mode=max", "monitor=val_video_mc is not logged"),
        (f"{MCC} monitor=val_video_mcc", "Set monitor_mode"),
        ("metrics.eer._target_=torchmetrics.classification.BinaryEER", "built-in metric"),
        ("metrics.curve._target_=torchmetrics.classification.BinaryROC", "must return a scalar"),
    ],
)
def test_invalid_metric_setting_is_reported_before_any_output(arguments, message, frametell, tmp_path):
    assert message in frametell.error(*TRAIN, *arguments.split())
    assert list(tmp_path.iterdir()) == []
