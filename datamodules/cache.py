"""The cache. Each stage's output is stored under a hash of its inputs and settings, and is written atomically."""

import hashlib
import json
import os
import shutil
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import platformdirs

from datamodules.errors import DataError

STAGES = ("demo", "downloads", "footage", "faces", "flow", "sequences", "features")
PARTIAL = ".partial"
ABANDONED_AFTER_SECONDS = 3600


def fingerprint(*parts: Any) -> str:
    """Hash JSON-like values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:32]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write to. It is renamed to `path` once the block has succeeded and it is on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8", errors="backslashreplace", newline="")


def remove_abandoned(folder: Path) -> None:
    """Delete the temporary files of killed processes. A recent one is left, as its process may still be running."""
    for partial in folder.glob(f".*{PARTIAL}"):
        with suppress(FileNotFoundError):
            if time.time() - partial.stat().st_mtime > ABANDONED_AFTER_SECONDS:
                partial.unlink()


class Cache:
    """A folder of stage outputs, by default the user's cache folder. With `dry`, the demo is listed but not drawn."""

    def __init__(self, root: str | Path | None = None, dry: bool = False) -> None:
        self.dry = dry
        self.root = Path(root or platformdirs.user_cache_dir("frametell")).expanduser().absolute()

    def folder(self, stage: str, version: int, *settings: Any) -> Path:
        """Name the folder for one stage under one choice of settings."""
        return self.root / stage / f"v{version}-{fingerprint(*settings)}"

    def sizes(self) -> dict[str, int]:
        return {
            stage: sum(file.stat().st_size for folder in self._folders(stage) for file in folder.rglob("*"))
            for stage in STAGES
        }

    def clear(self, stage: str) -> None:
        """Delete a stage's outputs, or with `all` those of every stage."""
        if stage not in (*STAGES, "all"):
            raise DataError(f"there is no cache stage {stage!r}. Choose from: {', '.join(STAGES)}, all.")
        for name in STAGES if stage == "all" else (stage,):
            for folder in self._folders(name):
                shutil.rmtree(folder)

    def _folders(self, stage: str) -> list[Path]:
        # Match only our own folder names: `cache=` may point at a folder that holds the user's own files too.
        return list((self.root / stage).glob("v[0-9]*-" + "[0-9a-f]" * 16))
