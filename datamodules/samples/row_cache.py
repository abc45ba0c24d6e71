"""A cache of arrays that are computed from the face store: flow images, sequences and features."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from lightning import Trainer

from datamodules.cache import atomic, fingerprint, remove_abandoned
from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.progress import with_bar
from datamodules.samples.tracks import TrackView


def rank_of(trainer: Trainer | None) -> tuple[int, int]:
    """Return this process's rank and the number of ranks."""
    return (trainer.global_rank, trainer.world_size) if trainer else (0, 1)


@dataclass(frozen=True)
class RowCache:
    """One file for each track. It holds rows of one shape as raw bytes, so reading a row is one system call."""

    folder: Path
    shape: tuple[int, ...]
    dtype: str

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    def missing(self, tracks: Sequence[tuple[Clip, Track]]) -> list[tuple[Clip, Track]]:
        there = {file.name for file in self.folder.glob("*.rows")}
        return [(clip, track) for clip, track in tracks if _name(clip, track) not in there]

    def fill(
        self,
        tracks: Sequence[tuple[Clip, Track]],
        compute: Callable[[Clip, Track], np.ndarray],
        trainer: Trainer | None,
        threads: int = 0,
    ) -> None:
        """Compute the tracks that are not yet stored, dividing them among the ranks."""

        def store(item: tuple[Clip, Track]) -> None:
            rows = compute(*item)
            try:
                with atomic(self.folder / _name(*item)) as partial:
                    partial.write_bytes(rows.tobytes())
            except OSError as error:
                raise DataError(f"{self.folder} could not be written ({error.strerror}). Free some space.") from error

        rank, ranks = rank_of(trainer)
        if own := self.missing(tracks[rank::ranks]):
            remove_abandoned(self.folder)
            pool = ThreadPoolExecutor(max(1, threads))
            try:
                done = pool.map(store, own) if threads else map(store, own)
                list(done if rank else with_bar(done, len(own), self.folder.parent.name))
            finally:
                pool.shutdown(cancel_futures=True)
        if trainer:
            trainer.strategy.barrier()

    def read(self, clip: Clip, track: Track, rows: Sequence[int]) -> np.ndarray:
        values, size = np.empty((len(rows), *self.shape), self.dtype), self.row_bytes
        with open(os.path.join(self.folder, _name(clip, track)), "rb", buffering=0) as file:  # noqa: PTH118, PTH123
            for value, row in zip(values, rows, strict=True):
                file.seek(row * size)
                if file.readinto(value.data) != size:
                    raise DataError(f"{file.name} is damaged. Delete it and run again.")
        return values


def _name(clip: Clip, track: Track) -> str:
    view = f"-{fingerprint(repr(track))}" if isinstance(track, TrackView) else ""
    return f"{clip.store.name}-{clip.digest}-{track.id}{view}.rows"
