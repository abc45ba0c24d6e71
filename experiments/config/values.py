"""Checking a setting's value against a type, with an error that names the setting."""

import difflib
from collections.abc import Iterable
from functools import cache
from typing import Any, cast

from pydantic import ConfigDict, TypeAdapter, ValidationError

from experiments.errors import USER_ERRORS, ConfigError


def flatten(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        flat |= flatten(value, f"{prefix}{name}.") if isinstance(value, dict) else {f"{prefix}{name}": value}
    return flat


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # Pydantic takes no config for a dataclass or a model, but it does for a tuple that holds one.
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def validated[T](kind: type[T], value: Any, key: str = "") -> T:
    try:
        return _adapter(cast(Any, kind)).validate_python((value,))[0]
    except ValidationError as failure:
        error = failure.errors()[0]
        if isinstance(cause := error.get("ctx", {}).get("error"), USER_ERRORS):
            raise cause from None
        # After the setting's own name, pydantic's location goes on into the members of a union.
        setting = key or ".".join(map(str, error["loc"][1:3]))
        if error["type"] == "missing":
            raise ConfigError(f"{setting} is missing.") from None
        raise ConfigError(f"{setting} cannot be {error['input']!r}: {error['msg'].lower()}.") from None


def unknown_setting(key: str, known: Iterable[str], owner: str = "") -> ConfigError:
    known = list(known)
    close = [other for other in known if other.rpartition(".")[2] == key.rpartition(".")[2]]
    close = close or difflib.get_close_matches(key, known, n=2, cutoff=0.75)
    hint = f"Did you mean {' or '.join(close)}?" if close else "`frametell describe` shows them all."
    return ConfigError(f"there is no setting {key}{owner and f' for {owner}'}. {hint}")
