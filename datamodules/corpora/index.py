"""The index of a corpus: one row per video, with its label, group and split."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from datamodules.errors import DataError

Label = Literal["real", "fake"]
Split = Literal["train", "val", "test"]
SplitMode = Literal["official", "groups", "all", "unseen", "frames"]
LABELS: tuple[Label, ...] = ("real", "fake")
SPLITS: tuple[Split, ...] = ("train", "val", "test")


@dataclass(slots=True)
class Video:
    """One row. A reader fills in the fields up to `allowed`; splitting fills in the group and the split.

    Attributes:
        path: A video file, a folder of numbered frames or one image. It is relative to the root and has forward
            slashes. This is the key, since names repeat across folders.
        method: How a fake was made. Real videos have none.
        sources: Ids of the real videos it shows or was made from. Videos that share one are in one group.
        allowed: The splits that the dataset's own lists allow it to be in.
    """

    path: str
    label: Label
    sources: tuple[str, ...]
    method: str = ""
    compression: str = ""
    allowed: tuple[Split, ...] = SPLITS
    group: str = ""
    split: Split = "test"


@dataclass(eq=False)
class Index:
    """What a reader found under a root.

    Attributes:
        namespace: Source ids mean the same in two indexes only if this is equal.
        missing: Videos that the dataset lists, or implies, and that have no file.
        unlisted: Video files that have no label.
        left_out: Labelled videos that are in no split, each with the reason.
        crossing: The groups that the dataset's own lists put in two splits.
        listed_twice: The videos that the dataset's own lists put in several splits, each with those splits.
        leaking: The videos of crossing groups that are outside their most held-out split.
        whole_lists: The leaking videos are kept, as published tables keep them.
        set_aside: Videos that exist, but that the reader's settings leave out.
        undrawn: The demo's videos that a dry run did not draw.
        cropped: The pictures are face crops already.
        has_adjacent_frames: False if the corpus holds only single images, or frames with gaps between their numbers.
    """

    name: str
    root: Path
    videos: list[Video]
    namespace: str
    missing: list[Video] = field(default_factory=list)
    unlisted: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    crossing: list[str] = field(default_factory=list)
    listed_twice: dict[str, list[Split]] = field(default_factory=dict)
    leaking: list[Video] = field(default_factory=list)
    whole_lists: bool = False
    set_aside: list[Video] = field(default_factory=list)
    undrawn: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    synthetic: bool = False
    cropped: bool = False
    has_adjacent_frames: bool = True
    mode: SplitMode = "official"

    def of(self, *splits: Split) -> list[Video]:
        return [video for video in self.videos if video.split in splits]

    def counts_text(self) -> str:
        counts = Counter((video.split, video.label) for video in self.videos)
        return "; ".join(f"{split} {counts[split, 'real']:,} real, {counts[split, 'fake']:,} fake" for split in SPLITS)


def labels_needed(self_blend: object) -> tuple[Label, ...]:
    """Return the classes that training needs. Self-blending makes its own fakes, so it needs only real videos."""
    return LABELS[:1] if self_blend else LABELS


def require(indexes: Sequence[Index], split: Split, labels: Sequence[Label] = ()) -> None:
    """Refuse corpora if a split is empty in all of them, or lacks one of the labels."""
    found = {video.label for index in indexes for video in index.of(split)}
    lacking = [label for label in labels if label not in found]
    if found and not lacking:
        return
    index = indexes[0]
    remedy = _remedy(index, labels)
    what = f"{lacking[0]} {split}" if found else split
    raise DataError(
        f"with split={index.mode}, {index.name} under {index.root} has no {what} video "
        f"({index.counts_text()}). {remedy}"
    )


def _remedy(index: Index, labels: Sequence[Label]) -> str:
    videos = [*index.videos, *index.leaking]
    groups = {label: len({video.group for video in videos if video.label == label}) for label in LABELS}
    if len(labels) > 1 and not all(groups.values()):
        return "Training needs both real and fake videos, or real ones and experiment=self_blended."
    if index.mode == "unseen":
        return "That split tests on what the training corpora lack: use it as test.NAME.split=unseen."
    if index.mode == "all":
        return "That split makes every video a test video: use it with `frametell evaluate`."
    if index.mode == "official" and all(groups[label] >= len(SPLITS) for label in LABELS if groups[label]):
        return "For a partial download, set data.split=groups."
    return (
        f"Its real videos form {groups['real']:,} groups and its fakes {groups['fake']:,}, but the splits need three "
        "groups of each. Related videos are one group. Add unrelated videos, or only test on these with split=all."
    )
