import importlib.util
import json
from pathlib import Path

import numpy as np
import pytest

from experiments.config.build import build_datamodule
from experiments.data import Corpora
from experiments.storage.run_folder import RunFolder
from tests.helpers import read_csv

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.mark.parametrize(
    "recipe", ["dianet", "dianet_plus samples.references=3", "flow", "model_b", "sequence_ensemble"]
)
def test_onnx_runtime_gives_our_video_scores_from_the_file_and_its_metadata_alone(recipe, frametell):
    frametell("train", *f"experiment={recipe}".split(), "scale=smoke", "trainer.precision=32", "output=run")
    frametell("export", "run", "output=model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    config = RunFolder(Path("run")).read_config()
    datamodule = build_datamodule(config, Corpora().collection(config))
    logits = []
    for batch in datamodule.scoring_loader(datamodule.collection.clips["test"], [config.evaluation], batch_size=1):
        inputs = {name: batch[name].numpy() for name in metadata["inputs"]}
        for name, layout in metadata["inputs"].items():
            assert (list(inputs[name].shape[1:]), inputs[name].dtype) == (layout["shape"][1:], layout["type"])
        logits.append(session.run(["logit"], inputs)[0].mean(dtype=float))
    rows, fitted = read_csv(Path("run/predictions.csv")), metadata["calibration"]["video"]
    assert logits == pytest.approx([float(row["logit"]) for row in rows], rel=1e-5, abs=1e-5)
    scores = 1 / (1 + np.exp(-fitted["slope"] * np.array(logits) - fitted["offset"]))
    assert scores == pytest.approx([float(row["score"]) for row in rows], abs=2e-3)
    if recipe == "dianet":
        assert metadata["normalisation"]["mean"] == pytest.approx([0.485, 0.456, 0.406])
    assert b"site-packages" not in Path("model.onnx").read_bytes()
    assert "there already" in frametell.error("export", "run", "output=model.onnx")


@pytest.mark.parametrize(
    ("words", "extra"),
    [("export run output=m.onnx", "onnx"), ("ui .", "ui"), ("train scale=smoke executor=ray", "ray")],
)
def test_without_its_extra_a_command_says_what_to_install(words, extra, frametell, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(
        importlib.util, "find_spec", lambda name: None if name in ("onnxscript", "gradio", "ray") else find(name)
    )
    assert f"frametell[{extra}]" in frametell.error(*words.split())
