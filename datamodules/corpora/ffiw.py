"""FFIW10K (Zhou et al. 2021), whose videos show several faces, of which one may be fake."""

from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Label, Video
from datamodules.corpora.labels import SPLIT_WORDS
from datamodules.corpora.splits import open_missing_splits
from datamodules.corpora.tree import KIND_FOLDERS, folded, stem

CLASSES: dict[str, Label] = {"source": "real", "target": "fake"}


@dataclass
class FFIW(Corpus):
    """Papers test on `val/`, so that is the test split. Validation is drawn by group from `train/`."""

    title = "FFIW"
    layout = "source/ and target/, each with train/ and val/"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        videos = tree.recognise(_recognised)
        open_missing_splits(videos)
        index = self.found(tree, videos, [])
        index.unlisted = [path for path in index.unlisted if "mask" not in path.casefold()]
        return index


def _recognised(path: str) -> Video | None:
    folders = [name for name in folded(path).split("/")[:-1] if name not in KIND_FOLDERS]
    if len(folders) < 2 or folders[-2] not in CLASSES or SPLIT_WORDS.get(folders[-1]) not in ("train", "val"):
        return None
    label, side = CLASSES[folders[-2]], SPLIT_WORDS[folders[-1]]
    video = Video(path, label, (f"{side}/{stem(folded(path))}",), "FFIW" if label == "fake" else "")
    video.allowed = ("train",) if side == "train" else ("test",)
    return video
