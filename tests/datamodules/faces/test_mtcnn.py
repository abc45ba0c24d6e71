import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.nn import functional

from datamodules.faces.networks import POOLS, build_onnx_network, build_torch_network, load_layers
from datamodules.faces.weights import load_mtcnn_weights, mtcnn_files
from tests.helpers import scene, write_video

requires_gpu = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def run_python(code, *arguments, environment=None):
    command = [sys.executable, "-X", "dev", "-c", code, *arguments]
    return subprocess.run(command, capture_output=True, text=True, check=True, env=environment)


def compute_reference_outputs(network_index, images):
    """Run a network in float64 as the `mtcnn` package defines it in Keras, with its dense layers."""
    arrays = [torch.from_numpy(array).double() for array in load_mtcnn_weights(mtcnn_files()[network_index])]
    pools = [[(2, True), None, None], [(3, True), (3, False), None], [(3, True), (3, False), (2, True), None]]
    features = (torch.from_numpy(images).permute(0, 3, 1, 2).double() - 127.5) / 128
    for pool in pools[network_index]:
        kernel, bias, slope, *arrays = arrays
        features = functional.prelu(functional.conv2d(features, kernel.permute(3, 2, 0, 1), bias), slope.flatten())
        if pool:
            features = functional.max_pool2d(features, pool[0], 2, ceil_mode=pool[1])
    if network_index == 0:
        kernel, bias = torch.cat(arrays[0::2], -1), torch.cat(arrays[1::2])
        return functional.conv2d(features, kernel.permute(3, 2, 0, 1), bias).numpy()
    kernel, bias, slope, *arrays = arrays
    features = functional.prelu(features.permute(0, 3, 2, 1).flatten(1) @ kernel + bias, slope)
    return (features @ torch.cat(arrays[0::2], -1) + torch.cat(arrays[1::2]))[:, :, None, None].numpy()


@pytest.mark.parametrize("backend", ["onnxruntime", "cpu", pytest.param("cuda", marks=requires_gpu)])
@pytest.mark.parametrize(
    ("network_index", "shape"), [(0, (1, 12, 12)), (0, (1, 41, 70)), (1, (5, 24, 24)), (2, (3, 48, 48))]
)
def test_network_matches_keras_definition(backend, network_index, shape):
    layers = load_layers(mtcnn_files()[network_index], POOLS[network_index])
    network = build_onnx_network(layers) if backend == "onnxruntime" else build_torch_network(layers, backend)
    images = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    tolerance = 2e-2 if backend == "cuda" else 2e-5  # cuDNN convolves in TF32.
    np.testing.assert_allclose(network(images), compute_reference_outputs(network_index, images), atol=tolerance)


def test_loading_weights_writes_nothing_to_stderr():
    # Development mode reports exceptions in file finalizers on every Python version.
    assert run_python("from datamodules.faces.mtcnn import MTCNN; MTCNN()").stderr == ""


def test_extraction_on_cpu_does_not_import_torch(tmp_path):
    code = """
import sys
from pathlib import Path
from datamodules.faces.extract import Extractor
from datamodules.faces.settings import FaceSettings
summary = Extractor(FaceSettings()).extract(*map(Path, sys.argv[1:]))
print(summary.frames_with_face, "torch" in sys.modules)
"""
    video = write_video(tmp_path / "a.mp4", [scene((0, 160, 120))] * 5)
    assert run_python(code, video, tmp_path / "a.arrow").stdout.split() == ["5", "False"]


def test_telemetry_is_disabled_before_onnxruntime_is_imported():
    # The import hook exits before ONNX Runtime is loaded, so a failure of this test uploads nothing.
    code = """
import os, sys
class ImportHook:
    def find_spec(self, name, *_):
        if name == "onnxruntime":
            print(os.environ.get("ORT_DISABLE_TELEMETRY"))
            sys.exit()
sys.meta_path.insert(0, ImportHook())
from datamodules.faces.mtcnn import MTCNN
MTCNN()
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    assert run_python(code, environment=environment).stdout.strip() == "1"


def test_listing_gpus_does_not_import_torch_in_the_parent_process():
    code = "import sys; from datamodules.workers import Workers; print(len(Workers().gpus()), 'torch' in sys.modules)"
    assert run_python(code).stdout.split() == [str(torch.cuda.device_count()), "False"]
