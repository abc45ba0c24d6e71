"""The YAML files that `data=`, `experiment=`, `preprocess=` and `protocol=` choose, merged by Hydra."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import yaml

from datamodules.cache import fingerprint
from experiments.errors import ConfigError

CONFIGS = Path(__file__).parents[1] / "configs"
GROUPS = {"data": "demo", "experiment": "dianet", "preprocess": "fast", "protocol": "frametell"}
SCALES = ("smoke", "small", "paper")
NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+")


@cache
def names(group: str) -> list[str]:
    """List a group's choices. A file that starts with _ is only a base for others."""
    return sorted(file.stem for file in (CONFIGS / group).glob("[!_]*.yaml"))


def with_numbers(value: Any) -> Any:
    """Read 1e-3 as a number, which YAML 1.1 does not."""
    if isinstance(value, list):
        return [with_numbers(item) for item in value]
    if isinstance(value, dict):
        return {name: with_numbers(item) for name, item in value.items()}
    return float(value) if isinstance(value, str) and NUMBER.fullmatch(value) else value


def read_settings(file: Path, numbers: bool = True) -> dict[str, Any]:
    try:
        content = yaml.load(file.read_bytes(), yaml.CSafeLoader)
    except yaml.YAMLError as error:
        raise ConfigError(f"{file} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise ConfigError(f"{file} holds no settings.")
    return with_numbers(content) if numbers else content


def merged(chosen: dict[str, str]) -> dict[str, Any]:
    """Merge the chosen files, and leave their `${...}` references as they are. The result is shared: copy it."""
    return _merged(tuple(f"{group}={_hydra_name(group, name)}" for group, name in chosen.items()))


def _hydra_name(group: str, name: str) -> str:
    """Return Hydra's name for a choice of ours, or for a user's own recipe or corpus in a YAML file."""
    if name in names(group):
        return name
    file, takes_files = Path(name).expanduser(), group in ("data", "experiment")
    if not (takes_files and file.suffix in (".yaml", ".yml") and file.is_file()):
        hint = ", or give a YAML file" if takes_files else ""
        raise ConfigError(f"there is no {group}={name}. Choose from: {', '.join(names(group))}{hint}.")
    from hydra.core.config_store import ConfigStore

    content = read_settings(file)
    if group == "data" and isinstance(content.get("data"), dict):
        content["data"] = {"root": None, "split": "official", "split_seed": 0} | content["data"]
    key = f"own_{fingerprint(content)}"
    ConfigStore.instance().store(key, content, group, package="_global_")
    return key


@cache
def _merged(overrides: tuple[str, ...]) -> Any:
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    with initialize_config_dir(str(CONFIGS), version_base="1.3"):
        try:
            return OmegaConf.to_container(compose("config", list(overrides)))
        except (HydraException, OmegaConfBaseException) as error:
            raise ConfigError(f"your YAML file cannot be used: {str(error).strip().splitlines()[0]}") from error
