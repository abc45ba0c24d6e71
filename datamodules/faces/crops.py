"""Reading single crops from a store file, as training does. Mapping the file for each would cost more than decoding."""

from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from datamodules.faces.prepare import Clip
from datamodules.faces.store import REDUCED, StoredFaces, damaged, decode

FILES_REMEMBERED = 4096  # at 36 bytes a row, and 40 more once landmarks are used
TRACK_BITS, FRAME_BITS = 20, 32


class Crops:
    """Reads a video's crops by track and frame. In a file of images, `digest` chooses the image."""

    def __init__(self, file: Path, digest: str = "") -> None:
        try:
            # Another process may have written the file anew.
            self._rows_of_file = _remembered(file, file.stat().st_mtime_ns)
        except OSError as error:
            raise damaged(file) from error
        self._image = self._rows_of_file.images.get(digest, 0)

    def images(self, track: int, frames: np.ndarray, reduction: int = 1) -> list[np.ndarray]:
        """Decode a track's crops at some frames, no smaller than `faces.size` divided by `reduction` if they can be."""
        images, stored, rows = [], self._rows_of_file, self._rows(track, frames)
        with stored.file.open("rb", buffering=0) as file:
            for (start, stop), scale in zip(stored.spans[rows].tolist(), stored.scales[rows].tolist(), strict=True):
                # A crop that came with the corpus may be smaller than `faces.size` to begin with.
                own = reduction if scale >= 1 else max(n for n in REDUCED if n <= max(1, reduction * scale))
                file.seek(start)
                images.append(decode(file.read(stop - start), own))
        return images

    def landmarks(self, track: int, frames: np.ndarray) -> np.ndarray:
        """Return [N, 5, 2] landmarks as fractions of their crops."""
        return self._rows_of_file.landmarks[self._rows(track, frames)]

    def _rows(self, track: int, frames: np.ndarray) -> np.ndarray:
        keys, wanted = self._rows_of_file.keys, _key(self._image, track, frames)
        rows = keys.searchsorted(wanted)
        if not len(keys) or (keys.take(rows, mode="clip") != wanted).any():
            raise KeyError(f"track {track} has no face in one of the frames {frames.tolist()}")
        return rows


class _Rows:
    """A file's rows, sorted by image, track and frame."""

    def __init__(self, file: Path) -> None:
        stored, self.file = StoredFaces(file), file
        self.images = {digest: number for number, digest in enumerate(stored.images)}
        images = np.zeros(len(stored.table), np.int64)
        for number, (start, stop, _) in enumerate(stored.images.values()):
            images[start:stop] = number
        keys = _key(images, *(stored.table[name].to_numpy().astype(np.int64) for name in ("track", "frame")))
        self._order = keys.argsort()
        self.keys, self.spans = keys[self._order], stored.crop_spans()[self._order]
        self.scales = stored.table["scale"].to_numpy()[self._order]

    @cached_property
    def landmarks(self) -> np.ndarray:
        table = StoredFaces(self.file).table
        windows, landmarks = (
            table[name].combine_chunks().flatten().to_numpy().reshape(len(table), -1, 2)
            for name in ("window", "landmarks")
        )
        fractions = (landmarks - windows[:, :1]) / (windows[:, 1:] - windows[:, :1])
        if (angles := table["angle"].to_numpy()).any():
            cos, sin = np.cos(angles), np.sin(angles)
            fractions = (fractions - 0.5) @ np.array([[cos, -sin], [sin, cos]]).transpose(2, 0, 1) + 0.5
        return fractions[self._order]


def _key(image: int | np.ndarray, track: int | np.ndarray, frames: np.ndarray) -> np.ndarray:
    return frames + (((image << TRACK_BITS) + track) << FRAME_BITS)


def crops_of(clip: Clip) -> Crops:
    return Crops(clip.file, clip.digest)


@lru_cache(FILES_REMEMBERED)
def _remembered(file: Path, _: int) -> _Rows:
    return _Rows(file)
