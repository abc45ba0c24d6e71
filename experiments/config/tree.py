"""Changing a config while it is still a tree of dictionaries: setting dotted keys, and resolving references."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from experiments.config.components import TARGET
from experiments.config.values import flatten, unknown_setting
from experiments.errors import ConfigError

Tree = dict[str, Any]

# These hold a class's arguments. Any key can be set, and it is checked against the class when that is built.
OPEN_SECTION = re.compile(r"(model|samples|trainer|metrics|data|(mix|test)\.[^.]+)(\.|$)")
# The values of these keys are paths, taken as typed. So are `weights`, if there is such a file.
PATH_KEY = re.compile(r"output|cache|init|ablation|(?!(model|samples|trainer|metrics)\.).*\.(root|file|originals)")


class Reference(str):
    """A recipe's value with `${...}` in it. The same characters typed by a user are plain text."""


def is_path(key: str, value: Any) -> bool:
    if key.endswith(".weights"):
        return isinstance(value, str | Path) and os.path.isfile(os.path.expanduser(value))  # noqa: PTH111, PTH113 (Path raises on a long name)
    return value is not None and PATH_KEY.fullmatch(key) is not None


def set_key(tree: Tree, key: str, value: Any) -> None:
    """Set one dotted key. A dictionary is merged into what is there, unless it names another `_target_`."""
    *parents, name = key.split(".")
    parent = _parent(tree, parents, key)
    slot = _slot(parent, name, key)
    is_argument = OPEN_SECTION.match(".".join(parents)) is not None
    if not is_argument and slot not in parent:
        raise unknown_setting(key, flatten(tree))
    before = parent[slot] if isinstance(parent, list) else parent.get(slot)
    if isinstance(before, dict) and isinstance(value, dict):
        if is_argument and value.get(TARGET, before.get(TARGET)) != before.get(TARGET):
            before.clear()
        for inner, inner_value in value.items():
            set_key(tree, f"{key}.{inner}", inner_value)
    elif isinstance(before, dict) and not is_argument:
        raise ConfigError(f"{key} is a section. Set one of its keys: {', '.join(flatten(before, key + '.'))}.")
    elif is_path(key, value) and not isinstance(value, Reference):
        path = Path(str(value)).expanduser()
        # A manifest may also be named relative to the root.
        parent[slot] = str(path if name == "file" and not path.exists() else path.absolute())
    else:
        parent[slot] = _map_text(value, lambda text: text)  # A copy, since later settings may change it.


def _parent(tree: Tree, parents: list[str], key: str) -> Any:
    node: Any = tree
    for depth, name in enumerate(parents):
        slot = _slot(node, name, key)
        child = node[slot] if isinstance(node, list) else node.get(slot)
        if not isinstance(child, dict | list):
            if not OPEN_SECTION.match(".".join(parents[:depth])):
                raise unknown_setting(key, flatten(tree))
            if child is not None and not key.endswith(TARGET):
                owner = ".".join(parents[: depth + 1])
                raise ConfigError(f"{owner} is {child}, which has no settings of its own. Set {owner}.{TARGET} first.")
            child = node[slot] = {}
        node = child
    return node


def _slot(node: Any, name: str, key: str) -> Any:
    if not isinstance(node, list):
        return name
    if not (name.isdecimal() and int(name) < len(node)):
        raise ConfigError(f"in {key}, {name} must be a position in a list of {len(node)}, counted from 0.")
    return int(name)


def with_references(tree: Tree) -> Tree:
    """Copy a recipe's tree, and mark the values that refer to other settings."""
    return _map_text(tree, lambda text: Reference(text) if "${" in text else text)


def resolve_references(tree: Tree) -> Tree:
    """Replace each reference by its value. This comes last, so that references follow the command line."""
    references: list[str] = []

    def escaped(text: str) -> str:
        if isinstance(text, Reference):
            references.append(text)
            return str(text)
        return re.sub(r"(\\*)\$\{", r"\1\1\\${", text)

    prepared = _map_text(tree, escaped)
    if not references:
        return tree
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        resolved: Any = OmegaConf.to_container(OmegaConf.create(prepared), resolve=True)
    except OmegaConfBaseException as error:
        raise ConfigError(f"a reference in your YAML file cannot be resolved: {str(error).splitlines()[0]}") from error
    return resolved


def _map_text(value: Any, function: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {name: _map_text(item, function) for name, item in value.items()}
    if isinstance(value, list):
        return [_map_text(item, function) for item in value]
    return function(value) if isinstance(value, str) else value
