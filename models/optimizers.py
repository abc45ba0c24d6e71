"""Building a detector's optimizer and its parameter groups."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Literal

import torch
from torch import nn
from torch.optim import Optimizer

from models.errors import ModelError

OptimizerName = Literal["sgd", "adam", "adamw", "adamax", "rmsprop"]
type Group = dict[str, Any]


def named_optimizer(name: OptimizerName, momentum: float, fused: bool) -> Callable[..., Optimizer]:
    """Look up a short name. RMSProp and Adamax get Keras's constants, because their papers used Keras."""
    optimizers: dict[str, Callable[..., Optimizer]] = {
        "sgd": partial(torch.optim.SGD, momentum=momentum, fused=fused),
        "adam": partial(torch.optim.Adam, fused=fused),
        "adamw": partial(torch.optim.AdamW, fused=fused),
        "adamax": partial(torch.optim.Adamax, eps=1e-7),
        "rmsprop": partial(torch.optim.RMSprop, alpha=0.9, eps=1e-7),
    }
    return optimizers[name]


def open_arguments(factory: Callable[..., Any]) -> set[str]:
    """Name the arguments that a factory takes and has not fixed already, as a `functools.partial` can."""
    return inspect.signature(factory).parameters.keys() - getattr(factory, "keywords", {}).keys()


def build_optimizer(factory: Callable[..., Optimizer], groups: list[Group], **settings: float) -> Optimizer:
    """Call the factory with those settings that it takes, and multiply each group's rate by its `lr_factor`."""
    factors = [group.pop("lr_factor", 1.0) for group in groups]
    try:
        optimizer = factory(groups, **{name: settings[name] for name in settings.keys() & open_arguments(factory)})
    except (TypeError, ValueError) as error:
        raise ModelError(f"model.optimizer cannot be built: {error}.") from error
    for group, factor in zip(optimizer.param_groups, factors, strict=True):
        group["lr"] = group["lr"] * factor
        if isinstance(optimizer, torch.optim.SGD) and group["fused"] and group["momentum"]:
            # Fused SGD allocates its momentum in the first step. If the float16 loss scaler skips that step,
            # the memory stays uninitialised and is used from then on.
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def split_by_rate(groups: list[Group], model: nn.Module, scales: Mapping[str, float]) -> list[Group]:
    """Split parameter groups so that each named part of the model has its own `lr_factor`.

    A part is named by its path in the model, and `network.` can be left off. The longest matching path counts.
    """
    paths = {parameter: name.removeprefix("network.") + "." for name, parameter in model.named_parameters()}
    factors: dict[nn.Parameter, float] = {}
    for part in sorted(scales, key=lambda part: len(part.removeprefix("network."))):
        prefix = part.removeprefix("network.") + "."
        inside = [parameter for parameter, path in paths.items() if path.startswith(prefix) and parameter.requires_grad]
        if not inside:
            known = dict.fromkeys(path.partition(".")[0] for one, path in paths.items() if one.requires_grad)
            raise ModelError(
                f"model.lr_scales names {part}, which has no trained weights. Choose from: {', '.join(known)}."
            )
        factors |= dict.fromkeys(inside, scales[part])
    split = []
    for group in groups:
        by_factor: dict[float, list[nn.Parameter]] = {}
        for parameter in group["params"]:
            by_factor.setdefault(factors.get(parameter, 1.0), []).append(parameter)
        split += [group | {"params": parameters, "lr_factor": factor} for factor, parameters in by_factor.items()]
    return split
