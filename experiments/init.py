"""`init=`: starting from the weights of a run, or of a checkpoint from the user's own Trainer."""

import pickle
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.progress import some
from experiments.config.components import TARGET
from experiments.config.compose import Settings, amend, resolve
from experiments.config.registry import full_path
from experiments.config.schema import Config
from experiments.config.stored import for_this_machine, without_old_tests
from experiments.config.trust import require_trusted, require_trusted_from
from experiments.errors import ConfigError
from experiments.storage.run_folder import RunFolder

if TYPE_CHECKING:
    from models.detector import Detector

RECIPE_KEYS = ("experiment", "scale", "preprocess", "protocol")


def starting_run(config: Config) -> RunFolder | None:
    """Return the run that `init` names, if it names one and not a file."""
    if not config.init or Path(config.init).is_file():
        return None
    run = RunFolder(Path(config.init))
    run.require_finished()
    return run


def resolve_with_init(settings: Settings) -> Config:
    """Resolve settings. With `init`, they apply to the run's own config, or to the checkpoint's own arguments."""
    if not settings.get("init"):
        return resolve(settings)
    start = Path(settings["init"]).expanduser()
    if start.is_file():
        return _with_arguments_of(start, settings)
    run = RunFolder(start.absolute())
    run.require_finished()
    trained = run.framed(run.stored_config())
    if any(str(settings[key]) != getattr(trained, key) for key in RECIPE_KEYS if key in settings):
        return resolve({"experiment": trained.experiment} | dict(settings))
    tree = without_old_tests(for_this_machine(trained), settings)
    if isinstance(tree["model"].get("weights"), str):
        tree["model"]["weights"] = None
    if run.sample_weights.exists():
        tree["samples"]["weights"] = str(run.sample_weights)
    config = amend(tree, {key: value for key, value in settings.items() if key not in RECIPE_KEYS})
    require_trusted_from(trained.plain(), config.plain(), run.path, typed=settings)
    return config


def _with_arguments_of(file: Path, settings: Settings) -> Config:
    """Build the recipe's model as the checkpoint's was built, since arguments can matter without changing a shape."""
    config, checkpoint = resolve(settings), read_checkpoint(file)
    kind, wanted = checkpoint.get("model_class"), full_path(config.model[TARGET])
    if kind is None:
        return config
    if kind.rpartition(".")[2] != wanted.rpartition(".")[2]:
        raise ConfigError(
            f"{file} holds a {kind}, but experiment={config.experiment} builds a {wanted}. Set experiment= to a recipe "
            "of that class."
        )
    arguments = dict(checkpoint.get("hyper_parameters", {}))
    require_trusted(arguments, file)
    tree = config.plain()
    tree["samples"] |= {name: arguments.pop(name) for name in ("size", "frames") if name in arguments}
    if isinstance(arguments.get("weights"), str):
        del arguments["weights"]
    tree["model"] = {TARGET: config.model[TARGET], **arguments}
    own = {key: value for key, value in settings.items() if key.partition(".")[0] in ("model", "samples")}
    return amend(tree, own)


def read_checkpoint(file: Path) -> dict[str, Any]:
    """Read a checkpoint without running any code that is pickled in it."""
    import torch
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    from frametell_legacy_weights import convert_legacy_weights

    try:
        if file.suffix == ".safetensors":
            return load_file(file)
        with convert_legacy_weights(file) as converted_file:
            checkpoint = torch.load(converted_file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ConfigError(
            f"{file} is no checkpoint, or holds objects that could run code. Save only weights."
        ) from error
    except (RuntimeError, EOFError, KeyError, IndexError, ValueError, OSError, SafetensorError) as error:
        raise ConfigError(f"{file} is damaged, or is no checkpoint.") from error
    if not isinstance(checkpoint, dict):
        raise ConfigError(f"{file} is no checkpoint: it holds a {type(checkpoint).__name__}.")
    return checkpoint


def load_weights(model: "Detector", file: Path) -> None:
    """Fill every tensor of a model from a Lightning checkpoint or a plain state dict, or say which do not fit."""
    checkpoint = read_checkpoint(file)
    state = checkpoint.get("state_dict", checkpoint)
    own = model.state_dict()
    shapes = [key for key in own.keys() & state.keys() if getattr(state[key], "shape", None) != own[key].shape]
    missing, unused = model.load_state_dict(state, strict=False) if not shapes else ((), ())
    problems = {"have another shape": shapes, "are not in the file": missing, "are not in the model": unused}
    if found := [f"{len(keys):,} tensors {what} ({some(sorted(keys), 2)})" for what, keys in problems.items() if keys]:
        raise ConfigError(
            f"{file} does not fit {type(model).__name__}: {'; '.join(found)}. Use the model settings that it was "
            "trained with. For a backbone's weights alone, set model.weights=."
        )


def starting_model(config: Config) -> "Detector":
    """Build the model that training starts from."""
    from experiments.config.build import build_blank_model, build_model

    if not config.init:
        return build_model(config)
    model, run = build_blank_model(config), starting_run(config)
    load_weights(model, run.best if run else Path(config.init))
    model.remarks.append(f"The model starts from the weights of {Path(config.init).name}.")
    if not run:
        model.remarks.append("What those weights were trained on is unknown, so a leak from there is not ruled out.")
    return model
