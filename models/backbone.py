"""Any timm network as a feature extractor, with its own input normalisation."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from timm.layers import BatchNormAct2d
from timm.models._hub import download_cached_file
from torch import Tensor, nn

from frametell_legacy_weights import convert_legacy_weights
from models.errors import ModelError
from models.tuning import Tuning, freeze_for_tuning, normalise_length
from models.weights import SKIPPED
from models.weights_file import create_from_file

# timm asks these repositories for a pickle, which can run code. They have the same weights as safetensors.
OPEN_CLIP_REPOSITORIES = ("timm/vit_base_patch16_clip_224.openai", "timm/vit_large_patch14_clip_224.openai")


def create(name: str, pretrained: bool, weights: str | Path | None, **options: Any) -> Any:
    """Create a timm model with published weights, a file's weights or random ones. It never falls back to another."""
    _settings(name)
    if SKIPPED.get() or not (pretrained or weights):
        model = timm.create_model(name, **options)
    elif weights:
        model = create_from_file(name, Path(weights), **options)
    else:
        source = weights_source(name)
        try:
            model = _create_pretrained(name, **options)
        except Exception as error:  # The hub raises its HTTP library's errors as well as its own.
            raise ModelError(
                f"the weights of {name} could not be loaded from {source} ({type(error).__name__}). Run `frametell "
                "download` where there is a network, or get the file there and set model.weights= to it, or set "
                "model.pretrained=false for random weights."
            ) from error
    _separate_activations(model)
    return model


def _create_pretrained(name: str, **options: Any) -> Any:
    """Load an earlier download if there is one. timm would ask the Hub for a newer revision in every trial."""
    settings, file = _settings(name), downloaded_file(name)
    if not (file or settings.hf_hub_id):
        file = Path(download_cached_file(settings.url, progress=False))
    if file:
        with convert_legacy_weights(file) as converted_file:
            overlay = {"file": str(converted_file), "custom_load": settings.custom_load and not settings.hf_hub_id}
            return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
    if settings.hf_hub_id in OPEN_CLIP_REPOSITORIES:
        options["pretrained_cfg_overlay"] = {"hf_hub_filename": "open_clip_model.safetensors"}
    return timm.create_model(name, pretrained=True, **options)


def weights_source(name: str) -> str:
    """Say where timm downloads a backbone's weights from. Most are on Hugging Face, but Xception's are on GitHub."""
    settings = _settings(name)
    if not (settings.hf_hub_id or settings.url):
        raise ModelError(f"timm has no pretrained weights for {name}. Set model.weights= or model.pretrained=false.")
    return f"huggingface.co/{settings.hf_hub_id.rstrip('/')}" if settings.hf_hub_id else settings.url


def downloaded_file(name: str) -> Path | None:
    """Find a backbone's weights among the earlier downloads, without asking any server."""
    settings = _settings(name)
    if settings.hf_hub_id:
        names = [settings.hf_hub_filename] if settings.hf_hub_filename else []
        names += ["model.safetensors", "open_clip_model.safetensors", "pytorch_model.bin"]
        found = (try_to_load_from_cache(settings.hf_hub_id, one) for one in names)
        return next((Path(file) for file in found if isinstance(file, str)), None)
    file = Path(torch.hub.get_dir(), "checkpoints", str(settings.url).rpartition("/")[2])
    return file if file.is_file() else None


def _settings(name: str) -> Any:
    architecture = timm.models.split_model_name_tag(name)[0]
    if not timm.is_model(architecture):
        similar = ", ".join(timm.list_models(f"{name[:5]}*")[:5])
        raise ModelError(f"timm has no backbone {name!r}. See timm.list_models(){similar and ', such as ' + similar}.")
    try:
        return timm.get_pretrained_cfg(name, allow_unregistered=False)
    except RuntimeError as error:
        tags = ", ".join(timm.list_pretrained(f"{architecture}.*"))
        raise ModelError(f"timm has no weights named {name!r}. It has: {tags}.") from error


def _separate_activations(model: nn.Module) -> None:
    """Split each of timm's BatchNormAct2d layers in two. Converting it to SyncBatchNorm would lose its activation."""
    for name, joint in list(model.named_modules()):
        if isinstance(joint, BatchNormAct2d):
            norm = nn.BatchNorm2d(joint.num_features, joint.eps, joint.momentum, joint.affine)
            norm.load_state_dict({key: joint.state_dict()[key] for key in norm.state_dict()}, assign=True)
            model.set_submodule(name, nn.Sequential(norm, joint.drop, joint.act))


class Normalise(nn.Module):
    """Normalise pixel values of 0 to 255, given the mean and std for 0 to 1. Both are saved in checkpoints."""

    mean: Tensor
    scale: Tensor

    def __init__(self, mean: Sequence[float] = (0.0,), std: Sequence[float] = (1.0,)) -> None:
        super().__init__()
        self.register_buffer("mean", 255 * torch.tensor(mean).float().view(-1, 1, 1))
        self.register_buffer("scale", 1 / (255 * torch.tensor(std).float().view(-1, 1, 1)))

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) * self.scale


class Backbone(nn.Module):
    """Map [N, 3, S, S] RGB bytes to features on a grid of S // 8 + 1, which is 29 at 224 px.

    A ResNet reaches that grid by dilation and a max pool in ceil mode. Any other network's last feature map is
    resized to it, unless `resize` is off.
    """

    def __init__(
        self,
        name: str,
        size: int,
        stage: int,
        pretrained: bool,
        weights: str | Path | None,
        tuning: Tuning = "full",
        normalise_features: bool = False,
        resize: bool = True,
    ) -> None:
        super().__init__()
        self._tuning, self._normalise_features = tuning, normalise_features
        options = _accepted_options(name, size, stage)
        self.body = create(name, pretrained, weights, **options)
        if isinstance(pool := getattr(self.body, "maxpool", None), nn.MaxPool2d):
            pool.ceil_mode = True
        self.normalise = Normalise(self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"])
        self.channels: int = self.body.feature_info.channels()[-1]
        freeze_for_tuning(self.body, tuning, name)
        self._channels_last = str(getattr(self.body, "output_fmt", "")).endswith("NHWC")
        self.native_grid = freeze_unused(self, self._last_map, name, size).shape[-1]
        self.grid = size // 8 + 1 if resize else self.native_grid

    def train(self, mode: bool = True) -> Self:
        """Keep a frozen backbone in evaluation mode, so that its batch norm statistics stay fixed."""
        super().train(mode)
        self.body.train(mode and self._tuning == "full")
        return self

    def forward(self, images: Tensor) -> Tensor:
        features = self._last_map(images)
        if self._normalise_features:
            features = normalise_length(features)
        if features.shape[-1] == self.grid:
            return features
        return nn.functional.interpolate(features, size=self.grid, mode="bilinear")

    def _last_map(self, images: Tensor) -> Tensor:
        features = self.body(self.normalise(images))[-1]
        return features.permute(0, 3, 1, 2) if self._channels_last else features


@torch.inference_mode(False)
@torch.enable_grad()
def freeze_unused(network: nn.Module, run: Callable[[Tensor], Tensor], name: str, size: int) -> Tensor:
    """Return the output for a blank image. Freeze the parameters that it does not use, as DDP refuses unused ones."""
    network.eval()
    try:
        output = run(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError) as error:
        raise ModelError(f"{name} cannot take {size} px images ({error}). Raise samples.size.") from error
    finally:
        network.train()
    if parameters := [parameter for parameter in network.parameters() if parameter.requires_grad]:
        gradients = torch.autograd.grad(output.sum(), parameters, allow_unused=True)
        for parameter, gradient in zip(parameters, gradients, strict=True):
            parameter.requires_grad_(gradient is not None)
    return output.detach()


def size_option(name: str, size: int) -> dict[str, Any]:
    """Return the option that tells a network its input size, if it needs to know."""
    return {} if _try_options(name, img_size=size) else {"img_size": size}


def _accepted_options(name: str, size: int, stage: int) -> dict[str, Any]:
    options = {"features_only": True, "out_indices": (stage,), **size_option(name, size)}
    if not _try_options(name, **options, output_stride=8):
        return options | {"output_stride": 8}
    if error := _try_options(name, **options):
        raise ModelError(f"{name} gives no feature map at model.stage={stage} ({error}). Set model.stage=-1.")
    return options


def _try_options(name: str, **options: Any) -> Exception | None:
    """Build the network with these options, and return the error if any. timm has no list of a network's options."""
    try:
        with warnings.catch_warnings(action="ignore"), torch.random.fork_rng(devices=[]), torch.device("meta"):
            create(name, False, None, **options)
    except (TypeError, AssertionError, IndexError, RuntimeError, NotImplementedError) as error:
        return error
    return None
