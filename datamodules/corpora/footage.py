"""Fingerprints of footage: a few tiny thumbnails from a video's start, which survive resizing and re-encoding."""

import base64
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import batched
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from datamodules.cache import Cache, fingerprint
from datamodules.journal import Journal
from datamodules.progress import with_bar
from datamodules.video.files import is_image, signature
from datamodules.workers import Workers

if TYPE_CHECKING:
    from datamodules.video.picture import Picture

# Raise this whenever the same video would give other thumbnails. Runs store it beside theirs.
FOOTAGE_VERSION = 1
SIDE = 16
THUMBNAIL_BYTES = SIDE * SIDE * 3 // 2  # brightness, then two colour planes at half the size
THUMBNAILS = 3
STEP_SECONDS = 0.4
LONGEST_OPENING_SECONDS = 12
WORKING_SIDE = 256
BAR_BRIGHTNESS = 0.25  # of the whole picture's
LEAST_DETAIL = 1.5  # in 8-bit levels
LEAST_CHANGE = 3  # in 8-bit levels
FADE_RATIO = 1.15
IMAGES_PER_TASK = 256
JPEG_START = b"\xff\xd8\xff"

# One to three thumbnails, one after another. It is empty if the video is blank or cannot be read.
Footage = bytes


def footage_of(root: Path, paths: Sequence[str], cache: Cache) -> list[Footage]:
    """Return each video's fingerprint, from the cache where the file has not changed. A dry run decodes nothing."""
    journal = Journal(cache.folder("footage", FOOTAGE_VERSION) / fingerprint(root.resolve()))
    known = {(path, state): text for path, state, text in journal}
    found, pending = dict.fromkeys(paths, b""), {}
    for path in found:
        with suppress(OSError):
            file = os.path.join(root, path)  # noqa: PTH118 (Path objects would double the time)
            if (key := (path, signature(file))) in known:
                found[path] = from_text(known[key])
            elif os.path.getsize(file) or os.path.isdir(file):  # noqa: PTH112, PTH202 (an empty file needs no worker)
                pending[path] = key[1]

    def new_lines() -> Iterator[list[str]]:
        for path, footage in with_bar(_read_all(root, list(pending)), len(pending), "fingerprints"):
            found[path] = footage
            yield [path, pending[path], to_text(footage)]

    if pending and not cache.dry:
        journal.add(new_lines())
    return [found[path] for path in paths]


def to_text(footage: Footage) -> str:
    return base64.b64encode(footage).decode()


def from_text(text: str) -> Footage:
    footage = base64.b64decode(text, validate=True)
    if len(footage) % THUMBNAIL_BYTES or len(footage) > THUMBNAILS * THUMBNAIL_BYTES:
        raise ValueError("this is no fingerprint")
    return footage


def read_footage(path: Path) -> Footage:
    """Take thumbnails from the first frames that follow a blank, fading or frozen opening."""
    from datamodules.video.reader import UnreadableVideo
    from datamodules.video.still import open_pictures

    if (small := _small_jpeg(path)) is not None:
        only = thumbnail(small)
        return only.tobytes() if _detail(only) >= LEAST_DETAIL else b""
    kept: list[np.ndarray] = []
    with suppress(UnreadableVideo), open_pictures(path) as pictures:
        for new in _thumbnails(pictures):
            if _detail(new) < LEAST_DETAIL:
                continue
            if len(kept) == 1 and _is_opening(kept[0], new):
                kept.clear()
            kept.append(new)
            if len(kept) == THUMBNAILS:
                break
    return b"".join(one.tobytes() for one in kept)


def thumbnail(rgb: np.ndarray) -> np.ndarray:
    """Reduce an image to THUMBNAIL_BYTES values, without any black bars round it."""
    import cv2

    colours = cv2.cvtColor(rgb, cv2.COLOR_RGB2YCrCb)
    top, left = (
        _bar(cv2.reduce(colours, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S)[..., 0].ravel().tolist()) for axis in (1, 0)
    )
    inner = colours[top : rgb.shape[0] - top, left : rgb.shape[1] - left]
    small = cv2.resize(inner, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    half = cv2.resize(small, (SIDE // 2, SIDE // 2), interpolation=cv2.INTER_AREA)
    return np.concatenate([small[..., 0].ravel(), half[..., 1].ravel(), half[..., 2].ravel()])


def _small_jpeg(path: Path) -> np.ndarray | None:
    """Decode a JPEG at a quarter of its size, which is several times faster. Return None for any other file."""
    import cv2

    if path.suffix.lower() in (".jpg", ".jpeg"):
        with suppress(OSError, cv2.error):
            content = path.read_bytes()
            if content.startswith(JPEG_START):
                image = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_REDUCED_COLOR_4)
                if image is not None and min(image.shape[:2]) >= 3 * SIDE:
                    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
    return None


def _bar(profile: Sequence[float]) -> int:
    """Count the rows or columns of a black bar from their total brightness. Bars come in pairs, one at each end."""
    least = BAR_BRIGHTNESS * sum(profile) / len(profile)
    return next(count for count, pair in enumerate(zip(profile, reversed(profile), strict=True)) if max(pair) >= least)


def _thumbnails(pictures: Iterable["Picture"]) -> Iterator[np.ndarray]:
    start, step = None, 0
    for picture in pictures:
        start = picture.time if start is None else start
        seconds = picture.time - start + 0.005  # Time stamps are rounded.
        if seconds >= step * STEP_SECONDS:
            yield thumbnail(picture.crop((0, 0, picture.width, picture.height), WORKING_SIDE, WORKING_SIDE))
            step = int(seconds / STEP_SECONDS) + 1
            if seconds > LONGEST_OPENING_SECONDS:
                return


def _detail(one: np.ndarray) -> float:
    """Measure the steps in brightness between neighbouring cells. A smooth gradient has none in one direction."""
    import cv2

    brightness = one[: SIDE * SIDE].reshape(SIDE, SIDE).astype(np.float32)
    steps = (brightness[1:] - brightness[:-1], brightness[:, 1:] - brightness[:, :-1])
    return min(cv2.meanStdDev(step)[1].item() for step in steps)


def _is_opening(first: np.ndarray, second: np.ndarray) -> bool:
    """Say whether a thumbnail is of a title card or a fade, judging by the one after it."""
    frozen = np.abs(first.astype(int) - second).max() < LEAST_CHANGE
    return bool(frozen or _detail(second) > FADE_RATIO * _detail(first))


def _read_all(root: Path, paths: list[str]) -> Iterator[tuple[str, Footage]]:
    """Read in worker processes. A file that crashes its worker is skipped, so the next run tries it again."""
    images = [path for path in paths if is_image(path)]
    tasks: list[Sequence[str]] = [[path] for path in paths if not is_image(path)]
    tasks += batched(images, IMAGES_PER_TASK)
    with Workers() as workers:
        while tasks:
            results, tasks = workers.map(partial(_read_some, root=root), tasks, workers.cores()), []
            for task, result in results:
                if result is not None:
                    yield from zip(task, result, strict=True)
                elif len(task) > 1:
                    tasks += [[path] for path in task]


def _read_some(paths: Sequence[str], root: Path) -> list[Footage]:
    return [read_footage(root / path) for path in paths]
