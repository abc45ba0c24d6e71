import pytest
import timm
import torch
from safetensors.torch import save_file
from torch.nn import functional as F
from torchvision.ops import roi_align

from models.dianet import REGIONS, DIANet, GlobalCorrelation, LocalAssociation, pool_regions, region_boxes
from models.errors import ModelError

TINY = {"backbone": "resnet18", "pretrained": False, "stage": 2, "size": 32, "width": 16}


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def batch(frames=4, size=32):
    return {
        "images": torch.randint(0, 256, (frames, 3, size, size), dtype=torch.uint8),
        "landmarks": 0.2 + 0.6 * torch.rand(frames, 5, 2),
        "target": torch.arange(frames),
        "reference": torch.arange(frames) ^ 1,
    }


def convolve(linear, columns):
    """Apply a layer as a 1x1 convolution to [C, positions]."""
    return linear.weight @ columns + (0 if linear.bias is None else linear.bias[:, None])


def test_paper_scale_has_the_papers_shapes_without_resizing():
    network, given = DIANet(pretrained=False).network.eval(), batch(1, 224)
    with torch.no_grad():
        features, regions = network.encode(given["images"], given["landmarks"])
        assert features.shape == (1, 256, 29, 29)
        assert regions.shape == (1, 784, 256)
        assert network.gcb(features, features).shape == network.lab(regions, regions).shape == (1, 256, 14, 14)
    assert network.backbone.native_grid == 29


def test_fused_gcb_equals_the_literal_matrices():
    gcb = GlobalCorrelation(256).double()
    v1, v2 = torch.rand(2, 256, 841, dtype=torch.float64)
    affinity = v1.T @ gcb.affinity.weight.T @ v2
    summary = v2 @ affinity.softmax(dim=1).T
    gated = convolve(gcb.features, v1) * convolve(gcb.heatmaps, summary).sigmoid()
    expected = F.max_pool2d(gated.view(1, 256, 29, 29), 3, 2)
    torch.testing.assert_close(gcb(v1.view(1, 256, 29, 29), v2.view(1, 256, 29, 29)), expected)


def test_fused_lab_equals_the_literal_matrices_on_torchvisions_roi_align():
    lab = LocalAssociation(256, 14)
    features = torch.rand(2, 256, 29, 29)
    boxes = region_boxes(0.2 + 0.6 * torch.rand(2, 5, 2), list(REGIONS))
    aligned = roi_align(features, list(boxes * 29), 14, sampling_ratio=1, aligned=True)
    r1, r2 = (torch.cat([region.flatten(1) for region in regions], dim=1) for regions in aligned.split(4))
    relation = (convolve(lab.theta, r1).T @ convolve(lab.phi, r2)).softmax(dim=1)
    joined = r1 + convolve(lab.out, convolve(lab.g, r2) @ relation.T)
    expected = sum(joined.split(196, dim=1)).view(1, 256, 14, 14)
    pooled = pool_regions(features, boxes, 14)
    torch.testing.assert_close(lab(pooled[:1], pooled[1:]), expected, atol=1e-4, rtol=1e-4)


def test_regions_lie_round_their_landmarks():
    landmarks = torch.tensor([[[0.3, 0.4], [0.7, 0.4], [0.5, 0.5], [0.4, 0.7], [0.6, 0.8]]])
    expected = torch.tensor([[[0.575, 0.275, 0.825, 0.525], [0.3, 0.625, 0.7, 0.875]]])
    torch.testing.assert_close(region_boxes(landmarks, ["right_eye", "mouth"]), expected)


@pytest.mark.slow
def test_shared_features_score_as_pair_by_pair_at_paper_scale_with_one_pass_a_frame():
    model, given = DIANet(pretrained=False), batch(5, 224)
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1  # so that one step gives statistics under which the pairs' scores differ
    target, reference = torch.tensor([[0, 0, 1, 4, 3], [1, 4, 2, 0, 3]])
    passes = []
    with torch.no_grad():
        model(given | {"target": target, "reference": reference})
        model.eval().network.backbone.register_forward_hook(lambda _, inputs, __: passes.append(len(inputs[0])))
        shared = model(given | {"target": target, "reference": reference})
        assert sum(passes) == 5
        encode = model.network.encode
        alone = [
            model.network.compare(*(encode(given["images"][[n]], given["landmarks"][[n]]) for n in pair))
            for pair in zip(target.tolist(), reference.tolist(), strict=True)
        ]
    assert shared.sort().values.diff().min() > 1e-5
    torch.testing.assert_close(shared, torch.cat(alone), atol=2e-6, rtol=0)


@pytest.mark.parametrize("lab", [False, True])
@pytest.mark.parametrize("gcb", [False, True])
def test_branch_that_is_off_is_not_built_and_only_a_branch_sees_the_reference(gcb, lab):
    model, given = DIANet(**TINY, gcb=gcb, lab=lab, dropout=0, regions=["mouth", "nose"]), batch()
    built = {name.split(".")[1] for name, _ in model.named_parameters()}
    assert built == {"backbone", "layer5", "head", *["gcb"] * gcb, *["lab"] * lab}
    logits = model(given)
    assert torch.equal(logits, model(given | {"reference": given["target"]})) == (not gcb and not lab)
    logits.square().sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


@pytest.mark.parametrize(
    ("name", "size", "resized"),
    [
        ("resnet18", 64, False),
        ("vgg11", 64, True),
        ("legacy_xception", 96, True),
        ("inception_v3", 96, True),
        ("efficientnet_b0", 64, True),
        ("convnext_atto", 64, True),
        ("vit_tiny_patch16_224", 64, True),
        ("swin_tiny_patch4_window7_224", 64, True),
    ],
)
def test_any_backbone_trains_with_no_idle_parameter(name, size, resized):
    model = DIANet(backbone=name, pretrained=False, size=size, width=16)
    model(batch(2, size)).sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters() if parameter.requires_grad)
    assert any("resized" in remark for remark in model.remarks) == resized


def test_last_layer_is_float32_under_bfloat16():
    with torch.autocast("cpu", torch.bfloat16):
        logits = DIANet(**TINY)(batch())
    assert logits.dtype == torch.float32
    assert not torch.equal(logits, logits.bfloat16().float())


def test_backbone_weights_come_from_a_file_and_are_never_silently_random(tmp_path):
    donor = timm.create_model("resnet18")
    save_file(donor.state_dict(), tmp_path / "w.safetensors")
    model = DIANet(**TINY | {"weights": tmp_path / "w.safetensors"})
    assert torch.equal(model.network.backbone.body.layer2[0].conv1.weight, donor.layer2[0].conv1.weight)
    with pytest.raises(ModelError, match=r"huggingface.co/timm/resnet26.*model\.weights="):
        DIANet(**TINY | {"backbone": "resnet26", "pretrained": True})


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_scores_as_the_cpu_does():
    model, given = DIANet(**TINY).eval(), batch()
    expected = model(given)
    found = model.cuda()({name: tensor.cuda() for name, tensor in given.items()})
    torch.testing.assert_close(found.cpu(), expected, atol=1e-3, rtol=1e-2)
