"""The base of every dataset reader."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

from datamodules.cache import Cache
from datamodules.corpora.images import describe_images
from datamodules.corpora.index import Index, SplitMode, Video
from datamodules.corpora.splits import assign_splits
from datamodules.corpora.tree import Tree, parent
from datamodules.errors import DataError
from datamodules.progress import some


@dataclass
class Corpus(ABC):
    """A dataset on disk. A reader is a dataclass of its settings with a `read` method.

    Attributes:
        split: `official` is the dataset's own split, and `groups` a seeded split by group. `all` makes every video a
            test video, and `unseen` only those that a run's training corpora lack. `frames` leaks on purpose.
        split_seed: Seeds every split that is drawn. It is not the run's seed, so runs of all seeds share a test set.
        cropped: Whether the pictures are face crops already, so that no face is detected or cut out. By default
            they are not, unless the layout shows it, as DeepfakeBench's `frames/` folders do.
        whole_lists: Keep every video where the dataset's lists put it, as published tables do, even if it shares a
            source video with a held-out split.
    """

    title: ClassVar[str]
    layout: ClassVar[str]

    root: str | Path | None = None
    _: KW_ONLY
    split: SplitMode = "official"
    split_seed: int = 0
    cropped: bool | None = None
    whole_lists: bool = False

    @abstractmethod
    def read(self, cache: Cache) -> Index:
        """List the videos that are there, with their labels, sources and the splits that they may be in."""

    def index(self, cache: Cache | None = None) -> Index:
        """Read the corpus, and give each video its group and split."""
        index = self.read(cache or Cache())
        index.videos.sort(key=lambda video: video.path)
        if self.cropped is not None:
            index.cropped = self.cropped
        index.whole_lists = self.whole_lists and self.split == "official"
        assign_splits(index, self.split, self.split_seed)
        if index.missing:
            index.notes.append(
                f"{len(index.missing):,} listed videos of {index.name} have no file; `frametell audit` names them."
            )
        if index.unlisted:
            index.notes.append(f"{len(index.unlisted):,} videos have no label and are ignored: {some(index.unlisted)}.")
        for reason, count in Counter(index.left_out.values()).items():
            index.notes.append(f"{count:,} videos are left out: {reason}.")
        return index

    def scan(self) -> Tree:
        """List the files under the root."""
        if self.root is None:
            raise DataError(f"{self.title} needs a root. Set data.root= to the folder that holds {self.layout}.")
        root = Path(self.root).expanduser().absolute()
        if not root.is_dir():
            raise DataError(f"{root} is not a folder. Set data.root= to the folder that holds {self.layout}.")
        return Tree(root, prefer_frames=bool(self.cropped))

    def found(
        self, tree: Tree, videos: list[Video], missing: list[Video], namespace: str | None = None, cropped: bool = False
    ) -> Index:
        """Build the index, or say what was expected if there is no video. `cropped` is for a dataset of face crops."""
        if not videos:
            raise self.wrong_root(tree, f"; none of its {len(missing):,} listed videos is there" if missing else "")
        labelled = {video.path for video in videos}
        unlisted = [path for path in tree.videos if path not in labelled]
        if tree.image_folders:
            used = labelled | {parent(path)[:-1] for path in (*labelled, *tree.videos)}
            unlisted += [folder for folder in tree.image_folders if folder and folder not in used]
        index = Index(self.title, tree.root, videos, namespace or self.title, missing, unlisted, cropped=cropped)
        describe_images(index, tree, self.cropped)
        return index

    def wrong_root(self, tree: Tree, detail: str = "") -> DataError:
        return DataError(
            f"no {self.title} videos under {tree.root} (found: {some(tree.top_level, 8)}{detail}). "
            f"Set data.root= to the folder that holds {self.layout}."
        )
