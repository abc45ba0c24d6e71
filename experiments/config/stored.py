"""Taking up the config of a stored run, to score with it or to train on from it."""

from collections.abc import Sequence
from pathlib import Path

from experiments.config.compose import Settings, amend, resolve
from experiments.config.schema import Config
from experiments.config.tree import Tree
from experiments.errors import ConfigError

TRAINING_PARTS = {"model": ("optimizer", "scheduler", "loss"), "samples": ("transform",)}
# The run may come from another machine, with other devices, folders and accounts.
LOCAL_SETTINGS = ("prepare", "executor", "wandb", "output", "init", "reuse")


def without_training_parts(config: Config) -> Config:
    """Drop the objects that only training needs, so that scoring neither builds them nor needs them trusted."""
    update = {"trainer": {name: value for name, value in config.trainer.items() if name not in ("callbacks", "logger")}}
    for section, names in TRAINING_PARTS.items():
        arguments = getattr(config, section).items()
        update[section] = {k: v for k, v in arguments if k not in names or not isinstance(v, dict | list)}
    return config.model_copy(update=update)


def for_this_machine(trained: Config) -> Tree:
    defaults = resolve({}).plain()
    tree = trained.plain() | {name: defaults[name] for name in LOCAL_SETTINGS}
    tree["trainer"] |= {name: defaults["trainer"][name] for name in ("accelerator", "devices")}
    tree["trainer"].pop("strategy", None)
    if trained.cache and not Path(trained.cache).is_dir():
        tree["cache"] = None
    tree["evaluation"] |= {"degradation": "none", "level": 0}
    return tree


def for_scoring(trained: Config, settings: Settings, free: Sequence[str]) -> Config:
    """Apply settings to a run's config. Only the keys and sections in `free` may be set."""
    for key in settings:
        if key.partition(".")[0] not in free and key not in free:
            allowed = ", ".join(free)
            raise ConfigError(
                f"{key} cannot be set here: the run fixes its model and its crops. You can set {allowed}."
            )
    tree: Tree = for_this_machine(trained) | {"mix": {}}
    tree["trainer"] = resolve({}).trainer | {"precision": trained.trainer["precision"]}
    return amend(without_old_tests(tree, settings), settings)


def without_old_tests(tree: Tree, settings: Settings) -> Tree:
    """Drop the run's further corpora if the settings change its main one."""
    changes_data = any(key.partition(".")[0] == "data" for key in settings)
    return tree | {"mix": {}, "test": {}} if changes_data else tree
