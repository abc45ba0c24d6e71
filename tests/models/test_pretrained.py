import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.data import resolve_model_data_config

from models.pretrained import Pretrained


@pytest.mark.parametrize(
    ("name", "size", "trained"),
    [
        ("vgg11", 224, ["features.16", "features.18", "pre_logits.fc1", "pre_logits.fc2"]),
        ("resnet26", 64, ["layer4.1.conv2", "layer4.1.conv3"]),
        ("resnetv2_50", 64, ["stages.3.blocks.2.conv2", "stages.3.blocks.2.conv3"]),
        ("inception_v3", 96, ["Mixed_7c.branch3x3dbl_3b.conv", "Mixed_7c.branch_pool.conv"]),
        ("legacy_xception", 96, ["conv4.conv1", "conv4.pointwise"]),
        ("convnext_atto", 64, ["stages.3.blocks.1.mlp.fc1", "stages.3.blocks.1.mlp.fc2"]),
        ("vit_tiny_patch16_224", 224, ["patch_embed.proj"]),
    ],
)
def test_cut_network_equals_timms_and_trains_its_last_two_convolutions(name, size, trained, tmp_path):
    torch.manual_seed(0)
    whole = timm.create_model(name).eval()
    for parameter in whole.parameters():
        if not parameter.any():
            parameter.data.normal_(std=0.1)  # A residual branch that starts at zero would hide a wrong cut.
    save_file(whole.state_dict(), tmp_path / "w.safetensors")
    cut = Pretrained(name, size, False, tmp_path / "w.safetensors", trained_convolutions=2)
    convolutions = [(path, layer) for path, layer in cut.body.named_modules() if isinstance(layer, torch.nn.Conv2d)]
    assert [path for path, layer in convolutions if layer.weight.requires_grad] == trained

    images, settings = torch.randint(0, 256, (2, 3, size, size), dtype=torch.uint8), resolve_model_data_config(whole)
    mean, std = (torch.tensor(settings[key]).view(3, 1, 1) for key in ("mean", "std"))
    with torch.no_grad():
        expected = whole.forward_head(whole.forward_features((images / 255 - mean) / std), pre_logits=True)
        close = {"atol": 1e-4 * expected.abs().max().item(), "rtol": 0}
        torch.testing.assert_close(cut.eval()({"images": images}), expected, **close)
        if cut.is_partly_frozen:
            # Training mode must not reach the frozen layers.
            features = cut.train().features(images)
            torch.testing.assert_close(cut.eval()({"features": features}), expected, **close)


def test_synchronising_batch_norm_keeps_timms_activations():
    network = Pretrained("mobilenetv3_small_050", 32, False, None, trained_convolutions=None, pooled=False)
    batch = {"images": torch.randint(0, 256, (2, 3, 32, 32), dtype=torch.uint8)}
    expected = network.eval()(batch)
    assert torch.equal(torch.nn.SyncBatchNorm.convert_sync_batchnorm(network).eval()(batch), expected)
