"""Finding the videos that show the same footage, without comparing every pair.

Random projection trees put similar fingerprints in one leaf, which takes n log n time. Only each video's nearest
neighbours in its leaves are then compared in full.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import product

import numpy as np

from datamodules.corpora.footage import SIDE, THUMBNAIL_BYTES, THUMBNAILS, Footage

TREES = 16
LEAF_SIZE = 256
NEIGHBOURS = 4
PAIRS_PER_STEP = 256
# Correlations between the edges of two pictures.
WORTH_COMPARING = 0.8
SAME_SCENE = 0.92  # enough if the colours agree too, as those of a fake and its original do outside the face
SAME_PICTURE = 0.995  # enough alone, as for a copy with other colours
AGREEING_SHARE = 0.7


def same_footage(footage: Sequence[Footage], sides: Sequence[Hashable]) -> list[tuple[int, int]]:
    """Return pairs of positions that show the same footage and are on different sides, such as splits or groups.

    A video with many copies is paired with only some of them.
    """
    usable = [position for position, one in enumerate(footage) if one]
    numbers: dict[Hashable, int] = {}
    side = np.array([numbers.setdefault(sides[position], len(numbers)) for position in usable])
    if len(numbers) < 2:
        return []
    counts = np.array([len(footage[position]) // THUMBNAIL_BYTES for position in usable])
    # A video with fewer thumbnails repeats its own, so that all have one shape.
    padded = b"".join((footage[position] * THUMBNAILS)[: THUMBNAILS * THUMBNAIL_BYTES] for position in usable)
    thumbnails = np.frombuffer(padded, np.uint8).reshape(-1, THUMBNAILS, THUMBNAIL_BYTES)
    candidates = _candidates(_descriptors(thumbnails), side)
    found: list[tuple[int, int]] = []
    for start in range(0, len(candidates), PAIRS_PER_STEP):
        first, second = candidates[start : start + PAIRS_PER_STEP].T
        same = _are_same(thumbnails[first], thumbnails[second], counts[first], counts[second])
        found += [(usable[one], usable[other]) for one, other in zip(first[same], second[same], strict=True)]
    return found


def _brightness(thumbnails: np.ndarray) -> np.ndarray:
    return thumbnails[..., : SIDE * SIDE].reshape(*thumbnails.shape[:-1], SIDE, SIDE)


def _edges(images: np.ndarray) -> np.ndarray:
    """Map [..., H, W] images to unit vectors of the steps between neighbouring cells."""
    steps = np.concatenate([np.diff(images, axis=axis).reshape(*images.shape[:-2], -1) for axis in (-1, -2)], axis=-1)
    return steps / (np.linalg.norm(steps, axis=-1, keepdims=True) + 1e-6)


def _descriptors(thumbnails: np.ndarray) -> np.ndarray:
    """Describe each video by the edges of its mean thumbnail at half the size."""
    mean = _brightness(thumbnails).sum(axis=1, dtype=np.uint16)
    return _edges((mean[:, ::2, ::2] + mean[:, 1::2, ::2] + mean[:, ::2, 1::2] + mean[:, 1::2, 1::2]).astype("f4"))


def _candidates(descriptors: np.ndarray, side: np.ndarray) -> np.ndarray:
    """Return [pairs, 2] rows of near neighbours on different sides."""
    random, size = np.random.default_rng(0), len(descriptors)
    codes = []
    for _ in range(TREES if size > LEAF_SIZE else 1):
        for leaf in _leaves(descriptors, np.arange(size), random):
            members = descriptors[leaf]
            similarity = members @ members.T.copy()
            similarity *= side[leaf, None] != side[leaf]
            rows = np.arange(len(leaf))
            for _ in range(NEIGHBOURS):
                nearest = similarity.argmax(axis=1)
                close = similarity[rows, nearest] >= WORTH_COMPARING
                first, second = leaf[close], leaf[nearest[close]]
                codes.append(np.minimum(first, second) * size + np.maximum(first, second))
                similarity[rows, nearest] = 0
    return np.stack(np.divmod(np.unique(np.concatenate(codes)), size), axis=1)


def _leaves(descriptors: np.ndarray, members: np.ndarray, random: np.random.Generator) -> Iterator[np.ndarray]:
    if len(members) <= LEAF_SIZE:
        yield members
        return
    first, second = descriptors[random.choice(members, 2, replace=False)]
    # Shuffling first spreads equal copies differently in each tree, so that they all end up linked.
    members = random.permutation(members)
    order = np.argsort(descriptors[members] @ (first - second), kind="stable")
    for half in np.array_split(members[order], 2):
        yield from _leaves(descriptors, half, random)


def _are_same(first: np.ndarray, second: np.ndarray, first_counts: np.ndarray, second_counts: np.ndarray) -> np.ndarray:
    """Compare [pairs, THUMBNAILS, bytes] videos. Two thumbnails of each must match, or the only one that it has."""
    edges = [_edges(_brightness(one).astype(np.float32)) for one in (first, second)]
    correlation = edges[0] @ edges[1].swapaxes(1, 2)
    slots = np.arange(THUMBNAILS)
    correlation *= (slots < first_counts[:, None])[:, :, None] & (slots < second_counts[:, None])[:, None, :]
    matches, needed = correlation >= SAME_PICTURE, np.minimum(2, np.minimum(first_counts, second_counts))

    def are_enough() -> np.ndarray:
        return np.minimum(matches.any(axis=2).sum(axis=1), matches.any(axis=1).sum(axis=1)) >= needed

    # Comparing colours is slow. Thumbnails of equal times settle most pairs, so they come first.
    for row, column in sorted(product(range(THUMBNAILS), repeat=2), key=lambda slot: abs(slot[0] - slot[1])):
        if (unsure := (correlation[:, row, column] >= SAME_SCENE) & ~are_enough()).any():
            matches[unsure, row, column] |= (
                _agreeing_share(first[unsure, row], second[unsure, column]) >= AGREEING_SHARE
            )
    return are_enough()


def _agreeing_share(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the share of cells in which two [N, bytes] sets of thumbnails have the same colour."""
    both = np.stack([first, second]).astype(np.float32)
    brightness = _brightness(both)
    colour = both[..., SIDE * SIDE :].reshape(2, -1, 2, SIDE // 2, SIDE // 2)
    # The tolerance follows the contrast, or any two dim pictures would agree.
    contrast = brightness.std(axis=(-1, -2)).min(axis=0)[:, None, None]
    colour_agrees = _within(colour, 1 + 0.04 * contrast[:, None]).all(axis=1).repeat(2, axis=1).repeat(2, axis=2)
    return (_within(brightness, 1 + 0.1 * contrast) & colour_agrees).mean(axis=(1, 2))


def _within(both: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Compare [2, ..., H, W] images cell by cell. A slight shift or crop changes a cell more where it is steep."""
    slope = sum(np.abs(np.gradient(both[0] + both[1], axis=axis)) for axis in (-1, -2)) / 2
    return np.abs(both[0] - both[1]) <= tolerance + 0.25 * slope
