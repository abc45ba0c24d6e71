"""Estimating how much disk the faces of some videos will take, before any is read."""

import math
from collections.abc import Sequence
from pathlib import Path

from datamodules.faces.filling import Filler, frames_to_keep
from datamodules.faces.summary import Summary, Track

PNG_BYTES, FULL_COLOUR_BYTES, JPEG_BYTES = 1.3, 0.36, 0.22  # a pixel, measured on FaceForensics++ crops
SAMPLED = 24


def estimated_bytes(paths: Sequence[str], filler: Filler) -> float:
    sample = paths[:: max(1, math.ceil(len(paths) / SAMPLED))]
    return sum(_bytes_of(filler.root / path, filler) for path in sample) * len(paths) / max(1, len(sample))


def _bytes_of(video: Path, filler: Filler) -> float:
    from datamodules.video.reader import UnreadableVideo
    from datamodules.video.still import ImageReader, open_pictures

    settings = filler.settings
    jpeg = FULL_COLOUR_BYTES if settings.has_full_colour else JPEG_BYTES
    crop = math.prod(settings.shape) * (PNG_BYTES if settings.lossless else jpeg)
    try:
        with open_pictures(video) as reader:
            frames, rate = reader.header.frames, reader.header.frame_rate
            if isinstance(reader, ImageReader) and filler.given and not (filler.given.window or settings.degradation):
                crop = next(iter(reader.files.values())).stat().st_size
    except (UnreadableVideo, OSError):
        return 0
    frames = min(frames, settings.frames or settings.windows * settings.window_frames or frames)
    if filler.keep and frames:
        one_face = Summary("ok", "", frames, frames, (Track(0, ((0, frames),), 100, ((0, frames),)),), rate, frames)
        frames = len(frames_to_keep(filler.keep, one_face).get(0, ()))
    return frames * crop
