"""Images, read like a video: a photograph is one frame, and a folder of numbered images is many."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from PIL import ExifTags, Image, ImageOps

from datamodules.progress import some
from datamodules.video.files import is_image
from datamodules.video.picture import Picture
from datamodules.video.reader import MAX_FRAMES, Header, UnreadableVideo, VideoReader, check_limits, spread

IMAGE_FORMATS = ("JPEG", "PNG", "WEBP", "BMP")
ASSUMED_FRAME_RATE = 30  # Images carry no time. This only places them on a timeline.


def frame_files(folder: Path) -> dict[int, Path]:
    """List a folder's images by frame number, which is the last number in the name.

    If the names do not give each image a number of its own, the images are counted from 0 in order of name.
    """
    names = [name for name in os.listdir(folder) if is_image(name) and not name.startswith(".")]  # noqa: PTH208
    numbers = {name: [int(digits) for digits in re.findall("[0-9]+", name.rpartition(".")[0])] for name in names}
    files = {found[-1]: folder / name for name, found in numbers.items() if found and found[-1] <= MAX_FRAMES}
    if len(files) == len(names):
        return dict(sorted(files.items()))
    return dict(enumerate(folder / name for name in sorted(names, key=lambda name: (numbers[name], name))))


class ImageReader:
    """Reads one image, or a folder of frames. Afterwards, `damage` names the frames that could not be read."""

    frame_rate = 0.0

    def __init__(self, path: Path) -> None:
        self.is_still = not path.is_dir()
        self.files = {0: path} if self.is_still else frame_files(path)
        if not self.files:
            raise UnreadableVideo("the folder holds no image")
        self.frames = len(self.files)
        self.has_gaps = max(self.files) - min(self.files) >= self.frames
        self._broken: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """No file stays open."""

    def __iter__(self) -> Iterator[Picture]:
        return (picture for _, picture in self.numbered())

    @property
    def damage(self) -> str:
        return f"some frames are empty or damaged: {some(self._broken)}" if self._broken else ""

    @cached_property
    def header(self) -> Header:
        first = next(iter(self))
        seconds = 0.0 if self.is_still else (max(self.files) + 1) / ASSUMED_FRAME_RATE
        return Header(round(first.width), round(first.height), self.frames, seconds, ASSUMED_FRAME_RATE, "image", 0.0)

    def count(self) -> int:
        return self.frames

    def numbered(self, wanted: int = 0) -> Iterator[tuple[int, Picture]]:
        """Yield the pictures with their frame numbers: all of them, or only `wanted` evenly spread ones."""
        for number, image in self.images(wanted):
            assert isinstance(image, np.ndarray)
            yield number, Picture.of(image, number / ASSUMED_FRAME_RATE)

    def images(self, wanted: int = 0, undecoded_up_to: int = 0) -> Iterator[tuple[int, "np.ndarray | EncodedImage"]]:
        """Yield RGB arrays. A plain square JPEG or PNG of up to `undecoded_up_to` px a side comes as its bytes."""
        numbers, self._broken = list(self.files), []
        chosen = [numbers[position] for position in spread(self.frames, wanted)] if wanted else numbers
        for number in chosen:
            try:
                yield number, _read(self.files[number], undecoded_up_to)
            except UnreadableVideo:
                if self.is_still:
                    raise
                self._broken.append(self.files[number].name)
        if len(self._broken) == len(chosen):
            raise UnreadableVideo("not one of its images could be read")


class EncodedImage(bytes):
    """The bytes of a square image file that is known to decode."""

    side: int


def _read(file: Path, undecoded_up_to: int) -> np.ndarray | EncodedImage:
    with _opened(file) as (content, image):
        is_plain = image.format in ("JPEG", "PNG") and image.mode in ("RGB", "L") and not _is_turned(image)
        if is_plain and image.width == image.height <= undecoded_up_to:
            encoded = EncodedImage(content)
            encoded.side = image.width
            image.draft(None, (1, 1))  # Decoding a JPEG at its smallest size finds damage just as well.
            image.load()
            return encoded
        upright = ImageOps.exif_transpose(image)
        if image.mode == "I;16":  # Converting 16-bit grey would clip it to white.
            upright = Image.fromarray((np.asarray(upright) >> 8).astype(np.uint8))
        return np.asarray(upright.convert("RGB"))


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation, 1) != 1


@contextmanager
def _opened(file: Path) -> Iterator[tuple[bytes, Image.Image]]:
    try:
        if not file.is_file():
            raise UnreadableVideo("there is no such file")
        if not (content := file.read_bytes()):
            raise UnreadableVideo("the file is empty")
        with Image.open(io.BytesIO(content), formats=IMAGE_FORMATS) as image:
            check_limits(*image.size, 1, 0)
            yield content, image
    except UnreadableVideo:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise UnreadableVideo("it is no image file, or is damaged") from error


Reader = VideoReader | ImageReader


def open_pictures(path: Path, threads: int = 1) -> Reader:
    """Open a video file, a folder of frames or an image."""
    return ImageReader(path) if is_image(path) or path.is_dir() else VideoReader(path, threads)


def read_header(path: Path) -> Header | None:
    """Return a file's header, or None if it is unreadable."""
    try:
        with open_pictures(path) as reader:
            return reader.header
    except UnreadableVideo:
        return None
