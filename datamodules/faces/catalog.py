"""Remembers which store file belongs to which video, so that a prepared corpus is ready without opening either."""

import os
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from datamodules.cache import fingerprint
from datamodules.faces.summary import Summary
from datamodules.journal import Journal

SUFFIX = ".arrow"


@dataclass(frozen=True, slots=True)
class Entry:
    """A prepared video.

    Attributes:
        digest: A hash of the video's content. It is empty only if the video could not be opened.
        file: Its store file, as FOLDER/NAME within the cache's `faces` stage. It is empty if there is none.
        size: That file's size in bytes, which shows whether it is still whole.
        kept: Each track's frames that have a crop, if the file has crops for only some.
    """

    digest: str
    summary: Summary
    file: str = ""
    size: int = 0
    kept: dict[int, list[int]] | None = None


def catalog_lines(store: Path, root: Path) -> Journal:
    """Return what a store's catalog says of a corpus. A line starts with a video's path, signature and digest."""
    return Journal(store / "catalog" / fingerprint(root.resolve()))


class Catalog:
    """A journal beside the store. It only saves time: a video that it has lost is found again by its content."""

    def __init__(self, store: Path, root: Path) -> None:
        self._journal = catalog_lines(store, root)
        self._entries: dict[tuple[str, str], list[Entry]] = defaultdict(list)

        @cache
        def size_of(file: str) -> int | None:
            with suppress(OSError):
                return os.stat(f"{store.parent}/{file}").st_size  # noqa: PTH116
            return None

        for path, state, digest, summary, file, size, kept in self._journal:
            if size_of(file) == size:
                kept = kept and {int(track): frames for track, frames in kept.items()}
                self._entries[path, state].append(Entry(digest, Summary.from_dict(summary), file, size, kept))

    def get(self, path: str, state: str) -> list[Entry]:
        return self._entries.get((path, state), [])

    def add(self, entries: Iterable[tuple[str, str, Entry]]) -> None:
        """Record entries, each with its video's path and signature."""
        self._journal.add(
            [path, state, entry.digest, entry.summary.as_dict(), entry.file, entry.size, entry.kept]
            for path, state, entry in entries
        )
