"""The work that `prepare` gives to a worker process: one video, or a batch of images, into one store file."""

import os
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from datamodules.cache import PARTIAL, file_digest, fingerprint
from datamodules.errors import DataError
from datamodules.faces.catalog import SUFFIX, Entry
from datamodules.faces.framing import GivenCrops
from datamodules.faces.older_stores import summary_if_still_right
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary
from datamodules.video.files import is_image

if TYPE_CHECKING:
    from datamodules.faces.extract import Extractor

# Gives, from a video's summary, each track's frames whose crops will be read.
type Keep = Callable[[Summary], Mapping[int, Iterable[int]]]


@dataclass(frozen=True)
class Task:
    """One video or folder of frames, or many images. `digest` is the video's, if it is known already."""

    paths: tuple[str, ...]
    digest: str = ""


def content_digest(path: Path) -> str:
    """Hash a file, or a folder's frames with their numbers."""
    if not path.is_dir():
        return file_digest(path)
    from datamodules.video.still import frame_files

    digests = [(number, file_digest(file) if file.is_file() else "") for number, file in frame_files(path).items()]
    return fingerprint(digests) + fingerprint(digests, "second half")


def failed(reason: str | None, digest: str = "") -> Entry:
    """Stand for a failure that may not be the video's fault. It is not stored, so the next run tries again."""
    return Entry(digest, Summary("unreadable", reason or "it could not be opened"))


def any_crops(_: Summary) -> dict[int, list[int]]:
    """A `Keep` that every store file satisfies, to ask whether a video has been prepared at all."""
    return {}


def frames_to_keep(keep: Keep, summary: Summary) -> dict[int, list[int]]:
    return {track: sorted({int(frame) for frame in frames}) for track, frames in sorted(keep(summary).items())}


@dataclass(frozen=True)
class Filler:
    """Does tasks. It is sent to the workers, so it holds only settings.

    Attributes:
        older: The store of version 1 with the same settings, if there is one.
        threads: How many may decode one video.
    """

    root: Path
    store: Path
    older: Path | None
    settings: FaceSettings
    given: GivenCrops | None
    keep: Keep | None
    devices: tuple[str, ...]
    threads: int

    def __call__(self, task: Task) -> dict[str, Entry]:
        entries, digests = {}, {}
        for path in task.paths:
            try:
                digests[path] = task.digest or content_digest(self.root / path)
            except OSError as error:
                entries[path] = failed(error.strerror)
        try:
            if digests and is_image(task.paths[0]):
                return entries | self._images(digests)
            return entries | {path: self._video(self.root / path, digest) for path, digest in digests.items()}
        except OSError as error:
            raise DataError(
                f"the store in {self.store.parent} could not be written ({error.strerror}). Free some space or set "
                "cache= to another disk, then run again: finished videos are kept."
            ) from error

    def _video(self, video: Path, digest: str) -> Entry:
        from datamodules.faces.store import StoredFaces

        file = self.store / (digest + SUFFIX)
        with suppress(DataError):  # A file that is absent or damaged is made anew.
            return Entry(digest, StoredFaces(file).summary, *_name_and_size(file))
        if self.older and (summary := summary_if_still_right(self.older / file.name, video, self.settings)):
            return Entry(digest, summary, *_name_and_size(self.older / file.name))
        if self.keep is None:
            return Entry(digest, self._extractor().extract(video, file, self.threads), *_name_and_size(file))
        # Which frames are scored depends on the tracks, and those are known only at the end.
        full = self.store / f".{uuid.uuid4().hex}{PARTIAL}"
        try:
            summary = self._extractor().extract(video, full, self.threads)
            kept = frames_to_keep(self.keep, summary)
            if all(len(kept.get(track.id, ())) == track.length for track in summary.tracks):
                return Entry(digest, summary, *_name_and_size(full.replace(file)))
            file = self.store / f"{digest}-{fingerprint(kept)}{SUFFIX}"
            StoredFaces(full).copy_to(file, kept)
            return Entry(digest, summary, *_name_and_size(file), kept)
        finally:
            full.unlink(missing_ok=True)

    def _images(self, digests: dict[str, str]) -> dict[str, Entry]:
        from datamodules.faces.store import StoredFaces

        images = {digest: self.root / path for path, digest in digests.items()}
        file = self.store / f"images-{fingerprint(list(images))}{SUFFIX}"
        try:
            summaries = {digest: Summary.from_dict(row[2]) for digest, row in StoredFaces(file).images.items()}
        except DataError:
            summaries = self._extractor().extract_images(images, file)
        name, size = _name_and_size(file)
        return {path: Entry(digest, summaries[digest], name, size) for path, digest in digests.items()}

    def _extractor(self) -> "Extractor":
        # Workers start one after another, so their process ids spread them over the GPUs.
        return _extractor(self.settings, self.devices[os.getpid() % len(self.devices)], self.given)


def _name_and_size(file: Path) -> tuple[str, int]:
    return f"{file.parent.name}/{file.name}", file.stat().st_size


@cache
def _extractor(settings: FaceSettings, device: str, given: GivenCrops | None) -> "Extractor":
    from datamodules.faces.extract import Extractor

    return Extractor(settings, device, given)
