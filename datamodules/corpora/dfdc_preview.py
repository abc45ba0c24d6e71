"""The DFDC preview dataset (Dolhansky et al. 2019)."""

from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Split, Video
from datamodules.corpora.labels import LABEL_WORDS, read_entries
from datamodules.corpora.listing import Listing
from datamodules.corpora.tree import folded, parent, stem

SETS: dict[str, tuple[Split, ...]] = {"train": ("train", "val"), "test": ("test",)}


@dataclass
class DFDCPreview(Corpus):
    """The official test set as it is. Validation is drawn by group from the training set."""

    title = "DFDC-preview"
    layout = "dataset.json, original_videos/, method_A/ and method_B/"

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        files = tree.named("dataset.json")
        if not files:
            raise self.wrong_root(tree)
        listing = Listing(tree)
        for path, record in read_entries(tree.root / files[0]).items():
            label = record.choice("label", LABEL_WORDS)
            name, top = stem(folded(path)), path.replace("\\", "/").partition("/")[0]
            video = Video(parent(files[0]) + path, label, sources_in_name(name, label == "fake") or (path,))
            # DeepfakeBench keeps the frames of all scenes in one folder.
            video.path = tree.find(video.path) or tree.find(f"{parent(files[0])}{top}/frames/{name}") or video.path
            video.allowed = record.choice("set", SETS)
            if label == "fake":
                video.method = top
            listing.add(video, record)
        return self.found(tree, listing.present, listing.missing)


def sources_in_name(name: str, fake: bool) -> tuple[str, ...]:
    """A real clip is named <target>_<scene>_<n>, and a fake <swapped>_<target>_<scene>_<n>.

    The source is the scene: its clips are cut from one recording, and a fake's n need not be its original's.
    """
    words = name.casefold().split("_")[fake:]
    return ("_".join(words[:2]),) if words else ()
