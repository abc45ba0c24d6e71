"""A folder of JSON lines that many processes add to."""

import json
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any


class Journal:
    """Each writer has a file of its own, because appending to a shared one is not safe on network file systems."""

    def __init__(self, folder: Path) -> None:
        self._own = folder / f"{uuid.uuid4().hex}.jsonl"

    def __iter__(self) -> Iterator[list[Any]]:
        for file in sorted(self._own.parent.glob("*.jsonl")):
            with file.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError):  # A kill or a full disk may have cut the last line.
                        yield json.loads(line)

    def add(self, lines: Iterable[list[Any]]) -> None:
        self._own.parent.mkdir(parents=True, exist_ok=True)
        with self._own.open("a", encoding="utf-8") as file:
            file.writelines(json.dumps(line) + "\n" for line in lines)
