"""What can be said of a video, a folder of frames or an image without opening it."""

import os
import stat
from pathlib import Path

from datamodules.cache import fingerprint

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".webp", ".bmp")


def is_image(path: str | Path) -> bool:
    return str(path).lower().endswith(IMAGE_SUFFIXES)


def signature(video: str | Path) -> str:
    """Describe the present state of a file or a folder of frames. Any write to a file changes its ctime."""
    status = os.stat(video)  # noqa: PTH116 (Path objects would double the time on a large corpus)
    if stat.S_ISDIR(status.st_mode):
        with os.scandir(video) as entries:
            return fingerprint(sorted((entry.name, _state(entry.stat())) for entry in entries if entry.is_file()))
    if not stat.S_ISREG(status.st_mode):
        raise OSError(0, "it is no regular file")
    return _state(status)


def _state(status: os.stat_result) -> str:
    return f"{status.st_ino}:{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"
