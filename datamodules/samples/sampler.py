"""Choosing the clips of each training batch."""

from collections.abc import Callable, Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from torch.utils.data import DistributedSampler

from datamodules.faces.prepare import Clip


class Draw(NamedTuple):
    """One use of a clip in a batch.

    Attributes:
        clip: Its position among the training clips.
        seed: The seed of all that is random in its samples.
        blended: Make a self-blend of the clip.
        partner: In a source-paired batch, the position of a fake's original, or of an original's fake.
        parity: If two ranks share this draw, 0 for its even samples and 1 for its odd ones.
    """

    clip: int
    seed: tuple[int, ...] = ()
    blended: bool = False
    partner: int | None = None
    parity: int | None = None


def originals_of(clips: Sequence[Clip]) -> dict[int, int]:
    """Map the position of each fake to that of the real clip that it was made from, if that is among the clips."""
    reals: dict[tuple[str, str], list[int]] = {}
    for number, clip in enumerate(clips):
        if clip.video.label == "real":
            reals.setdefault((clip.index.namespace, clip.video.sources[0]), []).append(number)
    originals = {}
    for number, clip in enumerate(clips):
        # The first source is the footage. In FaceForensics++, the second one only gave its face.
        sources = clip.video.sources[1:2] if clip.video.sources[0] == clip.video.path else clip.video.sources[:1]
        found = [real for source in sources for real in reals.get((clip.index.namespace, source), ())]
        if clip.video.label == "fake" and found:
            originals[number] = next((real for real in found if clips[real].index is clip.index), found[0])
    return originals


class _Queue[T]:
    """Returns items in random order, and each one once before any comes again."""

    def __init__(self, items: Sequence[T], random: np.random.Generator) -> None:
        self._items, self._random = items, random
        self._waiting: list[T] = []

    def pop(self, in_batch: Container[T]) -> T:
        if not self._waiting:
            # Items that are in this batch already come last in the new round.
            shuffled = (self._items[index] for index in self._random.permutation(len(self._items)).tolist())
            self._waiting = sorted(shuffled, key=lambda item: item not in in_batch)
        return self._waiting.pop()


class _WeightedQueue[T]:
    """Returns items in proportion to their weights, from one `_Queue` for each weight."""

    def __init__(self, items: Sequence[T], weight: Callable[[T], float], random: np.random.Generator) -> None:
        groups: dict[float, list[T]] = {}
        for item in items:
            groups.setdefault(weight(item), []).append(item)
        self._queues = [_Queue(group, random) for group in groups.values()]
        self._totals = [value * len(group) for value, group in groups.items()]
        self._taken = [0] * len(groups)

    def pop(self, in_batch: Container[T] = ()) -> T:
        furthest_behind = min(range(len(self._queues)), key=lambda n: (self._taken[n] + 0.5) / self._totals[n])
        self._taken[furthest_behind] += 1
        return self._queues[furthest_behind].pop(in_batch)


class BalancedBatchSampler(DistributedSampler[list[Draw]]):
    """Yields this rank's share of each global batch: half real and half fake, from distinct clips where possible.

    An epoch depends only on the seed and its number, so any number of ranks and workers see the same samples.
    This is a DistributedSampler so that Lightning does not divide it a second time.

    Args:
        fake: Whether each clip is a fake.
        draws_per_clip: How often an epoch draws each real clip. Fakes fill the other half, in the same proportions.
        originals: Makes the batches source-paired: each fake follows its original, and has the same seed.
        blend_share: The share of the fakes that are self-blends of real clips.
    """

    def __init__(
        self,
        fake: Sequence[bool],
        draws_per_clip: Sequence[float],
        draws_per_batch: int,
        seed: int,
        rank: int,
        ranks: int,
        originals: dict[int, int] | None = None,
        blend_share: float = 0.0,
    ) -> None:
        super().__init__(fake, num_replicas=ranks, rank=rank, seed=seed)  # type: ignore[arg-type]
        self._reals = [Draw(number) for number, is_fake in enumerate(fake) if not is_fake]
        self._fakes = [Draw(number) for number, is_fake in enumerate(fake) if is_fake]
        self._draws_per_clip, self._draws_per_batch, self._originals = draws_per_clip, draws_per_batch, originals
        self._blend_share = blend_share if self._fakes else 1.0
        self._steps = max(1, round(2 * sum(map(self._weight, self._reals)) / draws_per_batch))

    def __len__(self) -> int:
        return self._steps

    def __iter__(self) -> Iterator[list[Draw]]:
        random = np.random.default_rng([self.seed, self.epoch])
        paired, positions = self._originals is not None, self._get_rank_positions()
        for step, batch in enumerate(self._paired_batches(random) if paired else self._unpaired_batches(random)):
            draws = []
            for position, parity in positions:
                seed = (self.seed, self.epoch, step, position // 2 if paired else position)
                draws.append(batch[position]._replace(seed=seed, partner=self._partner(batch, position), parity=parity))
            yield draws

    def _get_rank_positions(self) -> Sequence[tuple[int, int | None]]:
        """List this rank's positions in the global batch, each with its `Draw.parity`."""
        share = self._draws_per_batch // self.num_replicas
        if share > 1:
            return [(position, None) for position in range(self.rank * share, (self.rank + 1) * share)]
        # One draw has one class, so two ranks each take half of a real draw's samples and half of a fake draw's.
        return [(position, (position + self.rank) % 2) for position in sorted((self.rank, self.rank ^ 1))]

    def _unpaired_batches(self, random: np.random.Generator) -> Iterator[list[Draw]]:
        blends = [Draw(real.clip, blended=True) for real in self._reals]
        reals, fakes, blended = (
            _WeightedQueue(one, self._weight, random) for one in (self._reals, self._fakes, blends)
        )
        for step in range(self._steps):
            batch: list[Draw] = []
            for position in range(step * self._draws_per_batch, (step + 1) * self._draws_per_batch):
                if position % 2 == 0:
                    batch.append(reals.pop(batch))
                else:
                    batch.append((blended if self._next_is_blend(random) else fakes).pop(batch))
            yield batch

    def _paired_batches(self, random: np.random.Generator) -> Iterator[list[Draw]]:
        """A clip that has no partner is still drawn, beside any clip of the other class."""
        originals = self._originals or {}
        has_fake = set(originals.values())
        pairs = _WeightedQueue(
            self._fakes + [real for real in self._reals if real.clip not in has_fake], self._weight, random
        )
        reals, fakes = (_WeightedQueue(one, self._weight, random) for one in (self._reals, self._fakes))
        is_real = set(self._reals)
        for _ in range(self._steps):
            batch: list[Draw] = []
            while len(batch) < self._draws_per_batch:
                if self._next_is_blend(random):
                    real = reals.pop(batch)
                    batch += [real, Draw(real.clip, blended=True)]
                elif (draw := pairs.pop()) in is_real:
                    batch += [draw, fakes.pop(batch)]
                else:
                    batch += [Draw(originals[draw.clip]) if draw.clip in originals else reals.pop(batch), draw]
            yield batch

    def _partner(self, batch: Sequence[Draw], position: int) -> int | None:
        if not self._originals:
            return None
        start = position - position % 2
        real, fake = batch[start].clip, batch[start + 1].clip
        if self._originals.get(fake) != real:
            return None
        return fake if position == start else real

    def _weight(self, draw: Draw) -> float:
        return self._draws_per_clip[draw.clip]

    def _next_is_blend(self, random: np.random.Generator) -> bool:
        return self._blend_share > 0 and random.random() < self._blend_share
