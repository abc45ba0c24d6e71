"""The Deepfake Detection Challenge dataset (Dolhansky et al. 2020): its parts, sample, validation and test sets."""

import re
from dataclasses import dataclass

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Label, Split, Video
from datamodules.corpora.labels import LABEL_WORDS, SPLIT_WORDS, read_entries, read_table
from datamodules.corpora.listing import Listing
from datamodules.corpora.tree import Tree, folded, parent, stem

PART = re.compile(r"dfdc_train_part_(\d+)")
FIRST_VAL_PART, FIRST_TEST_PART = 35, 40
# DFDC writes 1 for fake, unlike Celeb-DF.
NUMBERED_LABELS: dict[str, Label] = {"0": "real", "1": "fake", **LABEL_WORDS}


@dataclass
class DFDC(Corpus):
    """No identities are given, so whole parts are held out, unless the official validation and test sets are there.

    Attributes:
        with_original: Keep only the fakes whose original is there too, as the full-frame paper does.
    """

    title = "DFDC"
    layout = "dfdc_train_part_*/ or train_sample_videos/ with metadata.json, or validation/ or test/ with labels.csv"

    with_original: bool = False

    def read(self, cache: Cache) -> Index:
        tree = self.scan()
        listing = Listing(tree)
        held_out = _add_held_out_sets(tree, listing)
        folders = {parent(path) for path in tree.named("labels.csv")}
        files = {path: _part(tree, path) for path in tree.named("metadata.json") if parent(path) not in folders}
        has_parts = any(part is not None for part in files.values())
        copies: set[str] = set()
        in_parts: set[str] = set()
        for path, part in sorted(files.items(), key=lambda item: item[1] is None):
            for name, record in read_entries(tree.root / path).items():
                label, source = record.choice("label", LABEL_WORDS), stem(folded(name))
                original = stem(folded(record.get("original"))) if label == "fake" else ""
                video = Video(parent(path) + name, label, (original or source,), "DFDC" if label == "fake" else "")
                video.allowed = _allowed(part, has_parts, held_out)
                if part is None and source in in_parts:
                    copies.add(tree.find(video.path) or "")
                    continue
                listing.add(video, record)
                if part is not None and tree.find(video.path):
                    in_parts.add(source)
        index = self.found(tree, listing.present, listing.missing)
        index.left_out = dict.fromkeys(sorted(copies - {""}), "they are the sample's copies of a part's videos")
        index.unlisted = [path for path in index.unlisted if path not in copies]
        if self.with_original:
            _set_aside_fakes_without_original(index)
        return index


def _set_aside_fakes_without_original(index: Index) -> None:
    # The official validation and test sets name no originals, and their sources have a slash.
    reals = {video.sources for video in index.videos if video.label == "real"}
    index.set_aside = [video for video in index.videos if video.sources not in reals and "/" not in video.sources[0]]
    index.left_out |= {video.path: "their original is not there" for video in index.set_aside}
    index.videos = [video for video in index.videos if video.path not in index.left_out]


def _add_held_out_sets(tree: Tree, listing: Listing) -> set[Split]:
    """Add the videos of each labels.csv, and return the splits in which any was found."""
    for path in tree.named("labels.csv"):
        words = re.split(r"[\W_]+", (tree.root / path).parent.name.casefold())
        split: Split = next((SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS), "test")
        for record in read_table(tree.root / path, ("filename", "label")):
            name, label = record.text("filename"), record.choice("label", NUMBERED_LABELS)
            video = Video(parent(path) + name, label, (f"{split}/{stem(folded(name))}",), allowed=(split,))
            video.method = "DFDC" if label == "fake" else ""
            listing.add(video, record)
    return {video.allowed[0] for video in listing.present}


def _part(tree: Tree, path: str) -> int | None:
    match = PART.search((tree.root / path).parent.name.casefold())
    return int(match[1]) if match else None


def _allowed(part: int | None, has_parts: bool, held_out: set[Split]) -> tuple[Split, ...]:
    if part is None:
        drawn: tuple[Split, ...] = () if has_parts else ("val", "test")
        return ("train", *(split for split in drawn if split not in held_out))
    split: Split = "test" if part >= FIRST_TEST_PART else "val" if part >= FIRST_VAL_PART else "train"
    return ("train" if split in held_out else split,)
