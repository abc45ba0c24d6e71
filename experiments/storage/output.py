"""Choosing and claiming the folder of a run, a sweep or an evaluation, so that nothing is mixed or overwritten."""

import glob
import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from datamodules.cache import fingerprint
from datamodules.progress import some
from experiments.config.schema import Config
from experiments.errors import ConfigError
from experiments.storage import migrations
from experiments.storage.folders import FORMAT_VERSION, OUR_FILES, read_record, write_record
from experiments.storage.locks import locked

OUTPUTS = Path("outputs")
LIBRARIES = ("frametell", "torch", "lightning", "timm", "torchmetrics", "av", "numpy", "optuna", "wandb")


@cache
def versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            found[name] = metadata.version(name)
    return found


@dataclass(frozen=True)
class OutputFolder:
    """A folder that is ours once it has a marker: `run.json`, `sweep.json` or `evaluation.json`.

    Attributes:
        guessed: The folder has another name than the settings give it, so it may turn out to hold other data.
    """

    kind: str
    path: Path
    guessed: bool = False

    @classmethod
    def choose(
        cls, kind: str, config: Config, stem: Path, key: Any, is_same: Callable[[Path], bool] | None = None
    ) -> "OutputFolder":
        """Take `output=`, or else a name made from `key`. This writes nothing.

        If there is no such folder yet, one with the same stem is taken if `is_same` holds for it. That finds the work
        again after its dataset has moved, or after an upgrade has changed the names.
        """
        if config.output:
            return cls(kind, Path(config.output))
        path = stem.with_name(f"{stem.name}-{fingerprint(key)[:8]}").absolute()
        for data in config.corpora().values():
            if data["root"] and path.resolve().is_relative_to(Path(data["root"]).resolve()):
                raise ConfigError(f"{path} lies within the data root, which is never written to. Set output=.")
        if is_same and not path.exists():
            for marker in sorted(path.parent.glob(f"{glob.escape(stem.name)}-????????/{kind}.json")):
                with suppress(ConfigError, OSError):  # A damaged folder is no match.
                    if is_same(marker.parent):
                        return cls(kind, marker.parent, guessed=True)
        return cls(kind, path)

    @property
    def marker(self) -> Path:
        return self.path / f"{self.kind}.json"

    def adapt(self, config: Config) -> Config:
        """Give a config the settings that this folder's first format implied."""
        return migrations.as_stored_in(read_record(self.marker), config) if self.marker.exists() else config

    def require_free_or_ours(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise ConfigError(f"{self.path} is a file. Set output= to a folder.")
        taken = [] if self.marker.exists() else [name for name in OUR_FILES if (self.path / name).exists()]
        if taken:
            raise ConfigError(f"{self.path} already holds {some(taken)} from other work. Set another output=.")

    @contextmanager
    def claimed(self) -> Iterator[Path]:
        """Keep other processes out of the folder."""
        self.require_free_or_ours()
        with locked(self.path):
            yield self.path

    def mark(self, **record: Any) -> None:
        """Write the marker. What an earlier marker says of how the folder was made stays."""
        made = {"first_version": FORMAT_VERSION, "versions": versions()} | record
        if self.marker.exists():
            before = read_record(self.marker)
            made |= {key: before[key] for key in ("first_version", "versions")}
        write_record(self.marker, made)
