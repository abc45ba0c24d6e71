"""Reusing the store files of version 1, except for the videos that it read wrongly.

Version 1 did not tone-map HDR, missed well-lit faces in mostly black pictures, missed cuts between wide black bars or
between shots of equal brightness, and could not read some containers. For other videos it wrote the rows that
today's code writes under `VERSION_1_SETTINGS`.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamodules.cache import Cache
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary
from datamodules.faces.weights import weight_digests

if TYPE_CHECKING:
    from datamodules.video.picture import Picture

# Version 1 did not have these settings, and behaved as if they had these values.
CHANGED_DEFAULTS: dict[str, Any] = {"follow_every": 1, "quality": 95}
VERSION_1_SETTINGS = {"frames": 0, "select": "all", "align": False, "shift": (0, 0)} | CHANGED_DEFAULTS
LOOK_EVERY = 8  # frames
LOOK_SIDE = 300  # px, about the size at which the detector sees a picture


def version_1_folder(settings: FaceSettings, cache: Cache) -> Path | None:
    """Return the version 1 store for some settings, if there is one."""
    known = asdict(settings)
    added = {name: known.pop(name) for name in VERSION_1_SETTINGS}
    if added != VERSION_1_SETTINGS:
        return None
    if not any(cache.root.glob("faces/v1-*")):  # Hashing a detector's weights would slow every command.
        return None
    with suppress(DataError):  # The detector's weights are not here.
        folder = cache.folder("faces", 1, known, weight_digests(settings))
        return folder if folder.is_dir() else None
    return None


def like_older_store(settings: FaceSettings, cache: Cache, names: Iterable[str] = CHANGED_DEFAULTS) -> FaceSettings:
    """Give the named settings version 1's values if that makes its store fit, so that nothing is prepared twice.

    New videos then get that treatment too. Two treatments in one corpus could give a video's label away.
    """
    older = replace(settings, **{name: CHANGED_DEFAULTS[name] for name in names})
    return older if older != settings and version_1_folder(older, cache) else settings


def summary_if_still_right(file: Path, video: Path, settings: FaceSettings) -> Summary | None:
    """Look through a video for what version 1 read wrongly. If there is none, return its file's summary, completed."""
    from datamodules.faces.store import StoredFaces
    from datamodules.video.reader import VideoReader

    with suppress(DataError):  # The file is absent or damaged, or the video is unreadable.
        summary = StoredFaces(file).summary
        if summary.status == "unreadable":
            return None
        with VideoReader(video) as reader:
            frames, rate = reader.count(), reader.frame_rate
            if summary.frames_with_face == summary.frames:
                pictures = reader.keyframes()
            else:
                pictures = (picture for _, picture in reader.numbered(1 + frames // LOOK_EVERY))
            if _was_misread(pictures, settings):
                return None
        searched = min(summary.frames, settings.windows * settings.window_frames or summary.frames)
        return replace(summary, frame_rate=rate, frames_searched=searched)
    return None


def _was_misread(pictures: Iterable["Picture"], settings: FaceSettings) -> bool:
    from datamodules.faces.detection import exposures
    from datamodules.video.cuts import COLOUR_JUMP, WIDE_BARS, change

    colours = None
    for picture in pictures:
        if picture.is_hdr:
            return True
        if settings.whole:
            continue
        small = picture.whole(min(1, LOOK_SIDE / min(picture.width, picture.height)))
        if len(exposures(small)) > 1 or 0 < picture.share_within_bars() < WIDE_BARS:
            return True
        before, colours = colours, picture.colour_thumbnail()
        if before is not None and change(before, colours) > COLOUR_JUMP:
            return True
    return False
