"""Finding the same footage among as many fingerprints as DFDC has videos, beside a comparison of all pairs."""

import time

import numpy as np

from benchmarks.measure import row
from datamodules.corpora import matching
from datamodules.corpora.footage import THUMBNAIL_BYTES, THUMBNAILS, Footage
from datamodules.corpora.splits import joined

VIDEOS_PER_SCENE = 6
ROWS_PER_STEP = 256


def invented(count: int) -> list[Footage]:
    """Make scenes that share half their variance, as talking heads do. Each video adds noise as strong as a fake's."""
    random = np.random.default_rng(0)
    common = random.normal(128, 25, THUMBNAIL_BYTES)
    footage = []
    for _ in range(count // VIDEOS_PER_SCENE):
        scene = common + random.normal(0, 25, THUMBNAIL_BYTES)
        videos = scene + random.normal(0, 4, (VIDEOS_PER_SCENE, THUMBNAILS, THUMBNAIL_BYTES))
        footage += [video.tobytes() for video in videos.clip(0, 255).astype(np.uint8)]
    return footage


def all_pairs(footage: list[Footage]) -> None:
    """The baseline: one matrix product over the same short descriptors, with no full comparison after it."""
    thumbnails = np.frombuffer(b"".join(footage), np.uint8).reshape(-1, THUMBNAILS, THUMBNAIL_BYTES)
    descriptors = matching._descriptors(thumbnails)
    for start in range(0, len(footage), ROWS_PER_STEP):
        np.flatnonzero(descriptors[start : start + ROWS_PER_STEP] @ descriptors[start:].T >= matching.WORTH_COMPARING)


def main() -> None:
    row("videos", "ours CPU s", "all pairs CPU s", "scenes", "groups found", "wrong pairs")
    for count in (12_000, 120_000):
        footage, start = invented(count), time.process_time()
        pairs = matching.same_footage(footage, range(count))
        middle = time.process_time()
        all_pairs(footage)
        seconds = (middle - start, time.process_time() - middle)
        group_of = joined([str(first), str(second)] for first, second in pairs)
        groups = len(set(group_of.values())) + count - len(group_of)
        wrong = sum(first // VIDEOS_PER_SCENE != second // VIDEOS_PER_SCENE for first, second in pairs)
        row(f"{count:,}", *seconds, f"{count // VIDEOS_PER_SCENE:,}", f"{groups:,}", str(wrong))


if __name__ == "__main__":
    main()
