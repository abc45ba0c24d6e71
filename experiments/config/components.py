"""Building an object from `{_target_: ..., argument: ...}`. The target's signature is the schema of its arguments."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from inspect import Parameter
from pkgutil import resolve_name
from typing import Any, get_type_hints

from pydantic import PydanticUserError
from pydantic_core import SchemaError

from experiments.config.registry import full_path, short_name
from experiments.config.values import unknown_setting, validated
from experiments.errors import USER_ERRORS, ConfigError

Component = dict[str, Any]
TARGET = "_target_"
# These take an argument that exists only later: the parameters, and the optimizer.
CALLED_LATER = ("optimizer", "scheduler")


def targets(value: Any) -> Iterator[str]:
    """List every `_target_` in a part of a config."""
    if isinstance(value, dict):
        if TARGET in value:
            yield str(value[TARGET])
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from targets(item)


def with_short_names(component: Component) -> Component:
    return component | {TARGET: short_name(str(component[TARGET]))} if TARGET in component else component


def load_target(component: Component, key: str) -> Any:
    target = str(component.get(TARGET))
    try:
        return resolve_name(full_path(target))
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        hint = "Put the folder of your own modules on PYTHONPATH." * (not isinstance(error, SyntaxError))
        raise ConfigError(f"{key}.{TARGET} is {target}, which cannot be imported ({error}). {hint}".strip()) from error


def load_class[T](component: Component, key: str, base: type[T]) -> type[T]:
    kind = load_target(component, key)
    if not (inspect.isclass(kind) and issubclass(kind, base)):
        raise ConfigError(f"{key}.{TARGET} is {component[TARGET]}, which is no {base.__name__}.")
    return kind


def parameters(kind: type) -> dict[str, Parameter]:
    """List a class's arguments with their types, and those of its parents for as long as `**kwargs` passes them on."""
    found: dict[str, Parameter] = {}
    for ancestor in kind.__mro__:
        if not inspect.isfunction(init := vars(ancestor).get("__init__")):
            continue
        types = {}
        with suppress(NameError):  # An annotation may name what is imported only for type checkers.
            types = get_type_hints(ancestor if is_dataclass(ancestor) else init)
        own = list(inspect.signature(init).parameters.values())[1:]
        for one in own:
            if one.kind in (one.POSITIONAL_OR_KEYWORD, one.KEYWORD_ONLY):
                # A subclass may supply its parent's required argument itself.
                default = None if found and one.default is one.empty and ancestor is not kind else one.default
                found.setdefault(one.name, one.replace(annotation=types.get(one.name, Any), default=default))
        if not any(one.kind == one.VAR_KEYWORD for one in own):
            break
    return found


def checked_arguments(kind: type, arguments: Component, key: str) -> Component:
    """Check each argument's name and type, and build those that have a `_target_` of their own."""
    known, checked = parameters(kind), {}
    for name, value in arguments.items():
        if name not in known:
            raise unknown_setting(f"{key}.{name}", (f"{key}.{other}" for other in known), kind.__name__)
        checked[name] = build_nested(value, f"{key}.{name}")
        if not any(targets(value)):
            with suppress(PydanticUserError, SchemaError):  # Pydantic cannot check every annotation.
                checked[name] = validated(known[name].annotation, value, f"{key}.{name}")
    return checked


def build[T](component: Component, key: str, base: type[T], offered: Component | None = None, **given: Any) -> T:
    """Build a model, a DataModule or a corpus. `offered` arguments are passed only if the class takes them."""
    kind = load_class(component, key, base)
    known = parameters(kind)
    arguments = {name: value for name, value in component.items() if name != TARGET}
    arguments |= {name: value for name, value in (offered or {}).items() if name in known}
    arguments = checked_arguments(kind, arguments, key) | given
    for name, parameter in known.items():
        if parameter.default is parameter.empty and name not in arguments:
            raise ConfigError(f"{kind.__name__} needs the setting {key}.{name}.")
    return kind(**arguments)


def build_nested(value: Any, key: str, offered: Component | None = None) -> Any:
    """Build every `{_target_: ...}` in a value, such as an optimizer, a transform or a list of callbacks."""
    if isinstance(value, list):
        return [build_nested(item, f"{key}.{number}", offered) for number, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    arguments = {name: build_nested(item, f"{key}.{name}") for name, item in value.items() if name != TARGET}
    if TARGET not in value:
        return arguments
    function = load_target(value, key)
    if offered and inspect.isclass(function):
        arguments = {name: item for name, item in offered.items() if name in parameters(function)} | arguments
    try:
        if arguments.pop("_partial_", key.rpartition(".")[2] in CALLED_LATER):
            inspect.signature(function).bind_partial(**arguments)
            return partial(function, **arguments)
        return function(**arguments)
    except USER_ERRORS:
        raise
    except (TypeError, ValueError, ImportError) as error:
        raise ConfigError(f"{key} cannot be built as {value[TARGET]}: {' '.join(str(error).split())}") from error
