"""`model.weights=`: a file fills the whole backbone or is refused, and a classifier can keep its head."""

from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import save_file

from models.backbone import downloaded_file
from models.classifier import Classifier
from models.dianet import DIANet
from models.errors import ModelError
from models.timm_classifier import TimmClassifier


def saved(name="test_resnet", change=lambda state: state, **options):
    torch.manual_seed(0)
    model = timm.create_model(name, **options).eval()
    torch.save(change(model.state_dict()), "w.pth")
    return model


def without(part):
    return lambda state: {key: value for key, value in state.items() if part not in key}


@pytest.mark.parametrize("kind", [Classifier, DIANet])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: {f"encoder.{key}": value for key, value in state.items()}, "lacks conv1.0.weight .* encoder"),
        (without("layer1.0.conv2"), "lacks layer1.0.conv2.weight[,.]"),
        (lambda state: state | {"layer1.1.conv1.weight": torch.zeros(1)}, "another network: .* no layer1.1.conv1"),
        (lambda state: state | {"bn1.weight": torch.zeros(7)}, r"bn1.weight is \[7\] in the file"),
        (lambda state: {"state_dict": {f"network.backbone.body.{key}": state[key] for key in state}}, "Set init="),
        (lambda state: {"net": state, "epoch": 3}, "holds no tensors"),
        (lambda state: Path("an object"), "cannot be read as weights"),
    ],
)
def test_file_that_does_not_fill_the_backbone_is_refused(kind, change, message, caplog):
    saved(change=change)
    with pytest.raises(ModelError, match=message):
        kind(backbone="test_resnet", size=32, weights="w.pth")
    assert not caplog.text


def test_remark_says_what_was_and_was_not_loaded():
    donor = saved(change=without("num_batches_tracked"), num_classes=2)
    count = len(torch.load("w.pth")) - 2
    loaded = f"Loaded {count} tensors of test_resnet from w.pth. Not loaded, as the model does not use them: fc."
    assert Classifier(backbone="test_resnet", size=32, weights="w.pth").remarks == [loaded]
    model = DIANet(backbone="test_resnet", size=32, stage=2, weights="w.pth")
    assert model.remarks[0].endswith("does not use them: layer3, layer4, fc.")
    assert torch.equal(model.network.backbone.body.layer2[0].conv1.weight, donor.layer2[0].conv1.weight)


@pytest.mark.parametrize("kind", [Classifier, DIANet])
@pytest.mark.parametrize("name", ["test_vit", "test_efficientnet", "test_convnext"])
def test_files_of_other_families_load_at_another_input_size(kind, name):
    save_file(saved(name).state_dict(), "w.safetensors")
    assert kind(backbone=name, size=64, weights="w.safetensors").remarks[0].startswith("Loaded ")


@pytest.mark.parametrize(("classes", "real_label"), [(1, 0), (1, 1), (2, 0), (2, 1), (5, 2)])
def test_timm_classifier_gives_its_own_heads_probability_of_fake(classes, real_label):
    donor, images = saved(num_classes=classes), torch.randint(256, (3, 3, 32, 32), dtype=torch.uint8)
    outputs = donor((images / 255 - 1) / 0.125)
    by_label = outputs.softmax(1) if classes > 1 else torch.cat([1 - outputs.sigmoid(), outputs.sigmoid()], 1)
    settings = {"classes": classes, "real_label": real_label, "mean": [1], "std": [0.125]}
    model = TimmClassifier(backbone="test_resnet", weights="w.pth", size=32, **settings).eval()
    torch.testing.assert_close(model({"images": images}).sigmoid(), 1 - by_label[:, real_label])
    assert "Not loaded" not in model.remarks[0]


def test_timm_classifier_guesses_neither_its_head_nor_its_labels():
    saved(num_classes=1)
    with pytest.raises(ModelError, match=r"set model\.real_label"):
        TimmClassifier(backbone="test_resnet", weights="w.pth")
    with pytest.raises(ModelError, match=r"Set model\.classes=1"):
        TimmClassifier(backbone="test_resnet", weights="w.pth", real_label=0)
    saved(change=without("fc."))
    with pytest.raises(ModelError, match=r"lacks fc\.weight"):
        TimmClassifier(backbone="test_resnet", weights="w.pth", real_label=0)


def test_timm_classifier_is_calibrated_and_scored_without_training(frametell):
    donor = saved(num_classes=2)
    words = ["experiment=timm_classifier", "scale=smoke", "model.backbone=test_resnet", "model.real_label=1"]
    result = frametell.json("train", *words, "model.weights=w.pth", "trainer.max_epochs=0", "output=run")
    assert "leak checks do not cover" in " ".join(result["notes"])
    state = torch.load("run/checkpoints/best.ckpt")["state_dict"]
    assert all(torch.equal(state[f"network.body.{key}"], value) for key, value in donor.state_dict().items())


def test_xceptions_weights_are_looked_for_where_they_are(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise OSError("no network")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr("urllib.request.urlopen", offline)
    monkeypatch.setattr("torch.hub.urlopen", offline)
    with pytest.raises(ModelError, match=r"from https://github.com/\S+/xception-43020ad28.pth"):
        Classifier(backbone="legacy_xception.tf_in1k")
    assert downloaded_file("legacy_xception.tf_in1k") is None
    (file := tmp_path / "hub/checkpoints/xception-43020ad28.pth").touch()
    assert downloaded_file("legacy_xception.tf_in1k") == file
