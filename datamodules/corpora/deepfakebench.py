"""The JSON indexes of DeepfakeBench (Yan et al. 2023) and DF40 (Yan et al. 2024)."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.cache import Cache
from datamodules.corpora import celebdf, dfdc_preview, ffpp
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import SPLITS, Index, Label, Split, Video
from datamodules.corpora.labels import SPLIT_WORDS, read_json
from datamodules.corpora.lineage import link_related
from datamodules.corpora.relocate import Relocator
from datamodules.corpora.splits import open_missing_splits
from datamodules.corpora.tree import Tree, folded, is_media_file, name_of, parent, stem
from datamodules.errors import DataError
from datamodules.progress import some

COMPRESSIONS = ("raw", "c23", "c40")
REAL_LABEL = re.compile(r"(.*[ _-])?real", re.IGNORECASE)
FAKE_LABEL = re.compile(r"ff-.+|.*fake.*", re.IGNORECASE)
METHODS = {
    "ff-df": "Deepfakes",
    "ff-f2f": "Face2Face",
    "ff-fs": "FaceSwap",
    "ff-nt": "NeuralTextures",
    "ff-fh": "FaceShifter",
    "dfd_fake": "DeepFakeDetection",
}
# For each dataset that has a reader: what its real videos' paths hold, and how its names give their sources.
DATASETS: dict[str, tuple[str, Callable[[str, bool], tuple[str, ...]]]] = {
    ffpp.FaceForensics.title: ("original_sequences/", ffpp.sources_in_name),
    celebdf.CelebDF.title: ("-real/", celebdf.sources_in_name),
    dfdc_preview.DFDCPreview.title: ("original_videos/", dfdc_preview.sources_in_name),
}


@dataclass(frozen=True, slots=True)
class Entry:
    """One video of an index. Its frames are paths as the index gives them, with forward slashes."""

    name: str
    label: Label
    method: str
    compression: str
    split: Split
    frames: list[str]


@dataclass
class DeepfakeBench(Corpus):
    """The face crops that one index lists, wherever they lie under the root.

    Attributes:
        file: The index, or its name if it lies under the root. It may be left out if `dataset_json/` holds only one.
        compression: The compression to use, where an index has several.
    """

    title = "DeepfakeBench"
    layout = "the folders of frames that the JSON index lists"

    file: str | Path | None = None
    compression: ffpp.Compression = "c23"

    def read(self, cache: Cache) -> Index:
        if self.root and (file := Path(self.root).expanduser()).is_file():
            folder = file.absolute().parent
            return replace(self, root=folder.parent if folder.name == "dataset_json" else folder, file=file).read(cache)
        tree = self.scan()
        file = self._index_file(tree)
        entries = self._at_compression(list(_entries(file, read_json(file), ())), file)
        videos, splits, absent = _videos(entries, tree, file)
        namespace = _link(videos, entries, tree, cache)
        listed_twice = _set_splits(videos, splits)
        present = [video for video in videos if video.path not in absent]
        index = self.found(tree, present, [video for video in videos if video.path in absent], namespace, cropped=True)
        index.name = file.stem
        index.unlisted = []  # The root usually holds the frames of many indexes.
        if self.split == "official":
            index.listed_twice = listed_twice
            for (first, *_, last), count in Counter(map(tuple, listed_twice.values())).items():
                index.notes.append(
                    f"{file.name} leaks: {count:,} of its {last} videos are in its {first} list too. We use them only "
                    f"as {last} videos."
                )
            if not any(video.allowed == ("val",) for video in videos) and any("val" in v.allowed for v in videos):
                index.notes.append(
                    f"{file.name} has no validation videos that are not in its other lists, so we draw some from its "
                    "training list."
                )
        return index

    def _index_file(self, tree: Tree) -> Path:
        if self.file and (file := Path(self.file).expanduser()).is_file():
            return file
        if self.file and (tree.root / self.file).is_file():
            return tree.root / self.file
        files = [path for path in tree.label_files if path.lower().endswith(".json")]
        files = [path for path in files if "dataset_json" in folded(parent(path))] or files
        wanted = Path(self.file).name.casefold().removesuffix(".json") + ".json" if self.file else None
        chosen = [path for path in files if wanted in (None, name_of(path).casefold())]
        if len(chosen) != 1:
            asked = f"called {self.file} " if self.file else ""
            raise DataError(
                f"{tree.root} should hold one JSON index {asked}(found: {some(chosen or files, 8)}). "
                "Give its path with data.file=."
            )
        return tree.root / chosen[0]

    def _at_compression(self, entries: list[Entry], file: Path) -> list[Entry]:
        if not entries:
            raise DataError(
                f"{file} lists no frames. It should nest dataset, label, split and video, down to `frames`."
            )
        found = sorted({entry.compression for entry in entries} - {""})
        if found and self.compression not in found:
            raise DataError(
                f"{file} lists nothing at compression {self.compression} (found: {some(found)}). "
                f"Set data.compression={found[0]}."
            )
        return [entry for entry in entries if entry.compression in ("", self.compression)]


def _entries(file: Path, node: Any, keys: tuple[str, ...]) -> Iterator[Entry]:
    """Walk down dataset, label, split, perhaps compression, and video."""
    if not isinstance(node, dict) or len(keys) > 8:
        return
    fields = {key.strip().casefold(): value for key, value in node.items()}
    if not isinstance(frames := fields.get("frames"), list):
        for key, child in node.items():
            yield from _entries(file, child, (*keys, key.strip()))
        return
    above = [key.casefold() for key in keys[:-1]]
    split = next((SPLIT_WORDS[key] for key in reversed(above) if key in SPLIT_WORDS), None)
    # DeepfakeBench's DFDC index has one stray, nameless copy of a test video in place of its validation list.
    if not frames or (split is None and keys and keys[-1].casefold() == "val"):
        return
    place, word = f"{file}, {'/'.join(keys)}", str(fields.get("label", "")).strip()
    if split is None or not all(isinstance(frame, str) for frame in frames):
        raise DataError(f"{place}: a video should lie below train, val or test, and its frames should be paths.")
    label: Label = "real" if REAL_LABEL.fullmatch(word) else "fake"
    if label == "fake" and not FAKE_LABEL.fullmatch(word):
        raise DataError(f"{place}: the label {word!r} says neither real nor fake. End it with _real or _fake.")
    method = METHODS.get(word.casefold(), re.sub(r"(?i)[ _-]fake$", "", word)) if label == "fake" else ""
    compression = above[-1] if above[-1] in COMPRESSIONS else ""
    yield Entry(keys[-1], label, method, compression, split, [frame.strip().replace("\\", "/") for frame in frames])


def _videos(entries: list[Entry], tree: Tree, file: Path) -> tuple[list[Video], dict[str, set[Split]], set[str]]:
    """Return the listed videos, the splits that list each path, and the paths that are not under the root."""
    names: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        names[parent(entry.frames[0])].add(entry.name)
    relocator = Relocator(tree, {parent(frame)[:-1] for entry in entries for frame in entry.frames})
    videos: dict[str, Video] = {}
    splits: dict[str, set[Split]] = defaultdict(set)
    absent = set()
    for entry in entries:
        folder = parent(entry.frames[0])
        alone = len(names[folder]) == 1 and all(parent(frame) == folder for frame in entry.frames)
        if folder and alone and (len(entry.frames) > 1 or name_of(folder[:-1]) == name_of(entry.name)):
            found = {folder[:-1]: relocator.folder(folder[:-1], [name_of(frame) for frame in entry.frames])}
        else:  # Some of DF40's methods make single images, which share a folder.
            found = {frame: relocator.image(frame) for frame in entry.frames}
        source = next(path or listed for listed, path in found.items())
        for listed, path in found.items():
            video = Video(path or listed, entry.label, (source,), entry.method, entry.compression)
            if videos.setdefault(video.path, video).label != entry.label:
                raise DataError(f"{file} has both a real and a fake video that would be {video.path} under the root.")
            splits[video.path].add(entry.split)
            if not path:
                absent.add(listed)
    return list(videos.values()), splits, absent


def _link(videos: list[Video], entries: list[Entry], tree: Tree, cache: Cache) -> str:
    """Give the videos the sources that their dataset's own reader would, and return that dataset's namespace."""
    reals = {folded(parent(entry.frames[0])) + "/" for entry in entries if entry.label == "real"}
    known = [title for title, (sign, _) in DATASETS.items() if any(sign in folder for folder in reals)]
    if not known:
        link_related(videos, tree.root, cache)
        return str(tree.root.resolve())
    for video in videos:
        if not is_media_file(video.path):
            # Some of DF40's fakes are named exactly as their original is.
            kinds = (True, False) if video.label == "fake" else (False,)
            options = (DATASETS[title][1](stem(video.path), fake) for title in known for fake in kinds)
            video.sources = next(filter(None, options), video.sources)
    return known[0]


def _set_splits(videos: list[Video], splits: dict[str, set[Split]]) -> dict[str, list[Split]]:
    """Put each video in the most held-out split that lists it. Return the videos that several splits list."""
    listed_twice = {path: sorted(sides, key=SPLITS.index) for path, sides in splits.items() if len(sides) > 1}
    # A validation list that only repeats the other lists is none.
    has_validation = {"val"} in splits.values()
    for video in videos:
        sides = splits[video.path] if has_validation else splits[video.path] - {"val"}
        video.allowed = (max(sides, key=SPLITS.index),)
        if not has_validation and sides == {"train"}:
            listed_twice.pop(video.path, None)
    open_missing_splits(videos)
    return listed_twice
