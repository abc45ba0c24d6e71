"""Celeb-DF v1 and v2 (Li et al. 2020), and Celeb-DF++ (Li et al. 2025)."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Video
from datamodules.corpora.labels import read_text
from datamodules.corpora.tree import VIDEO_SUFFIXES, folded, is_video_file, stem
from datamodules.errors import DataError
from datamodules.progress import some

TEST_LIST = "List_of_testing_videos.txt"
METHOD = "Celeb-synthesis"
FAKE_FOLDER = METHOD.casefold()
FOLDERS = ("celeb-real", "youtube-real", FAKE_FOLDER)
FAMILIES = ("faceswap", "facereenact", "talkingface")  # Celeb-DF++ has a folder for each method below these
REAL_NAME = re.compile(r"id\d+_\d+|\d{5}")
SWAP_NAME = re.compile(r"(id\d+)_id\d+_(\d+)")
TALKING_NAME = re.compile(rf"({REAL_NAME.pattern})_.+")
ROW = re.compile(r"\"?([01])\"?[\s,;]+\"?(.+?)\"?[\s,;]*")
OFFICIAL_LENGTHS = {100: "v1", 518: "v2"}


@dataclass
class CelebDF(Corpus):
    """The official test list as it is. Validation is drawn by group from the rest."""

    title = "Celeb-DF"
    layout = f"Celeb-real/, Celeb-synthesis/ and {TEST_LIST}"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        videos = tree.recognise(_recognised)
        lists = tree.named(TEST_LIST)
        if videos and self.split == "official" and len(lists) != 1:
            raise DataError(
                f"the official split needs one {TEST_LIST} under {tree.root}, and there are {len(lists)}. "
                "Put the dataset's own there, or set data.split=groups."
            )
        tests = _read_list(tree.root / lists[0]) if lists else {}
        for video in videos:
            video.allowed = ("test",) if _key(video) in tests else ("train", "val")
        present = {_key(video) for video in videos}
        missing = [video for key, video in tests.items() if key not in present]
        index = self.found(tree, videos, missing, namespace=CelebDF.title)
        if self.split == "official" and not self.whole_lists:
            index.notes.append(
                "Videos that share a source video with the official test list are left out of training. Published "
                "figures train on them, as data.whole_lists=true does."
            )
        if lists and len(tests) not in OFFICIAL_LENGTHS and {v.method for v in tests.values()} <= {"", METHOD}:
            index.notes.append(f"{lists[0]} has {len(tests)} rows, where v1's has 100 and v2's 518: it may be damaged.")
        return index


@dataclass
class CelebDFPlusPlus(CelebDF):
    """The real videos of v2, and fakes by 22 methods.

    Attributes:
        methods: The names of the methods' folders. By default all are used.
    """

    title = "Celeb-DF++"
    layout = f"Celeb-real/, Celeb-synthesis/<family>/<method>/ and {TEST_LIST}"

    methods: str | Sequence[str] = ("all",)

    def read(self, cache: Cache) -> Index:
        index = super().read(cache)
        names = self.methods.split(",") if isinstance(self.methods, str) else self.methods
        wanted = {name.strip().casefold() for name in names}
        if wanted != {"all"}:
            there = {video.method.casefold(): video.method for video in index.videos if video.method}
            if not wanted or not wanted <= there.keys():
                raise DataError(f"data.methods is {some(names, 8)}. Choose from: {some(sorted(there.values()), 30)}.")
            index.videos = [video for video in index.videos if video.method.casefold() in {"", *wanted}]
            index.missing = [video for video in index.missing if video.method.casefold() in {"", *wanted}]
        return index


def sources_in_name(name: str, fake: bool) -> tuple[str, ...]:
    """Return the id of the real video that a name stands for, or nothing if it is no name of this dataset."""
    name = name.casefold()
    if not fake:
        return (name,) if REAL_NAME.fullmatch(name) else ()
    if match := SWAP_NAME.fullmatch(name):
        return (f"{match[1]}_{match[2]}",)
    return (match[1],) if (match := TALKING_NAME.fullmatch(name)) else ()


def _recognised(path: str) -> Video | None:
    folders = folded(path).split("/")[:-1]
    depth = max((depth for depth, name in enumerate(folders) if name in FOLDERS), default=None)
    if depth is None:
        return None
    name, fake = stem(folded(path)), folders[depth] == FAKE_FOLDER
    sources = sources_in_name(name, fake)
    if not fake:
        return Video(path, "real", (name,)) if sources or is_video_file(path) else None
    has_method = len(folders) > depth + 2 and folders[depth + 1] in FAMILIES
    method = path.split("/")[depth + 2 - len(folders) - 1] if has_method else METHOD
    return Video(path, "fake", sources, method) if sources else None


def _key(video: Video) -> tuple[str, str]:
    # Copies spell and nest the folders in several ways, but within a method every name is unique.
    return video.method.casefold(), stem(folded(video.path))


def _read_list(file: Path) -> dict[tuple[str, str], Video]:
    videos: dict[tuple[str, str], Video] = {}
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if not any(suffix in line.lower() for suffix in (*VIDEO_SUFFIXES, "/", "\\")):
            continue
        row = ROW.fullmatch(line.strip())
        if not row or not (video := _recognised(row[2].replace("\\", "/"))):
            if not videos and ".mp4" not in line.lower():
                continue  # a title
            raise DataError(f"{file}, line {number}: {line.strip()!r} is not like '1 Celeb-real/id0_0000.mp4'.")
        # Celeb-DF writes 1 for real, unlike DFDC.
        if (row[1] == "1") != (video.label == "real"):
            raise DataError(
                f"{file}, line {number}: {video.path} is {video.label} but marked {row[1]}, and in Celeb-DF 1 means "
                "real. This copy's labels were changed: use the dataset's own list."
            )
        video.allowed = ("test",)
        videos[_key(video)] = video
    if not videos:
        raise DataError(f"{file} lists no videos. Its rows should be like '1 Celeb-real/id0_0000.mp4'.")
    return videos
