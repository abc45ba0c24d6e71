import subprocess
import sys
from pathlib import Path

import pytest

from experiments.config.build import build_model
from experiments.config.compose import parse, resolve
from experiments.errors import ConfigError
from models.detector import Detector


def test_demo_defaults_to_small_and_other_corpora_to_the_papers_training():
    assert resolve({}).scale == "small"
    config = resolve({"data": "ffpp"})
    assert (config.scale, config.samples["size"], config.samples["batch_size"]) == ("paper", 224, 32)
    assert (config.model["optimizer"], config.model["lr"], config.samples["interval"]) == ("sgd", 1e-3, [5, 15])
    assert (config.faces.detector, config.faces.size) == ("mtcnn", 256)


def test_command_line_wins_over_scale_and_preprocessing():
    config = resolve(
        parse(["preprocess=paper", "faces.every=2", "samples.size=300", "model.lr=3e-4", "trainer.max_steps=5"])
    )
    assert (config.faces.detector, config.faces.every, config.faces.size) == ("retinaface", 2, 128)
    assert (config.model["lr"], config.trainer["max_steps"]) == (3e-4, 5)


def test_paths_stay_as_typed():
    root = "/my data/видео (1), a=b: ${HOME} #[x]"
    assert resolve(parse(["data=folder", f"data.root={root}"])).data["root"] == root


def test_further_corpus_is_named_or_is_the_main_one_changed():
    words = ["data=ffpp", "test.low.compression=c40", "test.other.root=/b", "test.other=celebdf", "data.root=/a"]
    config = resolve(parse(words))
    assert config.test["low"] == config.data | {"compression": "c40"}
    assert (config.test["other"]["name"], config.test["other"]["root"]) == ("celebdf", "/b")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("modle.gcb=false", "Did you mean model.gcb?"),
        ("interval=3", "samples.interval"),
        ("data=ffp", "Choose from: "),
        ("scale=huge", "Choose from: smoke"),
        ("data.root=/somewhere", "data=ffpp"),
        ("data=ffpp", "Set data.root="),
        ("data.split=random", "data.split cannot be 'random'"),
        ("seed", "key=value"),
        ("seed=x", "seed cannot be 'x'"),
        ("model=resnet", "model is a section"),
        ("test=celebdf", "needs a name"),
        ("faces.every=0", "faces.every must be"),
        ("model.gcb=perhaps", "model.gcb cannot be 'perhaps'"),
        ("model.regions=[ear]", "left_eye, right_eye, nose, mouth"),
        ("model.backbone=resnet19", "no backbone 'resnet19'"),
        ("model._target_=subprocess.Popen", "is no Detector"),
        ("samples.interval=31", "from 0 to 30"),
        ("trainer.max_epoch=1", "Did you mean trainer.max_epochs"),
        ("trainer.max_epochs=ten", "trainer.max_epochs cannot be 'ten'"),
        ("trainer.callbacks=[ema]", "each as {_target_: module.Class}"),
        ("model.plateu=2", "Did you mean model.plateau"),
        ("model.optimizer.eps=1", "Set model.optimizer._target_ first"),
        ("model.optimizer._target_=torch.optim.Adam model.optimizer.ep=1", "unexpected keyword argument 'ep'"),
        ("trainer.accelerator=abacus", "Lightning refuses"),
        ("trainer.accelerator=cpu trainer.devices=3", "multiple of 6"),
    ],
)
def test_mistake_is_one_line_with_its_remedy_and_writes_nothing(words, message, frametell, tmp_path):
    assert message in frametell.error("train", "scale=smoke", *words.split())
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("words", ["--help", "list", "train modle.gcb=false", "sweep ablation=branches modle.lr=1"])
def test_help_lists_and_mistyped_keys_need_no_torch(words):
    code = "import sys; sys.modules['torch'] = None; from lightning_app.cli import main; main()"
    done = subprocess.run([sys.executable, "-c", code, *words.split()], capture_output=True, text=True)
    assert done.returncode == (2 if "modle" in words else 0), done.stderr


def test_reference_in_a_recipe_follows_the_scale_and_the_command_line():
    Path("own.yaml").write_text("defaults: [resnet, _self_]\nmodel:\n  hidden: ${samples.size}\n")
    root = r"/a \${b} ${c}"
    words = ["experiment=own.yaml", "data=folder", f"data.root={root}"]
    hidden = [resolve(parse([*words, *more])).model["hidden"] for more in ([], ["scale=smoke"], ["samples.size=128"])]
    assert hidden == [224, 32, 128]
    assert resolve(parse(words)).data["root"] == root


def test_recipes_and_ablations_share_the_words_of_when_and_refuse_a_misspelt_one():
    Path("own.yaml").write_text("defaults: [resnet, _self_]\nwhen: {real small protocol=deepfakebench: {patience: 3}}")
    settings = {"experiment": "own.yaml", "data": "ffpp", "scale": "small"}
    assert [resolve(settings | {"protocol": name}).patience for name in ("frametell", "deepfakebench")] == [10, 3]
    Path("own.yaml").write_text("defaults: [resnet, _self_]\nwhen: {smal: {patience: 3}}")
    with pytest.raises(ConfigError, match="unknown condition 'smal'"):
        resolve(settings)


def test_parts_can_be_replaced_and_changed_key_by_key():
    adam = "model.optimizer={_target_: torch.optim.Adam, eps: 1e-6}"
    assert resolve(parse([adam, "model.optimizer.amsgrad=true"])).model["optimizer"] == {
        "_target_": "torch.optim.Adam",
        "eps": 1e-6,
        "amsgrad": True,
    }
    config = resolve(parse(["trainer.callbacks=[{_target_: a.B, rate: 1}]", "trainer.callbacks.0.rate=2"]))
    assert config.trainer["callbacks"] == [{"_target_": "a.B", "rate": 2}]


class Weighted(Detector):
    def __init__(self, weights, extra=1, **others):
        super().__init__(**others)
        self.given = weights, extra


def test_any_argument_can_be_set_and_an_unannotated_one_called_weights_is_no_path():
    assert build_model(resolve(parse(["scale=smoke", "model.plateau=2"]))).schedule.plateau == 2
    Path("own.yaml").write_text(f"defaults: [_faces, _self_]\nmodel: {{_target_: {__name__}.Weighted}}")
    words = ["experiment=own.yaml", "scale=smoke"]
    assert build_model(resolve(parse([*words, "model.weights=[1,2]", "model.extra=x"]))).given == ([1, 2], "x")
    with pytest.raises(ConfigError, match=r"needs the setting model\.weights"):
        build_model(resolve(parse(words)))
