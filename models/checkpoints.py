"""Saving a module's constructor arguments in its checkpoints, so that `load_from_checkpoint` can rebuild it."""

import inspect
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any, Self

import numpy as np
from lightning import LightningModule
from torch import Tensor

from models.errors import ModelError
from models.weights import without_starting_weights

# Scoring does not need these, so a checkpoint can do without them when they are objects.
TRAINING_ONLY = ("optimizer", "scheduler", "loss")


class Reloadable(LightningModule):
    """Remembers its arguments, with no call to `save_hyperparameters` in any subclass.

    Only plain values are saved, so the checkpoint loads with `weights_only=True`. Any other argument must be passed
    to `load_from_checkpoint` again.
    """

    _arguments: dict[str, Any]
    _unsaved: list[str]

    def __new__(cls, *positional: Any, **keywords: Any) -> Self:
        module = super().__new__(cls)
        names = list(inspect.signature(cls.__init__).parameters)[1:]
        module._arguments, module._unsaved = {}, []
        for name, value in (dict(zip(names, positional, strict=False)) | keywords).items():
            try:
                module._arguments[name] = _plain(value)
            except TypeError:
                module._unsaved.append(name)
        return module

    @classmethod
    def load_from_checkpoint(cls, *positional: Any, **keywords: Any) -> Self:
        """Rebuild the model as Lightning does, but without downloading or reading its starting weights."""
        if "pretrained" in inspect.signature(cls.__init__).parameters:
            keywords.setdefault("pretrained", False)
        with without_starting_weights():
            return super().load_from_checkpoint(*positional, **keywords)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = dict(self._arguments)
        checkpoint.pop(self.CHECKPOINT_HYPER_PARAMS_NAME, None)
        checkpoint["model_class"] = f"{type(self).__module__}.{type(self).__qualname__}"
        checkpoint["unsaved_arguments"] = [name for name in self._unsaved if name not in TRAINING_ONLY]

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        for name in checkpoint.get("unsaved_arguments", ()):
            if name not in (*self._arguments, *self._unsaved):
                raise ModelError(f"the checkpoint could not store the object given as {name}. Pass {name}= again.")


def _plain(value: Any) -> Any:
    """Convert a value to types that load without running code, or raise TypeError."""
    if value is None or type(value) in (bool, int, float, str, Tensor):
        return value
    if isinstance(value, PurePath):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Sequence) and not isinstance(value, str | bytes):
        items = [_plain(item) for item in value]
        return tuple(items) if isinstance(value, tuple) else items
    raise TypeError(type(value))
