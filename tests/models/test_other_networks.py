import pytest
import torch
from torch import nn
from torch.profiler import profile

from models.flow_variants import FineTuneTransformer, MobileBlocks, SelfAttention
from models.full_frame import FullFrameCNN
from models.sequence import SafeConv3d, SequenceEnsemble

# Tables 1 to 3 of the full-frame paper: each block's convolution and pool, then the flattened length.
TABLES = [
    ((5, 3), [(1076, 1916, 32), (538, 958, 32), (536, 956, 64), (268, 478, 64)], 8_198_656),
    ((11, 5), [(1070, 1910, 32), (535, 955, 32), (531, 951, 64), (265, 475, 64)], 8_056_000),
    (
        (3, 3, 3),
        [(1078, 1918, 32), (539, 959, 32), (537, 957, 64), (268, 478, 64), (266, 476, 128), (133, 238, 128)],
        4_051_712,
    ),
]


@pytest.mark.parametrize(("kernels", "maps", "flat"), TABLES)
def test_full_frame_layers_have_the_papers_shapes(kernels, maps, flat):
    blocks = len(kernels)
    network = FullFrameCNN(kernels=kernels, filters=(32, 64, 128)[:blocks], dropouts=(0.8, 0.6, 0.25)[:blocks]).network
    features, shapes = torch.empty(1, 3, 1080, 1920, device="meta"), []
    for block in network.blocks.to("meta"):
        assert [type(layer) for layer in block] == [nn.Conv2d, nn.ReLU, nn.BatchNorm2d, nn.MaxPool2d, nn.Dropout]
        for layer in block:
            features = layer(features)
            if isinstance(layer, nn.BatchNorm2d | nn.Dropout):
                shapes.append((*features.shape[2:], features.shape[1]))
    assert shapes == maps
    assert network.head.linear.in_features == flat


def test_fdftnet_blocks_have_their_parameter_counts():
    assert sum(value.numel() for value in FineTuneTransformer(3).parameters()) == 113_718
    assert sum(value.numel() for value in MobileBlocks(512).parameters()) == 1_608_064


def test_self_attention_starts_as_the_identity_and_equals_the_literal_matrices():
    attention, features = SelfAttention(32).double(), torch.randn(1, 32, 5, 6, dtype=torch.float64)
    assert torch.equal(attention(features), features)
    attention.gain.data.fill_(0.7)
    rows = features[0].flatten(1).T
    found = (attention.query(rows) @ attention.key(rows).T).softmax(dim=1) @ attention.value(rows)
    torch.testing.assert_close(attention(features), (rows + 0.7 * found).T.reshape(1, 32, 5, 6))


@pytest.mark.parametrize("bfloat16", [False, True])
@pytest.mark.slow
def test_ftt_at_224_px_never_holds_its_attention_matrix(bfloat16):
    network = FineTuneTransformer(3)
    with profile(profile_memory=True) as recording:
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            output = network(torch.rand(1, 3, 224, 224))
        output.sum().backward()
    largest = max(event.cpu_memory_usage for event in recording.events())
    assert 112**2 * 32 < largest < 112**4 / 10  # The matrix has 112 ** 4 entries.


@pytest.mark.parametrize("frames", [1, 2, 4])
def test_3d_convolution_has_the_float32_gradients_in_bfloat16(frames):
    layer = SafeConv3d(64, 64, 3, padding=1).to(memory_format=torch.channels_last_3d)
    features, slopes = torch.randn(2, 16, frames, 4, 4, 64).movedim(-1, 2)
    (expected,) = torch.autograd.grad(nn.functional.conv3d(features, layer.weight, padding=1), layer.weight, slopes)
    with torch.autocast("cpu", torch.bfloat16):
        (found,) = torch.autograd.grad(layer(features).float(), layer.weight, slopes)
    assert (found - expected).norm() < 0.02 * expected.norm()


def sequences(frames=8):
    images = torch.randint(0, 256, (4, frames, 3, 8, 8), dtype=torch.uint8)
    numbers = dict.fromkeys(("video", "track", "frame", "evaluation"), torch.zeros(4, dtype=torch.long))
    return {"images": images, "label": torch.tensor([0, 1, 0, 1]), **numbers}


def test_ensemble_is_the_mean_logit_of_members_that_learn_apart():
    model, batch = SequenceEnsemble(size=8, frames=8, width=2, hidden=4, layers=1).eval(), sequences()
    cnn3d, cnn_lstm = model.network.values()
    torch.testing.assert_close(model(batch), (cnn3d(batch["images"]) + cnn_lstm(batch["images"])) / 2)
    alone = nn.functional.binary_cross_entropy_with_logits(cnn3d(batch["images"]), batch["label"].float())
    weight = cnn3d.head.linear.weight
    torch.testing.assert_close(torch.autograd.grad(model.loss(batch), weight), torch.autograd.grad(alone, weight))
    assert [group["weight_decay"] for group in model.build_optimizer().param_groups] == [1e-4, 5e-4]
