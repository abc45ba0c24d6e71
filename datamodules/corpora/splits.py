"""Groups and splits. A real video and its fakes are never in different splits."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import accumulate

from datamodules.corpora.index import LABELS, SPLITS, Index, Label, Split, SplitMode, Video

SHARES: dict[Split, float] = {"train": 0.70, "val": 0.15, "test": 0.15}
LEAKY = (
    "LEAKY: the split by frame puts every video in training, validation and test. Its results show the size of that "
    "leak, and do not measure detection."
)


def assign_splits(index: Index, mode: SplitMode, seed: int) -> None:
    """Set each video's group and split, and move the videos that would leak to `left_out`."""
    index.mode = mode
    present = {video.path for video in index.videos}
    open_groups: dict[tuple[Split, ...], list[list[Video]]] = defaultdict(list)
    # A missing video still links its sources, and still keeps its group out of training if it is a test video.
    for group, members in _grouped([*index.videos, *index.missing]).items():
        allowed: tuple[Split, ...] = ("test",) if mode in ("all", "unseen") else SPLITS
        if mode == "official":
            allowed = _allowed_for_all(members)
        sides: dict[tuple[Split, ...], list[Video]] = defaultdict(list)
        for video in members:
            if video.path in present:
                sides[allowed if mode != "official" or allowed[0] in video.allowed else video.allowed].append(video)
        if sides.keys() - {allowed}:
            index.crossing.append(group)
        for side, videos in sides.items():
            if side != allowed:
                index.leaking += videos
            if side == allowed or index.whole_lists:
                open_groups[side].append(videos)
                continue
            for video in videos:
                video.split = side[0]
                index.left_out[video.path] = f"they share a source video with the {allowed[0]} split"
    index.videos = [video for video in index.videos if video.path not in index.left_out]
    for allowed, members_of_each in open_groups.items():
        _draw(members_of_each, allowed, seed)
    if index.whole_lists and index.leaking:
        index.notes.append(
            f"{len(index.leaking):,} videos of {index.name} share a source video with a held-out split. They are kept, "
            "as in published tables, so its own test results may be too high."
        )
    if mode == "frames":
        index.videos = [replace(video, split=split) for video in index.videos for split in SPLITS]
        index.notes.append(LEAKY)


def frames_of_split(video: Video, frames: int) -> set[int]:
    """Split a video's frames at random in proportion to `SHARES`, and return those of its own split."""
    order = sorted(range(frames), key=lambda frame: hashlib.sha256(ascii((video.path, frame)).encode()).digest())
    edges = [round(frames * share) for share in accumulate(SHARES.values(), initial=0)]
    return set(order[slice(*edges[SPLITS.index(video.split) :][:2])])


def open_missing_splits(videos: list[Video]) -> None:
    """If the given lists have no validation or test split, let it be drawn from the training videos."""
    given = {split for video in videos for split in video.allowed}
    allowed = tuple(split for split in SPLITS if split == "train" or split not in given)
    for video in videos:
        if video.allowed == ("train",):
            video.allowed = allowed


def joined(links: Iterable[Iterable[str]]) -> dict[str, str]:
    """Map each name to the smallest name that a chain of links connects it with."""
    parents: dict[str, str] = {}

    def find(name: str) -> str:
        while (above := parents.setdefault(name, name)) != name:
            parents[name] = name = parents[above]
        return name

    for names in links:
        first, *others = sorted({find(name) for name in names})
        parents.update(dict.fromkeys(others, first))
    return {name: find(name) for name in parents}


def _grouped(videos: list[Video]) -> dict[str, list[Video]]:
    """Join videos that share a source. A group is named after its first source."""
    group_of = joined(video.sources for video in videos)
    groups = defaultdict(list)
    for video in videos:
        video.group = group_of[video.sources[0]]
        groups[video.group].append(video)
    return groups


def _allowed_for_all(members: list[Video]) -> tuple[Split, ...]:
    """Return the splits that a whole group may be in. If its members disagree, test wins, then validation."""
    choices = {video.allowed for video in members}
    common = tuple(split for split in SPLITS if all(split in allowed for allowed in choices))
    return common or (max((allowed[0] for allowed in choices), key=SPLITS.index),)


def _draw(groups: list[list[Video]], splits: tuple[Split, ...], seed: int) -> None:
    """Assign groups in proportion to `SHARES`. Every split gets both classes if there are enough groups."""
    by_classes: dict[frozenset[Label], list[list[Video]]] = defaultdict(list)
    for members in groups:
        by_classes[frozenset(video.label for video in members)].append(members)
    lacking = {split: set(LABELS) for split in splits}
    for classes in sorted(by_classes, key=lambda classes: (-len(classes), sorted(classes))):
        assigned = dict.fromkeys(splits, 0)
        for members in _shuffled(by_classes[classes], seed):
            needy = [split for split in splits if lacking[split] & classes]
            split = needy[0] if needy else min(splits, key=lambda split: (assigned[split] + 0.5) / SHARES[split])
            assigned[split] += 1
            lacking[split] -= classes
            for video in members:
                video.split = split


def _shuffled(groups: Iterable[list[Video]], seed: int) -> list[list[Video]]:
    # Ordered by a hash, the result depends neither on the order of the files nor on a library's generator.
    return sorted(groups, key=lambda members: hashlib.sha256(ascii((seed, members[0].group)).encode()).digest())
