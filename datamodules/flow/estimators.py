"""Flow estimators. Each maps two [N, S, S, 3] stacks of RGB bytes to the [N, S, S, 2] flow in pixels."""

import pickle
from collections.abc import Callable
from functools import partial
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from datamodules.cache import Cache
from datamodules.errors import DataError
from datamodules.flow.pwcnet import SIDE_MULTIPLE, PWCNet
from frametell_legacy_weights import convert_legacy_weights

EstimatorName = Literal["dis", "pwcnet", "raft"]
type Estimator = Callable[[np.ndarray, np.ndarray], np.ndarray]

RAFT_MIN_SIDE, RAFT_MULTIPLE = 128, 8


def weight_file(name: EstimatorName, given: str | Path | None, cache: Cache, pretrained: bool = True) -> Path | None:
    """Find an estimator's weights, or say where to put them."""
    if name == "dis":
        if given:
            raise DataError("samples.weights is set, but DIS has no weights. Set samples.estimator too.")
        return None
    if given:
        if not Path(given).is_file():
            raise DataError(f"samples.weights names {given}, which is not a file.")
        return Path(given)
    if not pretrained:
        return None
    return (_pwcnet_file if name == "pwcnet" else _raft_file)(default_file(name, cache))


def default_file(name: EstimatorName, cache: Cache) -> Path:
    if name == "pwcnet":
        return cache.root / "weights" / "pwc_net.pth.tar"
    from torchvision.models.optical_flow import Raft_Large_Weights

    return Path(torch.hub.get_dir(), "checkpoints", Raft_Large_Weights.DEFAULT.url.rpartition("/")[2])


def _pwcnet_file(file: Path) -> Path:
    if not file.is_file():
        raise DataError(
            "PWC-Net's weights are under CC BY-NC-SA 4.0, so you must fetch them. Save PyTorch/pwc_net.pth.tar from "
            f"github.com/NVlabs/PWC-Net as {file} or name it with samples.weights=, or set samples.estimator=dis."
        )
    return file


def _raft_file(file: Path) -> Path:
    from torchvision.models.optical_flow import Raft_Large_Weights

    weights = Raft_Large_Weights.DEFAULT
    if not file.is_file():
        try:
            weights.get_state_dict(check_hash=True)
        except (OSError, HTTPException, RuntimeError) as error:
            raise DataError(
                f"RAFT's weights could not be downloaded ({error}). Save {weights.url} as {file} or name it with "
                "samples.weights=, or set samples.estimator=dis."
            ) from error
    return file


def load_estimator(name: EstimatorName, file: Path | None, device: str = "cpu") -> Estimator:
    """Load an estimator. With no file, a network has random weights that are the same each time."""
    if name == "dis":
        return dis
    from torchvision.models.optical_flow import raft_large

    network: Any
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        network, run = (raft_large(), _raft) if name == "raft" else (PWCNet(), _pwcnet)
    try:
        if file:
            with convert_legacy_weights(file) as converted_file:
                state = torch.load(converted_file, map_location="cpu", weights_only=True)
            network.load_state_dict(state.get("state_dict", state))
    except (RuntimeError, EOFError, AttributeError, KeyError, pickle.UnpicklingError) as error:
        raise DataError(f"{file} does not hold the weights of {name}.") from error
    return partial(_with_network, network.eval().to(device, memory_format=torch.channels_last), run, device)


def dis(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
    estimator.setFinestScale(0)  # The presets stop at half size, which suits whole frames but not small crops.
    greys = ([cv2.cvtColor(image, cv2.COLOR_RGB2GRAY) for image in pair] for pair in zip(first, second, strict=True))
    return np.stack([estimator.calc(before, after, None) for before, after in greys])  # type: ignore[call-overload]


@torch.inference_mode()
def _with_network(
    network: nn.Module, run: Callable[..., tuple[Tensor, int]], device: str, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    side = first.shape[1]
    flow, used_side = run(network, torch.from_numpy(np.concatenate([first, second])).to(device).movedim(-1, 1) / 255)
    return (_resized(flow, side) * side / used_side).movedim(1, -1).cpu().numpy()


def _pwcnet(network: nn.Module, images: Tensor) -> tuple[Tensor, int]:
    side = -(-images.shape[-1] // SIDE_MULTIPLE) * SIDE_MULTIPLE
    return network(*_resized(images.flip(1), side).chunk(2)), side


def _raft(network: nn.Module, images: Tensor) -> tuple[Tensor, int]:
    side = max(RAFT_MIN_SIDE, -(-images.shape[-1] // RAFT_MULTIPLE) * RAFT_MULTIPLE)
    return network(*_resized(2 * images - 1, side).contiguous().chunk(2))[-1], side


def _resized(images: Tensor, side: int) -> Tensor:
    return F.interpolate(images, size=side, mode="bilinear")
