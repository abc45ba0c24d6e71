from urllib.error import URLError

import cv2
import numpy as np
import pytest
import torch
from torchvision.models.optical_flow import raft_large
from torchvision.utils import flow_to_image

from datamodules.cache import Cache
from datamodules.corpora.demo import Demo
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Track
from datamodules.flow.colours import hsv, middlebury, uv
from datamodules.flow.estimators import dis, load_estimator, weight_file
from datamodules.flow.pwcnet import PWCNet, cost_volume, warp
from datamodules.samples.flow import FlowDataModule, FlowSampling


def shifted_pair(side, dx=1.5, dy=-2.0):
    texture = cv2.GaussianBlur(np.random.default_rng(0).integers(0, 256, (side, side, 3), dtype=np.uint8), (0, 0), 1.5)
    return texture[None], cv2.warpAffine(texture, np.array([[1, 0, dx], [0, 1, dy]]), (side, side))[None]


@pytest.mark.parametrize("side", [32, 130])
def test_dis_recovers_a_known_shift(side):
    inner = slice(side // 4, -side // 4)
    assert np.abs(dis(*shifted_pair(side))[0, inner, inner] - (1.5, -2)).mean() < 0.1


def test_cost_volume_is_the_mean_product_at_each_shift():
    first, second = torch.randn(2, 1, 5, 7, 9)
    costs = cost_volume(first, second)[0]
    for dy, dx in np.ndindex(9, 9):
        y, x = 2 + dy - 4, 6 + dx - 4
        expected = first[0, :, 2, 6] @ second[0, :, y, x] / 5 if 0 <= y < 7 and 0 <= x < 9 else 0
        assert costs[dy * 9 + dx, 2, 6] == pytest.approx(float(expected), abs=1e-6)


def test_warp_fetches_from_where_the_flow_points_and_masks_the_outside():
    features = torch.arange(1.0, 21).view(1, 1, 4, 5)
    warped = warp(features, torch.tensor([1.5, -1.0]).view(1, 2, 1, 1).expand(1, 2, 4, 5))
    expected = torch.zeros(1, 1, 4, 5)
    expected[..., 1:, :3] = (features[..., :3, 1:4] + features[..., :3, 2:]) / 2
    torch.testing.assert_close(warped, expected)


def test_pwcnet_has_the_authors_parameters_and_names():
    state = PWCNet().state_dict()
    assert sum(value.numel() for value in state.values()) == 9_374_340
    assert [state[f"conv{level}_0.0.weight"].shape[1] for level in range(6, 1, -1)] == [81, 213, 181, 149, 117]
    assert (state["conv6aa.0.weight"].shape[:2], state["dc_conv1.0.weight"].shape[1]) == ((196, 128), 565)
    assert {"upfeat3.bias", "deconv2.weight", "predict_flow2.weight", "dc_conv7.bias"} <= state.keys()


@pytest.mark.parametrize("wrapped", [False, True])
def test_pwcnet_loads_either_form_of_checkpoint_and_rescales_its_flow(wrapped, tmp_path):
    state = {name: 0 * value for name, value in PWCNet().state_dict().items()}
    state["dc_conv7.bias"] = torch.tensor([0.3, -0.1])
    torch.save(
        {"state_dict": state} if wrapped else state, tmp_path / "w.pth.tar", _use_new_zipfile_serialization=False
    )
    flow = load_estimator("pwcnet", tmp_path / "w.pth.tar")(*shifted_pair(130))
    assert flow.shape == (1, 130, 130, 2)
    assert flow[0, 50, 70] == pytest.approx(np.array([0.3, -0.1]) * 20 * 130 / 192)
    with pytest.raises(DataError, match="does not hold the weights of raft"):
        load_estimator("raft", tmp_path / "w.pth.tar")


def test_raft_is_torchvisions_and_takes_crops_below_its_smallest_size(tmp_path):
    network = raft_large().eval()
    torch.save(network.state_dict(), tmp_path / "raft.pth")
    estimate, pair = load_estimator("raft", tmp_path / "raft.pth"), shifted_pair(128)
    with torch.no_grad():
        expected = network(*(torch.from_numpy(image).permute(0, 3, 1, 2) / 127.5 - 1 for image in pair))[-1]
    assert estimate(*pair) == pytest.approx(expected.permute(0, 2, 3, 1).numpy(), abs=0.02)
    assert estimate(*shifted_pair(64)).shape == (1, 64, 64, 2)


def test_raft_weights_that_cannot_be_had_say_where_to_put_the_file(monkeypatch, tmp_path):
    def offline(*_, **__):
        raise URLError("offline")

    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(torch.hub, "download_url_to_file", offline)
    with pytest.raises(DataError, match=f"as {tmp_path}/hub/checkpoints/raft_large"):
        weight_file("raft", None, Cache())


def test_middlebury_equals_torchvisions_for_one_image_whatever_its_scale():
    flow = np.random.default_rng(0).normal(size=(40, 40, 2)).astype(np.float32)
    expected = flow_to_image(torch.from_numpy(flow).permute(2, 0, 1)).permute(1, 2, 0).numpy().astype(int)
    for scale in (0.01, 30):
        assert np.abs(middlebury(flow * scale) - expected).max() <= 2
    assert (middlebury(0 * flow) == 255).all()


def test_hsv_and_uv_draw_direction_and_speed():
    flow = np.zeros((64, 64, 2), np.float32)
    flow[0, :2] = (2, 0), (-1, 0)
    assert np.abs(hsv(flow)[0, :3] - [[255, 0, 0], [0, 127.5, 127.5], [0, 0, 0]]).max() < 1
    assert uv(flow)[0, :3].tolist() == [[192, 128, 192], [96, 128, 160], [128, 128, 128]]


def test_pairs_do_not_overlap_or_span_a_gap():
    track = Track(0, ((0, 5), (9, 10), (11, 15)), 100)
    for pool, expected in ((None, [0, 2, 11, 13]), (2, [2, 13])):
        sampling = FlowSampling(pool, None, 32)
        assert (sampling.pool_frames(track).tolist(), sampling.pool_size(track)) == (expected, len(expected))


def test_flow_is_cached_by_its_settings_and_shows_the_jittered_inner_face():
    def speeds(**settings):
        corpus = Demo(people=8, frames=64, methods="jittered")
        data = FlowDataModule(corpus, size=64, crop=64, faces=FaceSettings(size=128), scoring_batch_size=1, **settings)
        batches = list(data.test_dataloader())
        inner = {int(one["label"][0]): one["images"][:, 2, 24:40, 24:40].float().mean() - 128 for one in batches}
        return inner, {file: file.stat().st_mtime_ns for file in data.sampling.rows.folder.iterdir()}

    inner, files = speeds(colouring="uv")
    assert inner[1] > 3 * inner[0] > 0
    assert speeds(colouring="uv")[1] == files
    assert not speeds(colouring="hsv")[1].keys() & files.keys()
