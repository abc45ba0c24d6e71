"""From `key=value` words to a checked config."""

import copy
import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from datamodules.cache import Cache
from datamodules.faces.older_stores import CHANGED_DEFAULTS, like_older_store
from datamodules.faces.settings import Size
from experiments.config.choices import GROUPS, merged, names, with_numbers
from experiments.config.components import TARGET, with_short_names
from experiments.config.conditions import NAMED_GROUPS, facts, holding
from experiments.config.schema import Config
from experiments.config.signatures import check_argument_names
from experiments.config.tree import Tree, is_path, resolve_references, set_key, with_references
from experiments.config.values import flatten, validated
from experiments.errors import ConfigError

FURTHER_CORPORA = ("mix", "test")

Settings = Mapping[str, Any]


def parse(words: Iterable[str]) -> dict[str, Any]:
    """Read `key=value` words. Values are YAML, so `[5,15]` is a list and `null` is nothing."""
    settings = {}
    for word in words:
        key, equals, text = word.partition("=")
        if not (key and equals):
            raise ConfigError(f"{word!r} is no setting. Write settings as key=value, with no spaces round the =.")
        key = key.lstrip("+")
        is_text = (is_path(key, text) or ".columns." in key) and text not in ("", "null")
        try:
            settings[key] = text if is_text else with_numbers(yaml.safe_load(text))
        except yaml.YAMLError as error:
            raise ConfigError(
                f"the value of {key} cannot be read: {text!r}. Write a list as [a,b], and a dictionary as {{a: 1}}."
            ) from error
    return settings


def resolve(settings: Settings) -> Config:
    """Apply settings to the chosen corpus, recipe, preprocessing, protocol and scale."""
    chosen = {group: str(settings.get(group, default)) for group, default in GROUPS.items()}
    tree = _composed(chosen, settings.get("scale"))
    return amend(tree, {key: value for key, value in settings.items() if key not in (*GROUPS, "scale")})


def amend(tree: Tree, settings: Settings) -> Config:
    """Apply settings to a whole config tree. `data=NAME` replaces its corpus."""
    tree = copy.deepcopy(tree)
    further = {key: value for key, value in settings.items() if key.partition(".")[0] in FURTHER_CORPORA}
    if "data" in settings:
        tree["data"] = _corpus(settings["data"], tree)
    for key, value in settings.items():
        if key != "data" and key not in further:
            set_key(tree, key, value)
    for key, value in sorted(further.items(), key=lambda item: item[0].count(".")):
        _set_further_corpus(tree, key, value)
    tree = resolve_references(tree)
    if tree["executor"] == "ray":  # Each node would have a default of its own.
        tree["cache"] = str(Cache(tree["cache"]).root)
    tree |= {part: with_short_names(tree.get(part, {})) for part in ("model", "samples", "data")}
    tree |= {part: {name: with_short_names(data) for name, data in tree[part].items()} for part in FURTHER_CORPORA}
    unset = [name for name in CHANGED_DEFAULTS if tree["faces"].get(name) is None]
    tree["faces"] = {name: value for name, value in tree["faces"].items() if name not in unset}
    tree["metrics"] = _select_metrics(tree["metrics"])
    config = validated(Config, tree)
    for section in ("model", "samples"):
        names = [key.split(".")[1] for key in flatten(dict(settings)) if key.startswith(f"{section}.")]
        check_argument_names(tree[section], section, names)
    if config.faces.degradation:
        raise ConfigError("faces.degradation is not for setting. Use evaluation.degradation and evaluation.level.")
    if not {TARGET, config.face_size_key} <= config.samples.keys():
        needed = f"samples.{TARGET} and samples.{config.face_size_key}"
        raise ConfigError(f"{config.experiment} needs {needed}, or `defaults` that have them.")
    # The store is filled before the DataModule exists, so the size of its crops is settled here.
    size: Size = validated(Size, config.samples[config.face_size_key], f"samples.{config.face_size_key}")  # type: ignore[arg-type]
    whole = validated(bool, config.samples.get("whole", False), "samples.whole")
    faces = like_older_store(config.faces.for_input(size, whole), Cache(config.cache), unset)
    return config.model_copy(update={"faces": faces})


def _select_metrics(metrics: Any) -> Tree:
    """Drop the metrics that are set to null, and require a `_target_` in the others."""
    selected = {name: value for name, value in validated(dict, metrics, "metrics").items() if value is not None}
    for name, value in selected.items():
        if not (isinstance(value, dict) and TARGET in value):
            raise ConfigError(f"metrics.{name} needs a class; got {value!r}. Set metrics.{name}.{TARGET}=MODULE.CLASS.")
    return selected


def _set_further_corpus(tree: Tree, key: str, value: Any) -> None:
    section, _, rest = key.partition(".")
    name, _, setting = rest.partition(".")
    if not re.fullmatch(r"\w[\w-]*", name):
        raise ConfigError(f"{key} needs a name of its own, as in {section}.other=celebdf {section}.other.root=DIR.")
    if setting:
        # With no corpus named, it is the main one with some settings changed.
        tree[section].setdefault(name, copy.deepcopy(tree["data"]))
        set_key(tree, key, value)
    else:
        tree[section][name] = _corpus(value, tree)


def as_words(config: Config) -> list[str]:
    """Give the fewest settings that lead to the same config."""
    chosen = {"experiment": config.experiment, "data": config.data["name"], "scale": config.scale}
    chosen |= {group: getattr(config, group) for group in NAMED_GROUPS if getattr(config, group) != GROUPS[group]}
    chosen |= {
        f"{part}.{name}": data["name"] for part in FURTHER_CORPORA for name, data in getattr(config, part).items()
    }
    try:
        usual = resolve(chosen).identity()
    except ConfigError:  # A user's own file is not in the current folder.
        usual = {}
    # How whole frames are stored follows from samples.size.
    own = {key: value for key, value in config.identity().items() if value != usual.get(key) and key != "faces.whole"}
    return [
        f"{key}={value if isinstance(value, str) else json.dumps(value, separators=(',', ':'))}"
        for key, value in (chosen | own).items()
    ]


def _corpus(name: Any, tree: Tree) -> Tree:
    chosen = {group: tree[group] for group in GROUPS if tree[group] in names(group)}
    return _composed(GROUPS | chosen | {"data": str(name)}, tree["scale"])["data"]


def _composed(chosen: dict[str, str], scale: Any) -> Tree:
    tree = with_references(merged(chosen))
    chosen = {group: Path(name).name for group, name in chosen.items()}
    scales, when = tree.pop("scales"), tree.pop("when", {})
    tree["scale"] = str(scale or tree["scale"])
    if tree["scale"] not in scales:
        raise ConfigError(f"there is no scale={scale}. Choose from: {', '.join(scales)}.")
    for layer in (scales[tree["scale"]], *holding(when, facts(chosen, tree["scale"], chosen["data"] != "demo"))):
        for key, value in layer.items():
            set_key(tree, key, value)
    tree["data"]["name"] = chosen.pop("data")
    return tree | chosen | {"mix": {}, "test": {}}
