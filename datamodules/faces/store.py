"""The face store: Arrow files with a row for each face in each frame. A video has its own file; images share one."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import pyarrow as pa

from datamodules.cache import atomic
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import STORE_VERSION, Summary

SCHEMA = pa.schema(
    [
        ("frame", pa.int32()),
        ("time", pa.float64()),
        ("track", pa.int32()),
        ("box", pa.list_(pa.float32(), 4)),
        ("window", pa.list_(pa.float32(), 4)),
        ("angle", pa.float32()),
        ("landmarks", pa.list_(pa.float32(), 10)),
        ("score", pa.float32()),
        ("scale", pa.float32()),
        ("crop", pa.large_binary()),
    ],
    metadata={"frametell.faces.version": str(STORE_VERSION)},
)
ADDED_IN_VERSION_2 = {"angle": 0, "scale": 1}
ROWS_PER_BATCH = 256
REDUCED = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}


def encode(image: np.ndarray, settings: FaceSettings) -> bytes:
    bgr = cv2.cvtColor(image, cv2.COLOR_RGB2BGR)
    if settings.lossless:
        return cv2.imencode(".png", bgr)[1].tobytes()
    colour = cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444 if settings.has_full_colour else cv2.IMWRITE_JPEG_SAMPLING_FACTOR_420
    options = cv2.IMWRITE_JPEG_QUALITY, settings.quality, cv2.IMWRITE_JPEG_SAMPLING_FACTOR, colour
    return cv2.imencode(".jpg", bgr, options)[1].tobytes()


def decode(encoded: bytes, reduction: int = 1) -> np.ndarray:
    """Decode a crop to RGB, at its stored size divided by 1, 2, 4 or 8."""
    if not encoded:
        raise DataError("a crop was asked for that is not stored, as these clips keep only the frames that are scored.")
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), cv2.IMREAD_COLOR_RGB | REDUCED[reduction])
    if image is None:
        raise DataError("a stored crop is damaged. Run `frametell cache --clear faces`, then run again.")
    return image


class StoreWriter:
    """Writes rows as they come, so that memory does not grow with the video."""

    def __init__(self, sink: pa.NativeFile) -> None:
        self.rows = 0
        self._writer = pa.ipc.new_file(sink, SCHEMA)
        self._waiting: list[dict[str, Any]] = []

    def add(self, **row: Any) -> None:
        if len(self._waiting) == ROWS_PER_BATCH:
            self._flush()
        self._waiting.append(row)
        self.rows += 1

    def finish(self, summary: Summary) -> None:
        self._close("summary", summary.as_dict())

    def finish_images(self, images: Mapping[str, tuple[int, int, Summary]]) -> None:
        """End a file of images. Each is given by its digest, with its first row, the one past its last, and summary."""
        self._close("images", {key: [start, stop, one.as_dict()] for key, (start, stop, one) in images.items()})

    def _close(self, key: str, value: Any) -> None:
        # The schema is written before anything is known, so this goes into the last batch's metadata.
        self._flush({key: json.dumps(value)})
        self._writer.close()

    def _flush(self, metadata: dict[str, str] | None = None) -> None:
        columns = [_column([row[field.name] for row in self._waiting], field.type) for field in SCHEMA]
        self._writer.write_batch(pa.RecordBatch.from_arrays(columns, schema=SCHEMA), custom_metadata=metadata)
        self._waiting = []


def _column(values: Any, kind: pa.DataType) -> pa.Array:
    """Build an array from its bytes. `pa.array` is slower, and imports pandas into every worker that has it."""
    if pa.types.is_large_binary(kind):
        offsets = np.cumsum([0, *map(len, values)], dtype=np.int64)
        return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(values))])
    if pa.types.is_fixed_size_list(kind):
        flat = _column(np.ravel(values), kind.value_type)
        return pa.Array.from_buffers(kind, len(values), [None], children=[flat])
    numbers = np.asarray(values, f"{'i' if pa.types.is_integer(kind) else 'f'}{kind.byte_width}")
    return pa.Array.from_buffers(kind, len(numbers), [None, pa.py_buffer(numbers)])


@contextmanager
def store_writer(file: Path) -> Iterator[StoreWriter]:
    with atomic(file) as partial, pa.OSFile(str(partial), "wb") as sink:
        yield StoreWriter(sink)


def damaged(file: Path) -> DataError:
    return DataError(f"the face store file {file} is damaged or gone. Run the command again, which makes it anew.")


class StoredFaces:
    """A store file, mapped into memory. In a file of images, `digest` chooses one image's rows."""

    def __init__(self, file: Path, digest: str = "") -> None:
        try:
            with pa.memory_map(str(file)) as source:
                self._content = source.read_buffer()
            reader = pa.ipc.open_file(self._content)
            self.table = reader.read_all()
            self._metadata = reader.get_batch_with_custom_metadata(reader.num_record_batches - 1).custom_metadata
        except (OSError, pa.ArrowInvalid) as error:
            raise damaged(file) from error
        for name, value in ADDED_IN_VERSION_2.items():
            if name not in self.table.column_names:
                self.table = self.table.append_column(name, _column(np.full(len(self.table), value), pa.float32()))
        self._digest = digest
        if digest in self.images:
            start, stop, _ = self.images[digest]
            self.table = self.table[start:stop]

    @cached_property
    def images(self) -> dict[str, list[Any]]:
        """Give each image's first row, the one past its last, and its summary's fields. A video's file has none."""
        return json.loads(self._metadata.get("images", b"{}"))

    @property
    def summary(self) -> Summary:
        if self._digest in self.images:
            return Summary.from_dict(self.images[self._digest][2])
        return Summary.from_dict(json.loads(self._metadata["summary"]))

    def crop(self, row: int) -> np.ndarray:
        return decode(self.table["crop"][row].as_py())

    def rows_with_crops(self, track: int) -> list[int]:
        """List a track's rows that have a crop. For a video that is only scored, most have none."""
        starts, stops = self.crop_spans().T
        return np.flatnonzero((self.table["track"].to_numpy() == track) & (stops > starts)).tolist()

    def crop_spans(self) -> np.ndarray:
        """Return each crop's first byte in the file and the one past its last, as [rows, 2]."""
        spans = [np.empty((0, 2), np.int64)]
        for chunk in self.table["crop"].chunks:
            if len(chunk):
                _, offsets, data = chunk.buffers()
                edges = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
                spans.append(np.column_stack([edges[:-1], edges[1:]]) + (data.address - self._content.address))
        return np.concatenate(spans)

    def copy_to(self, file: Path, kept: Mapping[int, Sequence[int]]) -> None:
        """Write a video's rows to another file, with crops only for each track's `kept` frames."""
        wanted = {(track, frame) for track, frames in kept.items() for frame in frames}
        with store_writer(file) as writer:
            for batch in self.table.to_batches():
                for row in batch.to_pylist():
                    writer.add(**row if (row["track"], row["frame"]) in wanted else row | {"crop": b""})
            writer.finish(self.summary)
