"""The videos, images and label files under a root, listed once."""

import os
import re
import unicodedata
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice
from pathlib import Path

from datamodules.corpora.index import Video
from datamodules.errors import DataError
from datamodules.video.files import IMAGE_SUFFIXES, is_image

VIDEO_SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".flv", ".3gp", ".3g2", ".asf"),
    *(".ts", ".mts", ".m2ts", ".vob", ".ogv", ".gif", ".mxf", ".dv", ".y4m", ".f4v"),
)
LABEL_SUFFIXES = (".json", ".csv", ".tsv", ".txt")
HIDDEN = (".", "__MACOSX", "lost+found")
MAX_ENTRIES = 3_000_000
MAX_IMAGES = 30_000_000
# Folders that say what kind of file they hold, and nothing else.
KIND_FOLDERS = ("frames", "videos", "images")
BESIDE_FRAMES = ("landmarks", "masks")
COVER_NAMES = ("cover", "folder", "poster", "thumb", "thumbnail")
LAST_NUMBER = re.compile(r"\d+(?=\D*$)")


def folded(path: str) -> str:
    """Reduce a path to what survives being typed, or copied between systems."""
    path = unicodedata.normalize("NFC", path.strip()).replace("\\", "/").casefold()
    return path.removeprefix("./").rstrip("/")


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


def stem(path: str) -> str:
    """Return a path's name without its video or image suffix. A folder of frames has none."""
    name = name_of(path)
    return name.rpartition(".")[0] if is_media_file(name) else name


def parent(path: str) -> str:
    """Return a path's folder with its final slash, or nothing at the root."""
    return path[: path.rfind("/") + 1]


def is_video_file(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES)


def is_media_file(path: str) -> bool:
    return path.lower().endswith(VIDEO_SUFFIXES + IMAGE_SUFFIXES)


def lies_in_frames(path: str) -> bool:
    """Say whether a path is like `frames/<video>`, as DeepfakeBench keeps its crops."""
    return not is_media_file(path) and name_of(parent(path)[:-1]).casefold() == "frames"


class Tree:
    """Sorted paths relative to a root. Symbolic links are followed; hidden files and folders are not listed.

    Where a folder holds both videos and `frames/`, only one of the two is used: the videos, unless `prefer_frames`.

    Attributes:
        videos: The files with one of `suffixes`.
        image_folders: The folders that hold images. The root is the empty path.
        unused_frames: The `frames/` folders that gave way to videos.
    """

    def __init__(self, root: Path, suffixes: tuple[str, ...] = VIDEO_SUFFIXES, prefer_frames: bool = False) -> None:
        self.root, self._suffixes, self._prefer_frames = root, suffixes, prefer_frames
        self.videos: list[str] = []
        self.label_files: list[str] = []
        self.top_level: list[str] = []
        self.unused_frames: list[str] = []
        # A folder's names are joined by slashes: millions of separate strings would take gigabytes.
        self._images: dict[str, str] = {}
        self._images_by_name: dict[str, dict[str, list[str]]] = {}
        self._entry_count = self._image_count = 0
        self._walk(str(root), "", frozenset())
        self.image_folders = sorted(self._images)
        for names in (self.videos, self.label_files, self.top_level):
            names.sort()

    def named(self, name: str) -> list[str]:
        """Return the label files with a name, in any letter case, the shallowest first."""
        matches = (path for path in self.label_files if name_of(path).casefold() == name.casefold())
        return sorted(matches, key=lambda path: path.count("/"))

    def images_in(self, folder: str) -> list[str]:
        """Return the names of a folder's images. The folder may lie outside the root."""
        if folder in self._images:
            return self._images[folder].split("/")
        return [name for name in _names(self.root / folder) if is_image(name)]

    def frame_numbers(self, folder: str) -> list[int]:
        """Return the sorted numbers of a folder's images, or nothing if they differ in more than one number."""
        stems = [name.rpartition(".")[0] for name in self.images_in(folder)]
        numbers = [LAST_NUMBER.search(name) for name in stems]
        if not all(numbers) or len({(n.string[: n.start()], n.string[n.end() :]) for n in numbers if n}) > 1:
            return []
        return sorted(int(number[0]) for number in numbers if number)

    def recognise(self, reader: Callable[[str], Video | None]) -> list[Video]:
        """Offer each video, folder of numbered frames and single image to a reader, and return what it takes.

        A folder's images are offered singly if the reader does not take the folder as one video. A video's own
        frames or cover picture beside it are not offered.
        """
        found = [video for path in self.videos if (video := reader(path))]
        taken = {_place(video.path) for video in found}
        with_videos = {parent(video.path) for video in found}
        for folder in self.image_folders:
            if _place(folder) in taken:
                continue
            could_be_video = folder and name_of(folder).casefold() not in KIND_FOLDERS
            if could_be_video and (video := reader(folder)) and (lies_in_frames(folder) or self.frame_numbers(folder)):
                found.append(video)
            elif not lies_in_frames(folder):
                for path in self._image_paths(folder):
                    is_cover = parent(path) in with_videos and stem(path).casefold() in COVER_NAMES
                    if not (is_cover or (taken and _place(path) in taken)) and (video := reader(path)):
                        found.append(video)
        return found

    def find(self, listed: str) -> str | None:
        """Return the video, folder of frames or image that a label file's path means, or None if there is none.

        Where a listed video is absent, a folder of frames or an image with its name stands in for it.
        """
        key = folded(listed)
        matches = self._by_folded.get(key) or self._images_called(key)
        if not matches and not is_image(key):
            matches = self._folders_by_place.get(_place(key)) or self._images_called(parent(key) + stem(key))
        if len(matches) > 1:
            exact = listed.strip().replace("\\", "/").removeprefix("./").rstrip("/")
            if exact not in matches:
                raise DataError(f"{listed} could mean {' or '.join(matches)} under {self.root}. Spell it exactly.")
            return exact
        return matches[0] if matches else None

    def find_anywhere(self, name: str) -> list[str]:
        """Return everything in any folder that a bare name could mean."""
        key = folded(name)
        if is_image(key):
            return self._all_images_by_name.get(key, [])
        return self._by_name.get(key) or [path for path in self._by_name.get(stem(key), ()) if path in self._images]

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        return _by(folded, [*self.videos, *self.image_folders])

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        return _by(lambda path: folded(name_of(path)), [*self.videos, *self.image_folders])

    @cached_property
    def _folders_by_place(self) -> dict[str, list[str]]:
        return _by(_place, self.image_folders)

    @cached_property
    def _all_images_by_name(self) -> dict[str, list[str]]:
        paths = [path for folder in self.image_folders for path in self._image_paths(folder)]
        return _by(lambda path: folded(name_of(path)), paths)

    def _image_paths(self, folder: str) -> Iterator[str]:
        return (f"{folder}/{name}" if folder else name for name in self.images_in(folder))

    def _images_called(self, key: str) -> list[str]:
        """Return the images with a folded path, with or without its suffix."""
        folder, _, name = key.rpartition("/")
        if folder not in self._images_by_name:
            folders = [one for one in self._by_folded.get(folder, ()) if one in self._images]
            paths = [path for one in folders for path in self._image_paths(one)]
            self._images_by_name[folder] = _by(lambda path: stem(folded(path)), paths)
        namesakes = self._images_by_name[folder].get(stem(name), [])
        return [path for path in namesakes if name in (stem(name), folded(name_of(path)))]

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> None:
        real = os.path.realpath(folder)
        if real in ancestors:  # a link back up the tree
            return
        try:
            with os.scandir(folder) as listing:
                entries = [entry for entry in listing if not entry.name.startswith(HIDDEN)]
        except OSError as error:
            raise DataError(f"the folder {folder} cannot be listed ({error.strerror}).") from error
        first_video, folders, images = len(self.videos), [], []
        for entry in entries:
            is_folder, name = entry.is_dir(), entry.name.lower()
            if not prefix:
                self.top_level.append(entry.name + "/" * is_folder)
            if is_folder:
                folders.append(entry)
            elif name.endswith(self._suffixes):
                self.videos.append(prefix + entry.name)
            elif name.endswith(IMAGE_SUFFIXES):
                images.append(entry.name)
            elif name.endswith(LABEL_SUFFIXES):
                self.label_files.append(prefix + entry.name)
        self._count(len(entries) - len(images), len(images))
        if images:
            self._images[prefix[:-1]] = "/".join(sorted(images))
        frames = next((entry for entry in folders if entry.name.casefold() == "frames"), None)
        for entry in folders:
            if entry is not frames and not (frames and entry.name.casefold() in BESIDE_FRAMES):
                self._walk(entry.path, f"{prefix}{entry.name}/", ancestors | {real})
        if frames:
            self._walk_frames(frames, prefix, ancestors | {real}, first_video)

    def _walk_frames(self, frames: os.DirEntry[str], prefix: str, ancestors: frozenset[str], first_video: int) -> None:
        """List a `frames/` folder. Then drop either it or the videos beside it, which start at `first_video`."""
        last_video, first_folder = len(self.videos), len(self._images)
        self._walk(frames.path, f"{prefix}{frames.name}/", ancestors)
        added = list(islice(reversed(self._images), len(self._images) - first_folder))
        names = {folded(name_of(folder)) for folder in added}
        if not any(folded(stem(path)) in names for path in self.videos[first_video:last_video]):
            return
        if self._prefer_frames:
            del self.videos[first_video:last_video]
        else:
            self.unused_frames.append(f"{prefix}{frames.name}/")
            for folder in added:
                del self._images[folder]

    def _count(self, entries: int, images: int) -> None:
        self._entry_count += entries
        self._image_count += images
        if self._entry_count > MAX_ENTRIES or self._image_count > MAX_IMAGES:
            raise DataError(
                f"{self.root} holds over {MAX_ENTRIES:,} files or {MAX_IMAGES:,} images. Set data.root= to the "
                "dataset's own folder."
            )


def _place(path: str) -> str:
    """Reduce a path to what a video, its folder of frames and its cover picture have in common."""
    *folders, name = folded(path).split("/")
    return "/".join([*(folder for folder in folders if folder not in KIND_FOLDERS), stem(name)])


def _by(key: Callable[[str], str], paths: list[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for path in paths:
        found.setdefault(key(path), []).append(path)
    return found


def _names(folder: Path) -> list[str]:
    try:
        return sorted(name for name in os.listdir(folder) if not name.startswith(HIDDEN))  # noqa: PTH208
    except OSError:
        return []
