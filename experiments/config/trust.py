"""What a stored run may build. Its config is not trusted, since a run can come from anyone.

Our own classes are always allowed. Anything else is allowed once the user has named it, by training with it or with
`trust=MODULE`. That is remembered for the module's file, so another file of the same name is not trusted.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from datamodules.cache import Cache, fingerprint, write_text
from experiments.config.components import TARGET, targets
from experiments.config.registry import MODULES
from experiments.config.sources import module_files
from experiments.errors import ConfigError


def trust(*names: str) -> None:
    """Let stored runs build these classes, or anything that these modules define."""
    for name in names:
        if not module_files(name):
            raise ConfigError(f"there is no module {name} to trust. Put its folder on PYTHONPATH.")
        write_text(_record(name), name + "\n")


def trust_targets(settings: Any) -> None:
    """Remember the classes that the user's own settings name."""
    trust(*(name for name in _untrusted(targets(settings)) if module_files(name)))


def require_trusted(settings: Any, run: Path) -> None:
    if names := _untrusted(targets(settings)):
        modules = ",".join(dict.fromkeys(name.rpartition(".")[0] or name for name in names))
        raise ConfigError(
            f"{run} would run {', '.join(names)}, which is not Frametell's own code. If you trust that code, put its "
            f"folder on PYTHONPATH and add trust={modules} once."
        )


def require_trusted_from(stored: Any, used: Any, run: Path, typed: Mapping[str, Any]) -> None:
    """Check the targets that a command takes over from a run, and not those that the user has typed or replaced."""
    own = {*targets(dict(typed)), *(str(value) for key, value in typed.items() if key.endswith(TARGET))}
    require_trusted([{TARGET: name} for name in sorted({*targets(stored)} & {*targets(used)} - own)], run)


def _untrusted(names: Iterable[str]) -> list[str]:
    return [
        name
        for name in dict.fromkeys(names)
        if name not in MODULES and not any(_record(one).exists() for one in (name, name.rpartition(".")[0]))
    ]


def _record(name: str) -> Path:
    # Never under cache=, which a stored run can set.
    return Cache().root / "trusted" / fingerprint(name, [file.resolve() for file in module_files(name).values()])
