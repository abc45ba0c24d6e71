"""The detectors of docs/detectors.md, against values that are found another way."""

import math

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.nn import functional as F

from experiments.config.build import build_blank_model
from experiments.config.compose import resolve
from experiments.init import load_weights
from models.dianet_plus import DIANetPlus
from models.efficientnet import PaddedConv, efficientnet_body
from models.effort import Effort, SplitLinear
from models.errors import ModelError
from models.frequency import F3Net, FrequencyBands, WithPhase
from models.gend import GenD, sphere_losses
from models.sbi import SBI, LateDecay

VIT = {"backbone": "test_vit", "pretrained": False, "size": 48}
CNN = {"backbone": "test_efficientnet", "pretrained": False, "size": 32}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(size):
    return {"images": torch.randint(256, (4, 3, size, size), dtype=torch.uint8), "label": torch.tensor([0, 1, 0, 1])}


@pytest.mark.parametrize(
    ("recipe", "trainable"),
    [
        ("gend", (2 * 24 + 2) * 2 * 1024 + 2 * 1025),  # the layer norms and the head
        ("effort", 24 * 4 * (1024 + 1 + 1024) + 2 * 1025),
        ("sbi", 17_552_202),
        ("spsl", 20_811_050 + 32 * 9),  # Xception with two classes, and one more input channel
        ("f3net", 20_811_050 + 9 * 32 * 9 + 4 * 256 * 256),
    ],
)
def test_paper_scale_trains_as_many_parameters_as_its_authors_code(recipe, trainable, monkeypatch):
    # The count needs only the shapes. Running ViT-L on a blank image would take seconds.
    monkeypatch.setattr(
        "models.frame_network.freeze_unused", lambda network, *_: torch.empty(1, network.body.num_features)
    )
    with torch.device("meta"):
        model = build_blank_model(resolve({"experiment": recipe, "scale": "paper"}))
    assert sum(one.numel() for one in model.parameters() if one.requires_grad) == trainable


def test_sphere_losses_of_three_points():
    losses = sphere_losses(torch.tensor([[1.0, 0], [0, 1], [-1, 0]]), torch.tensor([0, 0, 1]))
    assert losses["alignment"].item() == pytest.approx(2)
    assert losses["uniformity"].item() == pytest.approx(math.log((2 * math.exp(-4) + math.exp(-8)) / 3))


def test_split_layer_is_unchanged_and_trains_each_matrixs_weakest_components():
    linear, tokens = nn.Linear(6, 18), torch.randn(2, 5, 6)
    split = SplitLinear(linear, rank=2)
    assert torch.allclose(split(tokens), linear(tokens), atol=1e-5)
    weakest = [np.linalg.svd(matrix, compute_uv=False)[-2:] for matrix in linear.weight.detach().chunk(3)]
    assert split.residual.s.detach().numpy() == pytest.approx(np.array(weakest), abs=1e-5)


def test_sharpness_aware_gradient_is_the_plain_one_taken_a_step_uphill():
    model, given = SBI(**CNN, rho=0.5).eval(), batch(32)
    weights = list(model.parameters())
    found = torch.autograd.grad(model.loss(given), weights)
    model.rho = 0
    plain = torch.autograd.grad(model.loss(given), weights)
    length = math.hypot(*(gradient.norm().item() for gradient in plain))
    for weight, gradient in zip(weights, plain, strict=True):
        weight.data += 0.5 * gradient / length
    expected = torch.autograd.grad(model.loss(given), weights)
    assert all(torch.allclose(a, b, atol=1e-5) for a, b in zip(found, expected, strict=True))
    assert not torch.allclose(found[-1], plain[-1], atol=1e-2)


def test_sbis_rate_falls_to_zero_over_the_last_quarter():
    factor = LateDecay(torch.optim.SGD([torch.zeros(1)]), total_steps=100).lr_lambdas[0]
    assert [factor(step) for step in (0, 75, 90, 100)] == pytest.approx([1, 1, 0.4, 0])


def test_efficientnet_pads_as_for_380_px():
    with torch.device("meta"):
        body = efficientnet_body("tf_efficientnet_b4", False, None)
    sides = [layer.sides[:2] for layer in body.modules() if isinstance(layer, PaddedConv)]
    assert sides == [(0, 1), (0, 1), (2, 2), (0, 1), (1, 2)]  # on maps of 380, 190, 95, 48 and 24


def test_phase_image_has_the_images_phase_and_no_amplitude():
    images = torch.rand(1, 3, 8, 8)
    spectrum = np.fft.fft2(images[0].mean(0).numpy())
    assert np.fft.fft2(WithPhase()(images)[0, 3].numpy()) == pytest.approx(spectrum / abs(spectrum), abs=1e-3)


@pytest.mark.parametrize(("frequency", "band"), [(3, 0), (13, 1), (25, 2)])
def test_a_wave_lands_in_its_own_band_and_in_the_full_one(frequency, band):
    bands = FrequencyBands(32)
    nn.init.zeros_(bands.learned)
    wave = torch.cos(math.pi * frequency * (torch.arange(32) + 0.5) / 32).expand(1, 3, 32, 32)
    expected = torch.cat([wave * (number in (band, 3)) for number in range(4)], dim=1)
    assert torch.allclose(bands(wave), expected, atol=1e-4)


def as_hugging_face(network, prefix):
    """Write a ViT's tensors under the names of Hugging Face's CLIP, with query, key and value apart."""
    state = {}
    for key, value in network.body.state_dict().items():
        own = {"cls_token": "embeddings.class_embedding", "pos_embed": "embeddings.position_embedding.weight"}
        key, value = own.get(key, key), value.squeeze() if key in own else value
        for ours, theirs in (
            ("patch_embed.proj", "embeddings.patch_embedding"),
            ("blocks", "encoder.layers"),
            (".norm", ".layer_norm"),
            ("attn.proj", "self_attn.out_proj"),
            *((f"residual.{name}", f"{name.upper()}_residual") for name in "usv"),
        ):
            key = key.replace(ours, theirs)
        key = "post_layer" + key if key.startswith("norm.") else key
        if prefix == "module.backbone." and "attn." in key:
            key = key.replace(".weight", ".weight_main")
        for name, one in zip("qkv", value.chunk(3 if "qkv" in key else 1), strict=False):
            one = one[0] if "_residual" in key else one
            state[prefix + key.replace("attn.qkv", f"self_attn.{name}_proj")] = one.contiguous().clone()
    return state


def gend_layout(network):
    return as_hugging_face(network, "feature_extractor.vision_model.") | network.head.state_dict(prefix="model.")


def effort_layout(network):
    return as_hugging_face(network, "module.backbone.") | network.head.linear.state_dict(prefix="module.head.")


def sbi_layout(network):
    body = {f"net._layer{number}": value for number, value in enumerate(network.body.state_dict().values())}
    return {"model": body | network.head.linear.state_dict(prefix="net._fc."), "epoch": 3}


def f3net_layout(network):
    filters = {f"FAD_head.filters.{band}.learnable": one.detach() for band, one in enumerate(network.front.learned)}
    unused = {"backbone.adjust_channel.0.weight": torch.zeros(1), "FAD_head._DCT_all": torch.zeros(1)}
    head = network.head.linear.state_dict(prefix="backbone.last_linear.1.")
    return network.body.state_dict(prefix="backbone.") | filters | unused | head


@pytest.mark.parametrize(
    ("kind", "settings", "layout", "name"),
    [
        (GenD, VIT, gend_layout, "model.safetensors"),
        (Effort, VIT, effort_layout, "effort.pth"),
        (SBI, CNN, sbi_layout, "FFc23.tar"),
        (F3Net, CNN, f3net_layout, "f3net_best.pth"),
    ],
)
def test_checkpoint_in_its_authors_layout_loads(kind, settings, layout, name, tmp_path):
    donor, model, given = kind(**settings).eval(), kind(**settings).eval(), batch(settings["size"])
    (save_file if name.endswith("safetensors") else torch.save)(layout(donor.network), tmp_path / name)
    load_weights(model, tmp_path / name)
    assert torch.equal(model(given), donor(given))


def test_checkpoint_of_another_detector_or_size_is_refused():
    state = gend_layout(GenD(**VIT).network)
    for model in (SBI(**CNN), F3Net(**CNN), Effort(**VIT), GenD(**VIT | {"size": 32})):
        with pytest.raises(ModelError, match="scale=paper"):
            model.load_state_dict(state)


def test_dianet_plus_is_gend_on_a_still_and_its_time_branch_never_moves_the_backbone():
    gend, model, given = GenD(**VIT).eval(), DIANetPlus(**VIT).eval(), batch(48)
    model.load_state_dict(gend_layout(gend.network))
    alone = given | {"target": torch.arange(4), "reference": torch.arange(4)}
    paired = alone | {"reference": torch.tensor([1, 0, 3, 2])}
    assert torch.allclose(model(paired), gend(given), atol=1e-6)  # An untrained time branch adds nothing.
    nn.init.ones_(model.network.time.head.linear.weight)
    assert torch.allclose(model(alone), gend(given), atol=1e-6)
    assert F.l1_loss(model(paired), gend(given)) > 0.1
    model.losses(paired)["time_loss"].backward()
    assert all(weight.grad is None for weight in model.network.body.parameters())


@pytest.mark.parametrize("recipe", ["gend", "effort", "dianet_plus"])
def test_small_scale_scores_all_32_frames_under_deepfakebenchs_protocol(recipe):
    small = {"experiment": recipe, "scale": "small"}
    assert resolve(small).evaluation.targets == 8
    assert resolve(small | {"protocol": "deepfakebench"}).evaluation.targets == 32
    assert resolve(small | {"protocol": "deepfakebench", "scale": "smoke"}).evaluation.targets == 4
