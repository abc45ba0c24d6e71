"""Starting from other weights, and the open parts of a training."""

import json
from pathlib import Path

import pytest
import torch
from lightning import Callback, Trainer

from datamodules.corpora.demo import Demo
from datamodules.samples.frames import FrameDataModule
from experiments.evaluation.scoring import load_model
from models.classifier import Classifier
from tests.helpers import folder_corpus, read_csv

SMOKE = ("train", "scale=smoke", "experiment=mesonet")


def logits(folder):
    return [float(row["logit"]) for row in read_csv(Path(folder, "predictions.csv"))]


def training(folder):
    return json.loads(Path(folder, "training.json").read_text())


def test_init_takes_the_runs_recipe_and_weights_and_inherits_what_it_has_seen(frametell):
    folder_corpus(Path("a"), range(4))
    folder_corpus(Path("b"), range(4, 8))
    frametell(*SMOKE, "data=folder", "data.root=a", "faces.size=64", "model.dropout=0.2", "output=first")
    frametell("train", "init=first", "trainer.max_epochs=0", "output=same")
    assert logits("same") == logits("first")

    result = frametell.json("train", "init=first", "data.root=b", "model.lr=1e-9", "output=tuned")
    assert "random weights" not in " ".join(result["notes"])
    first, tuned = (dict(load_model(name).named_parameters()) for name in ("first", "tuned"))
    assert all(torch.allclose(first[name], tuned[name], atol=1e-6) for name in first)
    assert "trains or validates on" in frametell.error("evaluate", "tuned", "data.root=a", "data.split=all")
    words = ("train", "init=first", "data.root=b", "test.a.root=a", "test.a.split=all")
    assert "trains or validates on" in frametell.error(*words)
    assert "does not fit DIANet" in frametell.error("train", "init=first", "experiment=dianet", "scale=smoke")


def test_checkpoint_from_your_own_trainer_is_calibrated_and_scored_with_its_own_arguments(frametell):
    model = Classifier(backbone="resnet10t", pretrained=False, normalise_features=True)
    data = FrameDataModule(Demo(people=8, frames=64), size=32, batch_size=8, samples_per_video=4)
    trainer = Trainer(accelerator="cpu", max_steps=2, logger=False, enable_progress_bar=False, limit_val_batches=0)
    trainer.fit(model, datamodule=data)
    trainer.save_checkpoint("mine.ckpt")
    words = ("evaluate", "mine.ckpt", "scale=smoke", "trainer.precision=32", "faces.size=256")
    assert "Set experiment=" in frametell.error(*words)
    result = frametell.json(*words, "experiment=resnet", "evaluation.targets=32", "output=run")
    batch = next(iter(data.test_dataloader()))
    with torch.inference_mode():
        assert logits("run")[0] == pytest.approx(model.eval()(batch)[batch["video"] == 0].mean().item(), abs=1e-4)
    assert "leak from there is not ruled out" in " ".join(result["notes"])
    assert training("run")["trained_on"] == []


class Spy(Callback):
    def on_validation_batch_end(self, trainer, module, *_):
        torch.save(module.state_dict(), f"validated-{trainer.current_epoch}.pt")

    def on_train_epoch_end(self, trainer, module):
        torch.save(module.state_dict(), f"raw-{trainer.current_epoch}.pt")
        module.log("wiggle", [3.0, 1.0, 2.0][trainer.current_epoch])


def test_averaged_weights_that_were_validated_are_the_ones_kept_and_any_logged_value_can_choose_them(frametell):
    ema = "{_target_: lightning.pytorch.callbacks.EMAWeightAveraging, decay: 0.9}"
    words = (*SMOKE, f"trainer.callbacks=[{ema}, {{_target_: {__name__}.Spy}}]", "trainer.max_epochs=3", "output=run")
    assert "Set monitor_mode" in frametell.error(*words, "monitor=wiggle")
    frametell(*words, "monitor=wiggle", "monitor_mode=min")
    assert training("run")["best_epoch"] == 1
    kept = load_model("run").state_dict()
    validated, raw = torch.load("validated-1.pt"), torch.load("raw-1.pt")
    assert all(torch.equal(kept[name], validated[name]) for name in kept)
    assert not all(torch.equal(kept[name], raw[name]) for name in kept)


def test_monitor_that_is_never_logged_lists_what_is(frametell):
    assert "val_frame_auc" in frametell.error(*SMOKE, "monitor=val_pixel_auc")
