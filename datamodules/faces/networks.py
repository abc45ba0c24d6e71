"""MTCNN's three networks as lists of layers, run by ONNX Runtime on a CPU and by torch on a GPU.

The CPU path does not import torch, which would cost each worker about 500 MB and 2 s.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.faces.weights import load_mtcnn_weights, mtcnn_files

PIXEL_MEAN, PIXEL_SCALE = 127.5, 128
CHANNEL_BLOCK = 16
POOL_STRIDE = 2
ONNX_OPSET, ONNX_IR_VERSION = 17, 8

# Maps [N, H, W, 3] RGB bytes to [N, outputs, H', W']: box offsets, then landmarks if any, then two class logits.
type Network = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class MaxPool:
    size: int
    ceil_mode: bool


@dataclass(frozen=True)
class Layer:
    """An unpadded convolution with an [out, in, H, W] kernel, then an optional PReLU and an optional max pooling."""

    kernel: np.ndarray
    bias: np.ndarray
    slope: np.ndarray | None = None
    pool: MaxPool | None = None


POOLS = (
    (MaxPool(2, ceil_mode=True),),  # P-Net
    (MaxPool(3, ceil_mode=True), MaxPool(3, ceil_mode=False)),  # R-Net
    (MaxPool(3, ceil_mode=True), MaxPool(3, ceil_mode=False), MaxPool(2, ceil_mode=True)),  # O-Net
)


def load_networks(device: str) -> list[Network]:
    """Return P-Net, R-Net and O-Net on `device`."""
    definitions = map(load_layers, mtcnn_files(), POOLS)
    if device == "cpu":
        return [build_onnx_network(layers) for layers in definitions]
    return [build_torch_network(layers, device) for layers in definitions]


def load_layers(file: Path, pools: Sequence[MaxPool]) -> list[Layer]:
    """Convert a network's Keras weights to layers that take raw pixel values. `pools` follow the first layers."""
    arrays = load_mtcnn_weights(file)
    layers: list[Layer] = []
    # A hidden layer has a kernel, a bias and a slope. A head has a kernel and a bias.
    while arrays[2].size == arrays[1].size:
        kernel, bias, slope, *arrays = arrays
        if kernel.ndim == 2:
            # The dense layer is a convolution over the whole 3x3 map, which Keras flattens by column, then by row.
            kernel = kernel.reshape(3, 3, -1, len(bias)).swapaxes(0, 1)
        pool = pools[len(layers)] if len(layers) < len(pools) else None
        layers.append(Layer(kernel.transpose(3, 2, 0, 1), bias, slope.ravel(), pool))
    head_kernel, head_bias = np.concatenate(arrays[0::2], axis=-1), np.concatenate(arrays[1::2])
    layers.append(Layer(head_kernel.reshape(-1, len(head_bias)).T[:, :, None, None], head_bias))
    kernel = layers[0].kernel / PIXEL_SCALE
    layers[0] = replace(layers[0], kernel=kernel, bias=layers[0].bias - PIXEL_MEAN * kernel.sum(axis=(1, 2, 3)))
    return layers


def import_onnxruntime() -> Any:
    """ONNX Runtime uploads usage events unless this variable is set before it is imported."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    return onnxruntime


def build_onnx_network(layers: Sequence[Layer]) -> Network:
    """Build a single-threaded ONNX Runtime session on the CPU."""
    onnxruntime = import_onnxruntime()
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # Input shapes vary, and the arena and the per-shape allocation plans would retain memory for the largest of them.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    session = onnxruntime.InferenceSession(_serialize_onnx(layers), options, providers=["CPUExecutionProvider"])
    return lambda images: session.run(None, {"images": images})[0]


def build_torch_network(layers: Sequence[Layer], device: str) -> Network:
    import torch
    from torch import nn

    def to_parameter(array: np.ndarray) -> nn.Parameter:
        return nn.Parameter(torch.tensor(array))

    modules = nn.Sequential()
    for layer in layers:
        convolution = nn.Conv2d(layer.kernel.shape[1], layer.kernel.shape[0], layer.kernel.shape[2])
        convolution.weight, convolution.bias = to_parameter(layer.kernel), to_parameter(layer.bias)
        modules.append(convolution)
        if layer.slope is not None:
            activation = nn.PReLU(len(layer.slope))
            activation.weight = to_parameter(layer.slope)
            modules.append(activation)
        if layer.pool:
            modules.append(nn.MaxPool2d(layer.pool.size, POOL_STRIDE, ceil_mode=layer.pool.ceil_mode))
    modules.to(device)

    @torch.inference_mode()
    def run_network(images: np.ndarray) -> np.ndarray:
        return modules(torch.from_numpy(images).to(device).permute(0, 3, 1, 2).float()).cpu().numpy()

    return run_network


def _serialize_onnx(layers: Sequence[Layer]) -> bytes:
    """Write the layers as an ONNX model that stays in ONNX Runtime's blocked channel layout (NCHWc) throughout."""
    from onnx import NodeProto, TensorProto, helper, numpy_helper

    nodes: list[NodeProto] = []
    constants: list[TensorProto] = []

    def add_node(operator: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        names = []
        for value in inputs:
            if isinstance(value, np.ndarray):
                constants.append(numpy_helper.from_array(value, f"constant_{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        nodes.append(helper.make_node(operator, names, [f"output_{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def scale_channels(features: str, factors: np.ndarray) -> str:
        return add_node("Conv", features, factors.reshape(-1, 1, 1, 1), group=len(factors))

    features = add_node("Cast", add_node("Transpose", "images", perm=[0, 3, 1, 2]), to=TensorProto.FLOAT)
    input_padding = 0
    for layer in layers:
        # The blocked layout needs a channel count that is a multiple of the SIMD width.
        padding = 0 if layer.slope is None else -len(layer.bias) % CHANNEL_BLOCK
        kernel = np.pad(layer.kernel, ((0, padding), (0, input_padding), (0, 0), (0, 0)))
        features, input_padding = add_node("Conv", features, kernel, np.pad(layer.bias, (0, padding))), padding
        if layer.slope is not None:
            # PRelu has no blocked kernel, and converting the layout for it nearly doubles a network's time.
            slope = np.pad(layer.slope, (0, padding))
            positive_part = scale_channels(add_node("Relu", features), 1 - slope)
            features = add_node("Add", positive_part, scale_channels(features, slope))
        if layer.pool:
            shape, strides = [layer.pool.size] * 2, [POOL_STRIDE] * 2
            features = add_node(
                "MaxPool", features, kernel_shape=shape, strides=strides, ceil_mode=layer.pool.ceil_mode
            )
    images = helper.make_tensor_value_info("images", TensorProto.UINT8, ["batch", "height", "width", 3])
    outputs = helper.make_tensor_value_info(features, TensorProto.FLOAT, None)
    graph = helper.make_graph(nodes, "mtcnn", [images], [outputs], constants)
    opsets = [helper.make_opsetid("", ONNX_OPSET)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=ONNX_IR_VERSION).SerializeToString()
