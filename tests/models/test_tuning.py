"""ViT encoders and their tuning, and DIANet's stronger cross-reference."""

import pytest
import torch
from torch import nn

from models.classifier import Classifier
from models.dianet import DIANet, match_difference

VIT = {"backbone": "test_vit", "pretrained": False, "size": 48, "optimizer": "adam"}


def batch(references=None):
    torch.manual_seed(0)
    reference = torch.tensor([1, 0, 3, 2]) if references is None else torch.tensor(references)
    images = torch.randint(256, (4, 3, 48, 48), dtype=torch.uint8)
    target = torch.arange(len(reference))
    return {
        "images": images,
        "landmarks": torch.rand(4, 5, 2),
        "target": target,
        "reference": reference,
        "label": target % 2,
    }


@pytest.mark.parametrize("tuning", ["full", "layernorm", "frozen"])
@pytest.mark.parametrize("kind", [DIANet, Classifier])
def test_tuning_moves_only_what_it_names_and_the_head(kind, tuning):
    model = kind(**VIT, tuning=tuning, **{"width": 8} if kind is DIANet else {"trained_convolutions": None}).train()
    before, optimizer = {name: value.clone() for name, value in model.named_parameters()}, model.configure_optimizers()
    model.loss(batch()).backward()
    optimizer.step()
    moved = {name for name, value in model.named_parameters() if not torch.equal(value, before[name])}
    body = {name for name in before if ".body." in name}
    norms = {name for name in body if isinstance(model.get_submodule(name.rpartition(".")[0]), nn.LayerNorm)}
    assert 0 < len(norms) < len(body)
    assert moved & body == {"full": body, "layernorm": norms, "frozen": set()}[tuning]
    assert any(".head." in name for name in moved)
    assert model.eval().explain(model.sample(batch(), 0)).heat.shape in [(3, 3), (7, 7)]


def test_frozen_backbone_keeps_its_batch_norm_statistics():
    model = DIANet(backbone="resnet10t", pretrained=False, size=48, width=8, tuning="frozen").train()
    before = {name: value.clone() for name, value in model.network.backbone.state_dict().items()}
    model(batch())
    assert all(torch.equal(value, before[name]) for name, value in model.network.backbone.state_dict().items())


def test_normalised_features_all_have_one_length():
    backbone = DIANet(**VIT, normalise_features=True, resize_features=False).network.backbone
    assert backbone(batch()["images"]).norm(dim=1).detach() == pytest.approx(torch.full((4, 3, 3), 8.0))
    model, seen = Classifier(**VIT, normalise_features=True), []
    model.network.head.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].detach()))
    model(batch())
    assert seen[0].norm(dim=1).tolist() == pytest.approx([8] * 4)


def test_difference_is_nothing_for_what_only_moved_and_shows_where_something_changed():
    target = torch.randn(1, 64, 7, 7, generator=torch.Generator().manual_seed(0))
    moved = target.roll((2, -1), (2, 3))
    assert match_difference(target, moved).max() < 1e-3
    target[..., 0, 0] *= -1
    assert (match_difference(target, moved).amax(1)[0] > 0.5).nonzero().tolist() == [[0, 0]]


def test_several_references_give_the_mean_of_their_logits_from_one_backbone_pass():
    model, passes = DIANet(**VIT, width=8, difference=True).eval(), []
    each = [model(batch([reference])).item() for reference in (1, 2, 3)]
    model.network.backbone.register_forward_hook(lambda _, inputs, output: passes.append(len(output)))
    assert model(batch([[1, 2, 3]])).item() == pytest.approx(sum(each) / 3, abs=1e-6)
    assert (passes, len(set(each))) == ([4], 3)
