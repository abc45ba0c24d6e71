"""FaceForensics++ (Rössler et al. 2019), in its official layout or Kaggle's flat one."""

import hashlib
import re
import urllib.request
from collections.abc import Sequence
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Literal

from datamodules.cache import Cache, atomic
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import SPLITS, Index, Split, Video
from datamodules.corpora.labels import read_json
from datamodules.corpora.tree import Tree, parent, stem
from datamodules.errors import DataError
from datamodules.progress import some

Compression = Literal["raw", "c23", "c40"]

PAPER_METHODS = ("Deepfakes", "Face2Face", "FaceSwap", "NeuralTextures")
ACTOR_METHOD = "DeepFakeDetection"
METHODS = {name.casefold(): name for name in (*PAPER_METHODS, "FaceShifter", ACTOR_METHOD)}
REAL_FOLDERS = {"original_sequences", "original", "youtube", "actors"}
COMPRESSION = re.compile(r"(?:^|[_-])(raw|c23|c40)$")
YOUTUBE_NAME = re.compile(r"(\d{3})(?:_(\d{3}))?")
ACTOR_NAME = re.compile(r"(\d\d)(_\d\d)?__([a-z0-9]+(?:_[a-z0-9]+)*)(?:__\w+)?")

SPLITS_URL = (
    "https://raw.githubusercontent.com/ondyari/FaceForensics/b952e41cba017eb37593c39e12bd884a934791e1/dataset/splits"
)
SPLITS_SHA256 = {
    "train": "e59386911255e6fb0a79a7808ec2210536b8c0474268342694c4bca766d1b347",
    "val": "b48cc511f66938e05356aaa9c67e150b1e3638c355db3d745225b0022884b36e",
    "test": "886f5a0da623c25820692e0d8dc33d197ddb1db527a7f1cfcb9bcbca60fe4f40",
}


@dataclass
class FaceForensics(Corpus):
    """The chosen methods' fakes at one compression, and the real videos that they were made from."""

    title = "FaceForensics++"
    layout = "original_sequences/ and manipulated_sequences/, or original/ and a folder for each method"

    methods: str | Sequence[str] = PAPER_METHODS
    compression: Compression = "c23"

    def read(self, cache: Cache) -> Index:
        methods = self._methods()
        tree = self.scan()
        known = tree.recognise(lambda path: recognised(path, tree.root.name))
        if not known:
            raise self.wrong_root(tree)
        compressed = at_compression(known, self.compression, tree.root)
        studios = {method == ACTOR_METHOD for method in methods}
        videos = [
            video for video in compressed if (video.method in methods if video.method else is_acted(video) in studios)
        ]
        self._check_methods(tree, videos, compressed)
        index = self.found(tree, videos, self._apply_lists(tree, videos, methods, cache))
        unknown = without_known(index.unlisted, known)
        if ignored := sorted({parent(path) for path in set(index.unlisted).difference(unknown)}):
            index.notes.append(f"Ignored, as data.methods and data.compression do not ask for them: {some(ignored)}.")
        index.unlisted = unknown
        if absent := [method for method in methods if method not in {video.method for video in videos}]:
            index.notes.append(f"There are no videos of {some(absent)}.")
        return index

    def _methods(self) -> list[str]:
        names = self.methods.split(",") if isinstance(self.methods, str) else self.methods
        if list(names) == ["all"]:
            return list(METHODS.values())
        if not names or any(name.strip().casefold() not in METHODS for name in names):
            raise DataError(f"data.methods is {some(names, 8)}. Choose from: {', '.join(METHODS.values())}, all.")
        return list(dict.fromkeys(METHODS[name.strip().casefold()] for name in names))

    def _check_methods(self, tree: Tree, videos: list[Video], compressed: list[Video]) -> None:
        there = sorted({video.method for video in compressed} - {""})
        if there and not any(video.method for video in videos):
            raise DataError(
                f"no fakes of data.methods at {self.compression} under {tree.root} (found: {some(there)}). "
                f"Set data.methods={there[0]}."
            )
        if {video.label for video in videos if is_acted(video)} == {"fake"}:
            raise DataError(
                f"{tree.root} has {ACTOR_METHOD} fakes but none of their real videos (original_sequences/actors), so "
                f"a model would learn to spot the studio. Download those, or leave {ACTOR_METHOD} out of data.methods."
            )

    def _apply_lists(self, tree: Tree, videos: list[Video], methods: list[str], cache: Cache) -> list[Video]:
        """Give the videos their official splits, and return the listed videos that are missing."""
        if not (files_of := split_files(tree)):
            if self.split != "official" or all(map(is_acted, videos)):
                return []
            files_of = downloaded_splits(cache, tree.root)
        pairs = {split: read_pairs(file) for split, file in files_of.items()}
        split_of: dict[str, Split] = {}
        for split, listed in pairs.items():
            for source in (source for pair in listed for source in pair):
                if split_of.setdefault(source, split) != split:
                    raise DataError(f"{source} is in both {files_of[split_of[source]]} and {files_of[split]}.")
        for video in videos:
            if sides := [split_of[source] for source in video.sources if source in split_of]:
                video.allowed = (max(sides, key=SPLITS.index),)
        return self._missing(videos, pairs, [method for method in methods if method != ACTOR_METHOD])

    def _missing(self, videos: list[Video], pairs: dict[Split, list[list[str]]], methods: list[str]) -> list[Video]:
        present = {(video.method, video.sources) for video in videos}
        folders = {video.method: parent(video.path) for video in videos if not is_acted(video)}
        missing = []
        for split, listed in pairs.items():
            for target, source in (order for pair in listed for order in (pair, pair[::-1])):
                for method in ("", *methods) if methods else ():
                    sources = (target, source) if method else (target,)
                    if (method, sources) not in present:
                        official = f"manipulated_sequences/{method}" if method else "original_sequences/youtube"
                        folder = folders.get(method, f"{official}/{self.compression}/videos/")
                        name = "_".join(sources) + ("" if folder.casefold().endswith("/frames/") else ".mp4")
                        video = Video(folder + name, "fake" if method else "real", sources, method)
                        missing.append(replace(video, compression=self.compression, allowed=(split,)))
        return missing


def recognised(path: str, root_name: str = "") -> Video | None:
    """Read a video's label, method and compression from its path."""
    folders = path.casefold().split("/")[:-1]
    method = next((METHODS[name] for name in reversed(folders) if name in METHODS), "")
    if "masks" in folders or not (method or REAL_FOLDERS.intersection(folders)):
        return None
    if not (sources := sources_in_name(stem(path), fake=bool(method))):
        return None
    # Kaggle's flat copy gives the compression in its top folder's name, and exists only at c23.
    named = (match[1] for name in (*reversed(folders), root_name.casefold()) if (match := COMPRESSION.search(name)))
    return Video(path, "fake" if method else "real", sources, method, next(named, "c23"))


def sources_in_name(name: str, fake: bool) -> tuple[str, ...]:
    """Return the ids of the real videos that a name stands for, or nothing if it is no name of this dataset."""
    name = name.casefold()
    if (match := YOUTUBE_NAME.fullmatch(name)) and bool(match[2]) == fake:
        # 183_253 carries 253's face, so it ties both real videos together.
        return tuple(source for source in match.groups() if source)
    if (match := ACTOR_NAME.fullmatch(name)) and bool(match[2]) == fake:
        return (f"{match[1]}__{match[3]}",)
    return ()


def at_compression(videos: list[Video], compression: Compression, root: Path) -> list[Video]:
    if chosen := [video for video in videos if video.compression == compression]:
        return chosen
    found = sorted({video.compression for video in videos})
    raise DataError(
        f"no FaceForensics++ videos at compression {compression} under {root} (found: {some(found)}). "
        f"Set data.compression={found[0]}."
    )


def without_known(paths: list[str], known: list[Video]) -> list[str]:
    """Drop the masks, and the videos that have a label but were not asked for."""
    labelled = {video.path for video in known}
    return [path for path in paths if path not in labelled and "/masks/" not in path.casefold()]


def is_acted(video: Video) -> bool:
    """Say whether a video is one of DeepFakeDetection's, which were filmed with actors."""
    return "__" in video.sources[0]


def split_files(tree: Tree) -> dict[Split, Path]:
    """Return the three official lists under a root, or nothing if one is absent."""
    files = {split: tree.root / paths[0] for split in SPLITS if (paths := tree.named(f"{split}.json"))}
    return files if len(files) == len(SPLITS) else {}


def downloaded_splits(cache: Cache, root: Path) -> dict[Split, Path]:
    return {split: _downloaded(split, cache, root) for split in SPLITS}


def read_pairs(file: Path) -> list[list[str]]:
    pairs = read_json(file)
    if not isinstance(pairs, list) or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise DataError(f'{file} should be a list of pairs of ids, as in [["720", "672"]].')
    return [[str(source).strip().zfill(3) for source in pair] for pair in pairs]


def _downloaded(split: Split, cache: Cache, root: Path) -> Path:
    file = cache.folder("downloads", 1, SPLITS_SHA256) / f"{split}.json"
    if not file.exists():
        try:
            with urllib.request.urlopen(f"{SPLITS_URL}/{file.name}", timeout=20) as response:
                content = response.read(1_000_000)
            if hashlib.sha256(content).hexdigest() != SPLITS_SHA256[split]:
                raise OSError("its checksum is wrong")
        except (OSError, HTTPException) as error:
            raise DataError(
                f"the official split {file.name} could not be downloaded ({error}). Copy train.json, val.json and "
                f"test.json from dataset/splits at github.com/ondyari/FaceForensics into {root / 'splits'}."
            ) from error
        with atomic(file) as partial:
            partial.write_bytes(content)
    return file
