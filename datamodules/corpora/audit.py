"""Checking a corpus for missing files, leaks, and shortcuts that give the label away without any face."""

import hashlib
import random
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from datamodules.cache import Cache, file_digest
from datamodules.corpora.footage import footage_of
from datamodules.corpora.index import LABELS, SPLITS, Index, Video
from datamodules.corpora.matching import same_footage
from datamodules.progress import with_bar
from datamodules.video.reader import Header
from datamodules.video.still import read_header

HEADERS_PER_CLASS = 1000
FOLDS = 5
BINS = 8
SUSPECT_AUC = 0.7
CATEGORIES: dict[str, Callable[[Header], Hashable]] = {
    "resolution": lambda header: (header.width, header.height),
    "frame_rate": lambda header: round(header.frame_rate, 2),
    "codec": lambda header: header.codec,
}
QUANTITIES: dict[str, Callable[[Header], float]] = {
    "pixels": lambda header: header.width * header.height,
    "length": lambda header: header.seconds,
    "bit_rate": lambda header: header.bit_rate,
}


def audit(index: Index, cache: Cache) -> dict[str, Any]:
    counts = Counter((video.split, video.label, video.method) for video in index.videos)
    return {
        "corpus": index.name,
        "root": str(index.root),
        "synthetic": index.synthetic,
        "videos": [_row(video) for video in index.videos],
        "counts": [
            {"split": split, "label": label, "method": method, "videos": counts[split, label, method]}
            for split, label, method in sorted(counts, key=lambda key: (SPLITS.index(key[0]), key[2]))
        ],
        "missing": [
            {"path": video.path, "label": video.label, "split": video.allowed[0] if len(video.allowed) == 1 else None}
            for video in index.missing
        ],
        "unlisted": index.unlisted,
        "left_out": [{"path": path, "reason": reason} for path, reason in sorted(index.left_out.items())],
        "groups_crossing_splits": index.crossing,
        "listed_in_several_splits": [{"path": path, "splits": splits} for path, splits in index.listed_twice.items()],
        "duplicates_crossing_splits": [[video.path for video in copies] for copies in duplicates(index)],
        "footage_crossing_splits": [[video.path for video in pair] for pair in shared_footage(index, cache)],
        **shortcuts(index),
        "notes": index.notes,
    }


def _row(video: Video) -> dict[str, str]:
    return {name: getattr(video, name) for name in ("path", "label", "split", "group", "method", "compression")}


def duplicates(index: Index) -> list[list[Video]]:
    """Find equal files in different splits. A file is read whole only if its size and first bytes match another's."""

    def start(file: Path) -> bytes:
        with file.open("rb") as content:
            return hashlib.sha256(content.read(65536)).digest()

    suspects = [index.videos if index.whole_lists else [*index.videos, *index.leaking]]
    for feature in (lambda file: file.stat().st_size, start, file_digest):
        buckets: dict[Hashable, list[Video]] = defaultdict(list)
        for number, videos in enumerate(suspects):
            for video in videos:
                with suppress(OSError):
                    if value := feature(index.root / video.path):
                        buckets[number, value].append(video)
        suspects = [videos for videos in buckets.values() if len({video.split for video in videos}) > 1]
    return suspects


def shared_footage(index: Index, cache: Cache) -> list[tuple[Video, Video]]:
    """Find pairs of videos in different splits that show the same footage."""
    splits = [video.split for video in index.videos]
    if len(set(splits)) < 2:
        return []
    footage = footage_of(index.root, [video.path for video in index.videos], cache)
    return [(index.videos[first], index.videos[second]) for first, second in same_footage(footage, splits)]


def shortcuts(index: Index) -> dict[str, Any]:
    """Measure the video AUC of each property of the files' headers, on a seeded sample of a large corpus."""
    sample: list[Video] = []
    for label in LABELS:
        videos = [video for video in index.videos if video.label == label]
        sample += random.Random(0).sample(videos, min(len(videos), HEADERS_PER_CLASS))
    read = [(video, read_header(index.root / video.path)) for video in with_bar(sample, len(sample), "headers")]
    headers = [header for _, header in read if header]
    fake = np.array([video.label == "fake" for video, header in read if header], dtype=bool)
    folds = _folds([video for video, header in read if header])
    aucs = {name: _held_out_auc(map(of, headers), fake, folds) for name, of in CATEGORIES.items()}
    for name, quantity in QUANTITIES.items():
        values = np.array([quantity(header) for header in headers])
        edges: np.ndarray | list[float] = np.quantile(values, np.linspace(0, 1, BINS + 1)[1:-1]) if headers else []
        aucs[name] = _held_out_auc(np.searchsorted(edges, values).tolist(), fake, folds)
    sizes = (aucs["resolution"], aucs.pop("pixels"))
    # Exact sizes find a padding of two pixels, and pixel counts find a trend among sizes that never repeat.
    aucs["resolution"] = max(sizes) if None not in sizes else None  # type: ignore[type-var]
    unreadable = sorted(video.path for video, header in read if not header)
    return {"shortcuts": aucs, "headers_read": len(sample), "unreadable": unreadable}


def _folds(videos: Sequence[Video]) -> np.ndarray:
    """Put whole groups into folds, with both classes spread evenly."""
    labels: dict[str, set[str]] = defaultdict(set)
    for video in videos:
        labels[video.group].add(video.label)
    fold = {group: n % FOLDS for n, group in enumerate(sorted(labels, key=lambda group: sorted(labels[group])))}
    return np.array([fold[video.group] for video in videos])


def _held_out_auc(values: Iterable[Hashable], fake: np.ndarray, folds: np.ndarray) -> float | None:
    """Return a cross-validated AUC. A video's score is the share of fakes with its value in the other folds."""
    numbers: dict[Hashable, int] = {}
    codes = np.array([numbers.setdefault(value, len(numbers)) for value in values], dtype=int)
    wins = pairs = 0.0
    for fold in range(FOLDS):
        held = folds == fold
        known = [codes[~held & (fake == label)] for label in (False, True)]
        if min(map(len, known)):
            reals, fakes = (np.bincount(some, minlength=len(numbers)) / len(some) for some in known)
            scores = ((fakes + 1e-9) / (fakes + reals + 2e-9))[codes]
            order = np.sign(scores[held & fake][:, None] - scores[held & ~fake])
            wins, pairs = wins + (order.sum() + order.size) / 2, pairs + order.size
    return round(float(wins / pairs), 3) if pairs else None
