"""Pairs of a target frame and a reference frame of one face."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.faces.crops import crops_of
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.samples.base import FaceDataModule, Videos
from datamodules.samples.evaluation import Evaluation, Interval, interval_range
from datamodules.samples.reader import FrameReader
from datamodules.samples.sampling import Arrays, Batch, Sampling, evaluation_numbers, noise, pick
from datamodules.samples.tracks import evenly_spaced, frames_in, in_own_frames

GOLDEN_RATIO = (5**0.5 - 1) / 2
MAX_REFERENCES = 7


@dataclass(frozen=True)
class PairSampling(Sampling):
    """A target frame and its references, all within one unbroken run of one track."""

    image_names = ("", "its reference frame")
    has_intervals = True

    training_intervals: range
    reader: FrameReader
    references: int = 1
    both_ways: bool = True

    @property
    def samples_per_draw(self) -> int:
        return self.references + 1 if self.both_ways else 1

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def intervals(self, evaluation: Evaluation | None = None) -> range:
        if evaluation is None or evaluation.interval is None:
            return self.training_intervals
        return interval_range(evaluation.interval, "evaluation.interval")

    def check(self, evaluation: Evaluation) -> None:
        """Pairs take every setting."""

    def frames_needed(self, track: Track, evaluation: Evaluation | None = None) -> int:
        return 1 + (self._reach(track, evaluation) if evaluation else self.training_intervals[0])

    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        """Pick N frames across one interval. With `both_ways` each is the target once, and otherwise the first."""
        interval = pick([interval for interval in self.training_intervals if interval < track.longest_run], random)
        starts, target = frames_in(track.runs, followed_by=interval), np.arange(self.samples_per_draw)
        if interval:
            indices = np.arange(self.references + 1)
            frames = pick(starts, random) + indices * interval // self.references
            if not self.both_ways and random.random() < 0.5:
                frames = frames[::-1]
            reference = (target[:, None] + indices[1:]) % len(indices)
        else:
            frames = np.array([pick(starts, random) for _ in target])
            reference = target[:, None].repeat(self.references, axis=1)
        samples = {"target": target, "reference": _squeezed(reference), "frame": frames[target]}
        return self._read(clip, track, frames) | samples

    def eval_samples(self, clip: Clip, track: Track, evaluations: dict[int, Evaluation]) -> Arrays:
        pairs = {number: self.pairs(track, evaluation) for number, evaluation in evaluations.items()}
        joined = np.concatenate(list(pairs.values()))
        frames, positions = np.unique(joined, return_inverse=True)
        positions = positions.reshape(joined.shape)
        return self._read(clip, track, frames) | {
            "target": positions[:, 0].copy(),
            "reference": _squeezed(positions[:, 1:]),
            "evaluation": evaluation_numbers(pairs),
            "frame": joined[:, 0].copy(),
        }

    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        return self.pairs(track, evaluation).ravel()

    def select_samples(self, arrays: Arrays, samples: slice) -> Arrays:
        """Slice the samples, and keep all frames, as `target` and `reference` index them."""
        return super().select_samples(arrays, samples) | {name: arrays[name] for name in ("images", "landmarks")}

    def collate(self, parts: Sequence[Arrays]) -> Arrays:
        """Join the samples, and shift `target` and `reference` to their frames' positions in the batch."""
        shifted, offset = [], 0
        for part in parts:
            shifted.append(part | {name: part[name] + offset for name in ("target", "reference")})
            offset += len(part["images"])
        return super().collate(shifted)

    def example(self, samples: int) -> Batch:
        target = np.arange(samples) * (1 if self.both_ways else self.references + 1)
        frames = int(target[-1]) + self.references + 1
        reference = _squeezed(target[:, None] + np.arange(self.references) + 1)
        positions = {"target": torch.from_numpy(target), "reference": torch.from_numpy(reference)}
        return {"images": noise(frames, 3, *self.shape), "landmarks": noise(frames, 5, 2) / 255} | positions

    def pairs(self, track: Track, evaluation: Evaluation) -> np.ndarray:
        """Return the frames to score as [N, 1 + K]: a target, then its references.

        A reference comes after its target. If that would be past the end of the run, it comes before. With
        `both_ways`, each pair is also scored in reverse, unless the track is so short that every frame is a target.
        """
        reach, wanted = self._reach(track, evaluation), self.intervals(evaluation)
        intervals = range(in_own_frames(wanted[0], track), in_own_frames(wanted[-1], track) + 1)
        frames = frames_in(track.runs)
        starts, stops = np.repeat(track.runs, [stop - start for start, stop in track.runs], axis=0).T
        usable = np.flatnonzero((frames + reach < stops) | (frames - reach >= starts))
        both_ways = evaluation.both_ways and wanted[0] > 0 and len(usable) > evaluation.targets
        chosen = evenly_spaced(usable, (evaluation.targets + 1) // 2 if both_ways else evaluation.targets)
        # The golden ratio covers a range of intervals evenly in any stretch of the video, with no random state.
        steps = intervals[0] + ((np.arange(len(chosen)) * GOLDEN_RATIO + 0.5) % 1 * len(intervals)).astype(int)
        targets = frames[chosen]
        pairs = np.column_stack([targets, np.where(targets + steps < stops[chosen], targets + steps, targets - steps)])
        if both_ways:
            order = np.r_[pairs[:, 0], pairs[:, 1]][: evaluation.targets].argsort(kind="stable")
            pairs, chosen = np.vstack([pairs, pairs[:, ::-1]])[order], np.tile(chosen, 2)[order]
        if self.references == 1:
            return pairs
        loaded, rows = np.unique(pairs), []
        for pair, start, stop in zip(pairs.tolist(), starts[chosen], stops[chosen], strict=True):
            rows.append(self._add_references(pair, loaded[(start <= loaded) & (loaded < stop)], intervals[-1]))
        return np.array(rows)

    def _add_references(self, pair: list[int], loaded: np.ndarray, reach: int) -> list[int]:
        """Add references to a pair. Prefer nearby frames that are `loaded` anyway to new frames between the two."""
        (target, first), frames = pair, list(pair)
        for number in range(1, self.references):
            wanted = target + (first - target) * number // self.references
            free = [frame for frame in loaded.tolist() if abs(frame - target) <= reach and frame not in frames]
            frames.append(min(free, key=lambda frame: abs(abs(frame - target) - abs(wanted - target)), default=wanted))
        return frames

    def _reach(self, track: Track, evaluation: Evaluation) -> int:
        """Return how many frames a target needs on one side of it."""
        return in_own_frames(max(evaluation.reach, self.intervals(evaluation)[-1]), track)

    def _read(self, clip: Clip, track: Track, frames: np.ndarray) -> Arrays:
        landmarks = crops_of(clip).landmarks(track.id, frames).astype(np.float32)
        return {"images": self.reader.images(clip, track, frames), "landmarks": landmarks}


def _squeezed(references: np.ndarray) -> np.ndarray:
    """Turn [N, 1] references into [N]."""
    return (references[:, 0] if references.shape[1] == 1 else references).copy()


class PairedFrameDataModule(FaceDataModule):
    """Batches of `images` [N, 3, S, S], `landmarks` [N, 5, 2], and each sample's `target`, `reference` and `label`.

    `target` and `reference` are positions in `images`, where each frame appears once.

    Args:
        interval: Frames from target to reference, or a range to draw from. 0 makes a target its own reference.
        references: How many a target has. With more than one, `reference` is [samples, references].
        both_ways: In training, make each frame of a pair the target once, so that a sample costs one frame. Otherwise
            each sample has its own frames, and a batch holds twice as many videos.
        size: The images' side.
        augment: Shift, zoom, tilt, mirror and recolour training pairs.
        settings: See `FaceDataModule`.
    """

    def __init__(
        self,
        corpus: Videos,
        *,
        interval: Interval = (5, 15),
        references: int = 1,
        both_ways: bool = True,
        size: int = 224,
        augment: bool = True,
        **settings: Any,
    ) -> None:
        super().__init__(corpus, **settings)
        if not 1 <= references <= MAX_REFERENCES:
            raise DataError(f"samples.references must be from 1 to {MAX_REFERENCES}, not {references}.")
        self.faces, self.augment = self.faces.for_input(size), augment
        reader = FrameReader(self.faces.shape, (size, size))
        self.sampling = PairSampling(interval_range(interval, "samples.interval"), reader, references, both_ways)
