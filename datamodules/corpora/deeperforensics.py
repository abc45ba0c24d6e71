"""DeeperForensics-1.0 (Jiang et al. 2020), whose fakes are made from the real videos of FaceForensics++."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from datamodules.cache import Cache
from datamodules.corpora import ffpp
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import SPLITS, Index, Split, Video
from datamodules.corpora.labels import read_text
from datamodules.corpora.tree import KIND_FOLDERS, Tree, folded, stem
from datamodules.errors import DataError
from datamodules.progress import some

FAKE_NAME = re.compile(r"(?<![a-z0-9])(\d{3})_[mw]\d{3}(?![a-z0-9])")
VARIANT = re.compile(r"end_to_end.*|reenact_postprocess")


@dataclass
class DeeperForensics(Corpus):
    """The chosen variants' fakes, and FaceForensics++'s real videos at c23. `source_videos/` is not for detection.

    Attributes:
        methods: The variants, as their folders in `manipulated_videos/` are named, or `all`.
        originals: The root of FaceForensics++, if that does not lie under `root` too.
        lists: Whose split to use. Use `ffpp` to test a run that was trained on FaceForensics++.
    """

    title = "DeeperForensics"
    layout = "manipulated_videos/ and lists/splits/"

    methods: str | Sequence[str] = ("end_to_end",)
    originals: str | Path | None = None
    lists: Literal["own", "ffpp"] = "own"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        if not (fakes := tree.recognise(_recognised)):
            raise self.wrong_root(tree)
        other = ffpp.FaceForensics(self.originals, cropped=self.cropped).scan() if self.originals else tree
        known = other.recognise(lambda path: ffpp.recognised(path, other.root.name))
        videos = self._chosen(fakes) + self._reals(known, other.root, tree.root)
        split_of = self._splits(tree, other, cache) if self.split == "official" else {}
        for video in videos:
            if video.sources[0] in split_of:
                video.allowed = (split_of[video.sources[0]],)
        listed = [video for video in videos if not split_of or video.sources[0] in split_of]
        index = self.found(tree, listed, [], namespace=ffpp.FaceForensics.title)
        index.left_out = {video.path: "no split lists them" for video in videos if split_of and len(video.allowed) > 1}
        unknown = ffpp.without_known(index.unlisted, known + fakes)
        index.unlisted = [path for path in unknown if "source_videos/" not in folded(path)]
        return index

    def _chosen(self, fakes: list[Video]) -> list[Video]:
        names = self.methods.split(",") if isinstance(self.methods, str) else self.methods
        there = {video.method for video in fakes}
        wanted = there if list(names) == ["all"] else {name.strip().casefold() for name in names}
        if not wanted or not wanted <= there:
            raise DataError(f"data.methods is {some(names, 8)}. Choose from: {some(sorted(there), 11)}, all.")
        return [video for video in fakes if video.method in wanted]

    def _reals(self, known: list[Video], their_root: Path, root: Path) -> list[Video]:
        reals = [v for v in known if v.label == "real" and v.compression == "c23" and not ffpp.is_acted(v)]
        if not reals:
            raise DataError(
                f"the real videos of DeeperForensics are those of FaceForensics++ at c23, and {their_root} has none. "
                "Set data.originals= to the root of FaceForensics++."
            )
        # Both roots are resolved, because `..` leaves a symbolic link's target and not the link.
        way = Path(os.path.relpath(their_root.resolve(), root.resolve()))
        return [replace(video, path=(way / video.path).as_posix()) for video in reals]

    def _splits(self, tree: Tree, other: Tree, cache: Cache) -> dict[str, Split]:
        if self.lists == "ffpp":
            files = ffpp.split_files(other) or ffpp.downloaded_splits(cache, other.root)
            ids = {split: [one for pair in ffpp.read_pairs(file) for one in pair] for split, file in files.items()}
        else:
            ids = {split: _read_ids(tree, split) for split in SPLITS}
        # An id that is listed twice stays on the more held-out side.
        return {source: split for split in SPLITS for source in ids[split]}


def _recognised(path: str) -> Video | None:
    folders = [name for name in folded(path).split("/")[:-1] if name not in KIND_FOLDERS]
    match = FAKE_NAME.fullmatch(stem(folded(path)))
    if match and folders and VARIANT.fullmatch(folders[-1]):
        return Video(path, "fake", (match[1],), folders[-1])
    return None


def _read_ids(tree: Tree, split: Split) -> list[str]:
    """Return the ids of the real videos whose fakes a list names."""
    if not (paths := tree.named(f"{split}.txt")):
        raise DataError(
            f"there is no lists/splits/{split}.txt under {tree.root}. Put the dataset's own there, or set "
            "data.lists=ffpp or data.split=groups."
        )
    file = tree.root / next((path for path in paths if "splits/" in folded(path)), paths[0])
    ids = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        if match := FAKE_NAME.search(line.casefold()):
            ids.append(match[1])
        elif ".mp4" in line.casefold():
            raise DataError(f"{file}, line {number}: {line.strip()!r} is not like '000_M101.mp4'.")
    if not ids:
        raise DataError(f"{file} lists no videos. Its rows should be like '000_M101.mp4'.")
    return ids
