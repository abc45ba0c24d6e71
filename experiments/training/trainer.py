"""Building a Lightning Trainer from a config."""

import logging
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.loggers import Logger
from lightning.pytorch.plugins import TorchCheckpointIO
from lightning.pytorch.plugins.environments import LightningEnvironment

from datamodules.cache import atomic
from experiments.config.components import build_nested, checked_arguments
from experiments.config.schema import Config
from experiments.errors import ConfigError
from experiments.init import read_checkpoint
from experiments.launch.hardware import TPU, for_hardware, require_working
from experiments.training.progress import with_progress

HARDWARE = ("accelerator", "devices", "precision", "strategy", "deterministic", "benchmark", "enable_progress_bar")
RESERVED = ("plugins", "enable_checkpointing", "use_distributed_sampler", "barebones")
PARTS = {"callbacks": Callback, "logger": Logger}
# Lightning's advice that does not apply here: the collector syncs ranks itself, and loaders are sized on purpose.
IGNORED_WARNINGS = (
    ".*does not have many workers",
    ".*It is recommended to use `self.log.*sync_dist=True",
    ".*Using `DistributedSampler` with the dataloaders",
    ".*`isinstance.treespec, LeafSpec.` is deprecated",
    ".*Found .* module.s. in eval mode",  # `TrainMode` leaves only frozen modules in it.
    ".*The number of training batches .* is smaller than the logging interval",
    ".*The `srun` command is available",
)


class AtomicCheckpoints(TorchCheckpointIO):
    """Lightning writes in the system's temporary folder and copies from there, so a kill can leave half a file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        try:
            with atomic(Path(path)) as partial, partial.open("wb") as file:
                torch.save(checkpoint, file)
        except (OSError, RuntimeError) as error:
            cause = error if isinstance(error, OSError) else error.__context__  # torch hides it behind its own.
            if not isinstance(cause, OSError):
                raise
            raise OSError(f"{path} cannot be written ({cause.strerror}). The same command carries on.") from error

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        try:
            return read_checkpoint(Path(path))
        except ConfigError as error:
            raise ConfigError(f"{error} Delete it to start this training again.") from error


def build_trainer(
    config: Config, callbacks: Sequence[Callback] = (), training: bool = False, logs: Path = Path("logs")
) -> Trainer:
    """Build a Trainer. One that only scores takes just the hardware settings, so that it never skips a video.

    The user's own loggers and callbacks write to `logs`, unless their settings name another folder.
    """
    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in IGNORED_WARNINGS:
        warnings.filterwarnings("ignore", message)
    options: dict[str, Any] = {
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_progress_bar": sys.stderr.isatty(),
    }
    options |= {"default_root_dir": logs} | _users_arguments(config, training, logs)
    callbacks = [*options.pop("callbacks"), *callbacks]
    accelerator = str(config.trainer["accelerator"])
    arguments: dict[str, Any] = options | {"enable_checkpointing": any(isinstance(c, Checkpoint) for c in callbacks)}
    arguments = for_hardware(arguments | {"callbacks": callbacks}, training)
    arguments |= with_progress(arguments["callbacks"], arguments["enable_progress_bar"], logs.parent.name)
    # We launch the ranks ourselves, so a scheduler's variables must not make Lightning expect others.
    plugins: list[Any] = [LightningEnvironment(), *([] if accelerator in TPU else [AtomicCheckpoints()])]
    try:
        trainer = Trainer(plugins=plugins, **arguments)
    except (MisconfigurationException, ValueError, TypeError, RuntimeError, ModuleNotFoundError) as error:
        raise ConfigError(f"Lightning refuses the trainer settings: {' '.join(str(error).split())}") from error
    require_working(trainer.strategy.root_device)
    return trainer


def _users_arguments(config: Config, training: bool, logs: Path) -> dict[str, Any]:
    arguments = {name: value for name, value in config.trainer.items() if training or name in HARDWARE}
    for name in arguments.keys() & RESERVED:
        raise ConfigError(f"trainer.{name} is set by Frametell. To choose it, use the modules in your own script.")
    # Lightning checks few types itself. It does not know our own names for a precision.
    checked_arguments(Trainer, {k: v for k, v in arguments.items() if k not in (*PARTS, "precision")}, "trainer")
    arguments = {name: build_nested(value, f"trainer.{name}", {"save_dir": logs}) for name, value in arguments.items()}
    for name, kind in PARTS.items():
        given = arguments.get(name) or []
        # A dictionary gives each part a name, by which a sweep can change it.
        parts = list(given.values()) if isinstance(given, dict) else given if isinstance(given, list) else [given]
        arguments[name] = [part for part in parts if part is not None]
        if not all(isinstance(part, kind) for part in arguments[name]):
            raise ConfigError(f"trainer.{name} takes Lightning {kind.__name__}s, each as {{_target_: module.Class}}.")
    return arguments | {"logger": arguments["logger"] or False}
