"""A user's own videos, listed in a CSV file."""

import os
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from datamodules.cache import Cache
from datamodules.corpora.corpus import Corpus
from datamodules.corpora.index import Index, Label, Video
from datamodules.corpora.labels import LABEL_WORDS, SPLIT_WORDS, Record, read_table
from datamodules.corpora.lineage import link_related
from datamodules.corpora.listing import Listing
from datamodules.corpora.split_column import find_split_column
from datamodules.corpora.splits import open_missing_splits
from datamodules.corpora.tree import Tree
from datamodules.errors import DataError
from datamodules.progress import some

Column = Literal["path", "label", "group", "method", "split"]
TRUTH_WORDS = {True: ("true", "yes", "on", "1"), False: ("false", "no", "off", "0")}


@dataclass
class Manifest(Corpus):
    """A table with `path` and `label`, and optionally `group`, `method` and `split`.

    Attributes:
        root: The folder that paths are relative to, or the table itself if they are relative to its folder.
        file: The table, if it is not the root's only CSV file.
        columns: The table's own name for any of the five columns.
        fake_label: The value that means fake, where labels are not the words real and fake.
    """

    title = "manifest"
    layout = "the videos that the CSV file lists"

    file: str | Path | None = None
    columns: dict[Column, str] = field(default_factory=dict)
    fake_label: bool | str | int | None = None

    def read(self, cache: Cache) -> Index:
        if self.root and (file := Path(self.root).expanduser()).is_file():
            return replace(self, root=file.parent, file=file).read(cache)
        if self.file and not self.root:
            return replace(self, root=Path(self.file).parent).read(cache)
        tree = self.scan()
        required = {"path": "path", "label": "label"} | {key: name for key, name in self.columns.items() if key != name}
        remedy = " Name your own columns with data.columns.path= and data.columns.label=."
        records = read_table(self._table(tree), required.values(), remedy)
        labels = self._labels(records)
        split_column, notes = find_split_column(records, self.columns) if self.split == "official" else (None, [])
        listing = Listing(tree)
        for record in records:
            path, exists = _resolve(tree, record.text(self._name("path")), record)
            label = record.choice(self._name("label"), labels)
            video = Video(path, label, (record.word(self._name("group")) or path,))
            if label == "fake":
                video.method = record.get(self._name("method")) or "fake"
            if split_column:
                video.allowed = (record.choice(split_column, SPLIT_WORDS),)
            listing.add(video, record, exists)
        listed = listing.present + listing.missing
        if not all(record.get(self._name("group")) for record in records):
            open_to_links = [video for video in listed if video.label == "real" or video.sources == (video.path,)]
            link_related(open_to_links, tree.root, cache)
        open_missing_splits(listed)
        index = self.found(tree, listing.present, listing.missing, namespace=str(tree.root.resolve()))
        index.notes += notes
        return index

    def _name(self, column: Column) -> str:
        return self.columns.get(column, column)

    def _table(self, tree: Tree) -> Path:
        if self.file:
            file = Path(self.file).expanduser()
            return file if file.exists() else tree.root / file
        tables = [name for name in tree.top_level if name.lower().endswith((".csv", ".tsv"))]
        if len(tables) != 1:
            raise DataError(f"{tree.root} should hold one CSV file (found: {some(tables)}). Name it with data.file=.")
        return tree.root / tables[0]

    def _labels(self, records: list[Record]) -> dict[str, Label]:
        """Work out what the table's label values mean. 0 and 1 mean opposite things in different datasets."""
        values = Counter(record.word(self._name("label")) for record in records)
        values.pop("", None)
        if self.fake_label is None:
            if values and not values.keys() & LABEL_WORDS.keys():
                raise DataError(
                    f"the labels in {records[0].file} are {some(sorted(values))}, and datasets differ on which "
                    "means fake. Say which does with data.fake_label=."
                )
            return LABEL_WORDS
        fake = str(self.fake_label).casefold()
        if isinstance(self.fake_label, bool):  # YAML reads yes, on and true as the same value.
            fake = next((word for word in TRUTH_WORDS[self.fake_label] if word in values), fake)
        others = [value for value in values if value != fake]
        if len(others) > 1 or (others and fake not in values and not _are_opposites(fake, others[0])):
            raise DataError(
                f"the labels in {records[0].file} are {some(sorted(values))}, but should be data.fake_label "
                f"({fake}) and one other value."
            )
        return {fake: "fake", **dict.fromkeys(others, "real")}


def _are_opposites(first: str, second: str) -> bool:
    return any(first in TRUTH_WORDS[value] and second in TRUTH_WORDS[not value] for value in TRUTH_WORDS)


def _resolve(tree: Tree, listed: str, record: Record) -> tuple[str, bool]:
    """Return a listed path relative to the root, and whether it exists. It may be absolute, or a bare name."""
    if path := tree.find(listed):
        return path, True
    if namesakes := tree.find_anywhere(listed):
        if len(namesakes) > 1:
            raise record.error(f"{listed} could be any of {some(namesakes)}. Give its folder too")
        return namesakes[0], True
    file = tree.root / listed.replace("\\", "/")
    path = Path(os.path.relpath(file, tree.root)).as_posix()
    return path, os.path.isfile(file) or bool(tree.images_in(path))  # noqa: PTH113 (Path raises on a long name)
