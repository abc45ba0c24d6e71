"""What release 0.1 stored opens today. Its own code, taken from git history, makes the folders."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from experiments.config.compose import resolve
from experiments.storage.identity import training_settings
from experiments.storage.migrations import as_stored_in, upgraded_config
from tests.helpers import read_csv, study_trials

RELEASE = "642516a"
FAMILIES = ("dianet", "flow", "model_b", "cnn_lstm", "vit_layernorm", "dianet_plus")
# These recipes were rebuilt on purpose. Their stored runs keep their scores, but a new training is another one.
REBUILT = ("vit_layernorm", "self_blended", "dianet_plus")
SETTINGS = ("scale=smoke", "trainer.precision=32", "trainer.max_epochs=2")
SWEEP = ("sweep", "ablation=branches", "model.lab=true", "grid.evaluation.interval=[5,9]", *SETTINGS)
MAKE = f"""
import av, json
from pathlib import Path
from datamodules.workers import Workers
from experiments.config import names, parse, resolve
from experiments.executor import Executor
from experiments.runner import evaluate, train
from sweeps import plan, runner

av_open = av.open  # That release passes an argument which PyAV 19 no longer has.
av.open = lambda *given, metadata_errors=None, **options: av_open(*given, **options)
Workers.map = lambda _, work, items, *__: ((item, work(item)) for item in items)
Executor.run = lambda _, devices, work, *arguments: work(*arguments)
for name in {FAMILIES}:
    train(parse([f"experiment={{name}}", f"output={{name}}", *{SETTINGS}]))
evaluate(Path("dianet"), parse(["data.cast=1", "output=evaluation"]))
runner.sweep(plan.plan(parse({SWEEP[1:]})))
chosen = [{{"experiment": name, "scale": scale}} for name in names("experiment") for scale in ("small", "paper")]
chosen += [{{"data": name}} for name in names("data")]
Path("configs.json").write_text(json.dumps([(one, resolve(one).plain()) for one in chosen]))
"""


@pytest.fixture(scope="module")
def released(tmp_path_factory, private_folders):
    code, folder = tmp_path_factory.mktemp("code"), tmp_path_factory.mktemp("released")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=Path(__file__).parents[3], capture_output=True)
    if archive.returncode:
        pytest.skip("needs the project's git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=code, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))  # Other tests must not get its faces.
        environment = os.environ | {"PYTHONPATH": str(code)}
        subprocess.run([sys.executable, "-c", MAKE], cwd=folder, env=environment, check=True)
        yield folder


def logits(folder):
    return [float(row["logit"]) for row in read_csv(Path(folder, "predictions.csv"))]


def losses(folder):
    return [epoch["train_loss"] for epoch in json.loads(Path(folder, "training.json").read_text())["history"]]


# One test, so that a parallel run makes the folders only once.
def test_released_runs_and_sweeps_open_and_todays_code_trains_to_the_same_loss(released, frametell):
    shutil.copytree(released, ".", dirs_exist_ok=True)
    for name in FAMILIES:
        assert json.loads(Path(name, "run.json").read_text())["version"] == 1
        assert logits(frametell.json("evaluate", name)["output"]) == pytest.approx(logits(name), abs=1e-5)
        if name in REBUILT:
            continue
        frametell("train", f"experiment={name}", *SETTINGS, "output=today/" + name)
        assert losses("today/" + name) == pytest.approx(losses(name), abs=1e-5)
    frametell("report", "evaluation")
    frametell("train", "experiment=flow", *SETTINGS, "output=flow")
    assert "epoch 0," not in frametell.err
    assert logits("flow") == pytest.approx(logits(released / "flow"), abs=1e-5)

    for name, is_reused in (
        ("cnn_lstm", True),
        ("vit_layernorm", False),
    ):  # The second pairs its fakes differently now.
        shutil.copytree(name, f"beside/{name}")
        frametell("train", f"experiment={name}", *SETTINGS, f"output=beside/{name}-again")
        assert ("reuses the training" in frametell.err) == is_reused
    assert logits("beside/cnn_lstm-again") == pytest.approx(logits("cnn_lstm"), abs=1e-5)

    (sweep,) = Path("outputs").iterdir()
    before = frametell.json("report", sweep)["results"]
    checkpoints = {file: file.stat().st_mtime_ns for file in sweep.rglob("best.ckpt")}
    result = frametell.json(*SWEEP, "seeds=2")
    assert Path(result["output"]) == sweep.absolute()
    assert frametell.err.count("epoch 0,") == len(checkpoints) == 2
    assert {file: file.stat().st_mtime_ns for file in checkpoints} == checkpoints
    aucs = [[(row["video_auc"], row["frame_auc"]) for row in rows] for rows in (before, result["results"][::2])]
    assert aucs[0] == aucs[1]
    assert len(study_trials(sweep)) == 8

    # No new key or default may make a stored run look like another training.
    for settings, tree in json.loads(Path("configs.json").read_text()):
        stored = type(resolve({})).model_validate(upgraded_config(tree, 1))
        today = as_stored_in({"first_version": 1}, resolve(settings))
        is_same = training_settings(stored) == training_settings(today)
        assert is_same == (settings.get("experiment") not in REBUILT), settings
