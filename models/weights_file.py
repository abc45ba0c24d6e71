"""Creating a timm model from the user's weights file, and checking that the file really fills it."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
from torch import Tensor, nn
from torch.nn.modules.module import register_module_module_registration_hook

from frametell_legacy_weights import convert_legacy_weights
from models.errors import ModelError

type State = dict[str, Tensor]


def create_from_file(name: str, file: Path, **options: Any) -> Any:
    """Create the model, and set its `weights_remark` to a sentence about what was and was not loaded.

    The file must hold every tensor that the model keeps. It may also hold whole parts that the model leaves out,
    such as the classifier or later stages. The classifier is kept only if `num_classes` is given and above 0.
    """
    state = _read(file)
    if any(key.startswith("network.") for key in state):
        raise ModelError(f"{file} is a whole detector, but model.weights takes a backbone. Set init= to its run.")
    settings: Any = timm.get_pretrained_cfg(name)
    classifiers = [settings.classifier] if isinstance(settings.classifier, str) else list(settings.classifier or ())
    overlay: dict[str, Any] = {"state_dict": dict(state), "custom_load": False}
    if classes := options.get("num_classes"):
        overlay |= {"num_classes": classes, "label_offset": 0}  # Or timm drops a head that is not ImageNet's.
    with _recording_loads() as loads:
        try:
            model: Any = timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        except Exception as error:  # timm's converters for other layouts can fail in any way.
            for whole, offered in loads:
                own = whole.state_dict()
                needed = {key: own[key] for key in own if classes or key.rpartition(".")[0] not in classifiers}
                _require_match(name, file, needed, offered, classifiers)
            raise ModelError(f"{file} does not hold the weights of {name}: {' '.join(str(error).split())}") from error
    whole, offered = loads[-1]  # With `features_only`, timm loads the whole network and then keeps part of it.
    kept = {id(tensor) for tensor in model.state_dict(keep_vars=True).values()}
    needed = {key: tensor for key, tensor in whole.state_dict(keep_vars=True).items() if id(tensor) in kept}
    _require_match(name, file, needed, offered, classifiers)
    unused = [key for key in offered if key not in needed]
    # A deeper network of the same family can hold all our tensors, and more blocks inside the same parts.
    parts = set(_parts(list(needed))) - set(_parts(classifiers))
    if extra := [key for key in unused if key not in whole.state_dict() and key.partition(".")[0] in parts]:
        raise ModelError(f"{file} is for another network: {name} has no {_some(extra)}. Check model.backbone.")
    unused += [key for key in state if key.rpartition(".")[0] in classifiers and key not in offered]
    left_out = f" Not loaded, as the model does not use them: {', '.join(_parts(unused, needed))}." if unused else ""
    model.weights_remark = f"Loaded {len(needed.keys() & offered):,} tensors of {name} from {file.name}.{left_out}"
    return model


def _read(file: Path) -> State:
    if not file.is_file():
        raise ModelError(f"model.weights names {file}, which is not a file.")
    try:
        with convert_legacy_weights(file) as converted_file:
            state = timm.models.load_state_dict(str(converted_file))
        state = {key: value for key, value in state.items() if value is not None}
    except Exception as error:  # torch, pickle, zipfile and safetensors each have their own errors.
        raise ModelError(
            f"{file} cannot be read as weights ({type(error).__name__}). Save a state_dict with torch.save or "
            "safetensors, with no other Python objects in it."
        ) from error
    if not any(isinstance(value, Tensor) for value in state.values()):
        raise ModelError(f"{file} holds no tensors at its top level, or under `state_dict` or `model`.")
    return state


def _require_match(name: str, file: Path, needed: State, offered: State, classifiers: Sequence[str]) -> None:
    # Older files have no batch counters, which no result depends on.
    if missing := [key for key in needed if key not in offered and not key.endswith("num_batches_tracked")]:
        others = [key for key in offered if key not in needed]
        instead = f", and has {_some(others)} instead" if others else ""
        raise ModelError(
            f"{file} does not fit {name}: it lacks {_some(missing)}{instead}. Check model.backbone, and that the "
            "file uses timm's names."
        )
    for key, tensor in needed.items():
        if key in offered and offered[key].shape != tensor.shape:
            is_head = key.rpartition(".")[0] in classifiers
            remedy = f"Set model.classes={len(offered[key])}." if is_head else "Check model.backbone."
            shapes = f"{list(offered[key].shape)} in the file and {list(tensor.shape)} in the model"
            raise ModelError(f"{file} does not fit {name}: {key} is {shapes}. {remedy}")


def _some(keys: Sequence[str]) -> str:
    return keys[0] + (f" and {len(keys) - 1:,} more" if len(keys) > 1 else "")


def _parts(keys: Sequence[str], others: State | None = None) -> list[str]:
    """Shorten each key to the largest part of the network that holds it but none of `others`."""
    taken = {key.rsplit(".", cut)[0] for key in others or () for cut in range(key.count(".") + 1)}
    paths = ([key.rsplit(".", cut)[0] for cut in range(key.count("."), -1, -1)] for key in keys)
    return list(dict.fromkeys(next(part for part in path if part not in taken) for path in paths))


@contextmanager
def _recording_loads() -> Iterator[list[tuple[nn.Module, State]]]:
    """Record each `load_state_dict` call on modules that are built meanwhile.

    timm renames a file's tensors, loads them leniently, and does not return what it loaded. It only logs a long list
    of names, which is turned off here.
    """
    loads: list[tuple[nn.Module, State]] = []
    handles: dict[nn.Module, Any] = {}

    def record(module: nn.Module, state: State, prefix: str, *_: Any) -> None:
        if not prefix:
            loads.append((module, dict(state)))

    def watch(parent: nn.Module, *_: Any) -> None:
        if parent not in handles:
            handles[parent] = parent.register_load_state_dict_pre_hook(record)

    logger = logging.getLogger("timm")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with register_module_module_registration_hook(watch):
            yield loads
    finally:
        logger.setLevel(level)
        for handle in handles.values():
            handle.remove()
