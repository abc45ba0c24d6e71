"""What holds for every recipe, and the papers' parameter counts."""

import json
from pathlib import Path

import pytest
import torch

from experiments.config.build import build_blank_model
from experiments.config.choices import names
from experiments.config.compose import resolve
from models.detector import Detector
from models.flow_variants import SelfAttention
from tests.helpers import read_csv, run_command


def logits(folder):
    return [float(row["logit"]) for row in read_csv(Path(folder) / "predictions.csv")]


@pytest.mark.parametrize("recipe", names("experiment"))
def test_recipe_trains_only_what_it_should_and_reloads_to_the_same_scores(recipe, frametell, monkeypatch):
    seen = {"gradients": set()}

    def on_train_start(model):
        seen.update(model=model, start={name: value.clone() for name, value in model.state_dict().items()})

    def on_after_backward(model):
        assert all((value.grad is not None) == value.requires_grad for value in model.parameters())
        seen["gradients"] |= {
            name for name, value in model.named_parameters() if value.grad is not None and value.grad.any()
        }

    monkeypatch.setattr(Detector, "on_train_start", on_train_start)
    monkeypatch.setattr(Detector, "on_after_backward", on_after_backward)
    result = frametell.json("train", f"experiment={recipe}", "scale=smoke", "output=run")
    assert "random weights" in " ".join(result["notes"])
    assert result["coverage"] == dict.fromkeys(("real", "fake"), {"videos": 2, "scored": 2})  # noqa: RUF024

    model = seen["model"]
    trainable = {name for name, value in model.named_parameters() if value.requires_grad}
    # Attention over a map of one place, as FTT has behind a smoke backbone, does not depend on its query and key.
    attention = tuple(name for name, layer in model.named_modules() if isinstance(layer, SelfAttention))
    idle = {name for name in trainable if name.startswith(attention) and (".query." in name or ".key." in name)}
    assert trainable - idle <= seen["gradients"] <= trainable
    assert result["trainable"] == sum(model.get_parameter(name).numel() for name in trainable)
    frozen_layers = {name.rpartition(".")[0] for name, _ in model.named_parameters() if name not in trainable}
    settings = resolve({"experiment": recipe, "scale": "smoke"}).model
    if settings.get("trained_convolutions") is not None or settings.get("tuning", "full") != "full":
        assert frozen_layers
    for name, value in torch.load("run/checkpoints/best.ckpt")["state_dict"].items():
        if name.rpartition(".")[0] in frozen_layers:  # batch norm's running statistics included
            assert torch.equal(value, seen["start"][name].cpu()), name

    assert logits(frametell.json("evaluate", "run")["output"]) == logits("run")
    with torch.inference_mode(), torch.autocast("cpu", torch.bfloat16, enabled="bf16" in model.trainer.precision):
        batch = next(iter(model.trainer.datamodule.test_dataloader()))
        live = model.cpu().eval()(batch)[batch["video"] == batch["video"][0]].mean().item()
    assert live == pytest.approx(logits("run")[0], rel=0.02, abs=2e-3)


def count(module, only_trainable=False):
    return sum(value.numel() for value in module.parameters() if value.requires_grad or not only_trainable)


@pytest.mark.parametrize(
    ("recipe", "size", "parameters"),
    [
        ("model_a", [1080, 1920], 8_219_777),
        ("model_b", [1080, 1920], 8_119_105),
        ("model_c", [1080, 1920], 4_145_409),
        ("model_a", 224, 207_745),
        ("model_b", 224, 229_569),
        ("model_c", 224, 180_225),
        ("cnn3d", 32, 888_759),
        ("cnn_lstm", 32, 33_662_319),
        ("sequence_ensemble", 32, 888_759 + 33_662_319),
        ("mesonet", 256, 27_977),
    ],
)
def test_parameter_count_is_the_papers(recipe, size, parameters):
    assert (
        count(build_blank_model(resolve({"experiment": recipe, "scale": "paper", "samples.size": size}))) == parameters
    )


VGG_CONVOLUTION = 512 * 512 * 9 + 512


@pytest.mark.parametrize(
    ("recipe", "trainable"),
    [
        ("flow", 2 * VGG_CONVOLUTION + (25088 + 1) * 4096 + (4096 + 1) * 4096 + (4096 + 1) * 2),
        ("flow_variant_1", 2 * VGG_CONVOLUTION + 1_608_064 + 113_718 + (576 + 1) * 2),
        ("frame_vgg19", (4096 + 1) * 1024 + 1025),
        ("frame_inception_resnet_v2", 1536 + 1),
        ("frame_xception", (2048 + 1) * 1024 + 1025),
    ],
)
def test_pretrained_recipe_trains_only_the_stated_layers(recipe, trainable):
    assert count(build_blank_model(resolve({"experiment": recipe, "scale": "paper"})), only_trainable=True) == trainable


def test_cached_features_train_the_same_model_in_float32_and_keep_to_their_budget(frametell):
    words = (
        "train",
        "experiment=flow_variant_1",
        "scale=smoke",
        "trainer.precision=32",
        "trainer.max_epochs=2",
        "cache=cache",
    )
    frametell(*words, "samples.feature_budget=1e-6", "output=plain")
    assert "frozen layers run at every step" in frametell.err
    assert not Path("cache/features").exists()
    frametell(*words, "output=cached")
    assert logits("cached") == pytest.approx(logits("plain"), abs=2e-3)
    histories = [json.loads(Path(name, "training.json").read_text())["history"] for name in ("cached", "plain")]
    assert histories[0][1]["train_loss"] == pytest.approx(histories[1][1]["train_loss"], abs=2e-3)

    files = {file: file.stat().st_mtime_ns for file in Path("cache/features").rglob("*.rows")}
    assert len(files) == 12  # the training and validation videos
    frametell(*words, "model.lr=0.01")
    assert {file: file.stat().st_mtime_ns for file in Path("cache/features").rglob("*.rows")} == files
    frametell(*words, "seed=1")  # other random weights
    assert len(list(Path("cache/features").rglob("*.rows"))) == 24


def test_augmented_samples_are_never_cached(frametell):
    frametell("train", "experiment=frame_xception", "scale=smoke", "samples.augment=true", "cache=cache")
    assert not Path("cache/features").exists()


@pytest.mark.slow
def test_two_processes_share_out_the_flow_and_the_features():
    words = (
        "experiment=flow",
        "scale=smoke",
        "trainer.accelerator=cpu",
        "trainer.devices=2",
        "cache=cache",
        "output=run",
    )
    run_command("train", *words)
    assert len(logits("run")) == 4
    assert [len(list(Path("cache", stage).rglob("*.rows"))) for stage in ("flow", "features")] == [16, 12]


def test_full_frame_recipe_keeps_the_epoch_with_the_best_f1_for_real(frametell):
    frametell("train", "experiment=model_a", "scale=smoke", "trainer.max_epochs=6", "output=run")
    training = json.loads(Path("run/training.json").read_text())
    f1 = [epoch["val_frame_f1_real"] for epoch in training["history"]]
    assert f1[training["best_epoch"]] == max(f1) > min(f1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("experiment=flow preprocess=paper samples.pretrained=true", "pwc_net.pth.tar"),
        ("experiment=flow evaluation.interval=3", "only to recipes on frame pairs"),
        ("experiment=flow evaluation.targets=9", "more than samples.pool"),
        ("experiment=flow_tpu trainer.accelerator=tpu", "Lightning refuses"),
        ("experiment=model_b samples.size=12", "too small"),
        ("experiment=mesonet samples.size=[64,32]", "for whole frames"),
        ("experiment=cnn3d faces.windows=2", "faces.windows=0"),
    ],
)
def test_impossible_setting_is_refused_with_its_cause(words, message, frametell):
    assert message in frametell.error("train", "scale=smoke", *words.split())
