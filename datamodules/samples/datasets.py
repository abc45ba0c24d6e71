"""The datasets for training and for scoring. An item of either is a whole batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch.utils.data import Dataset

from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.samples.augment import Augmentation, Frames, Step, augmented
from datamodules.samples.edited import ClipTransform
from datamodules.samples.extras import ExtraKeys, Sample, extra_arrays
from datamodules.samples.sampler import Draw
from datamodules.samples.sampling import Arrays, Batch, Sampling
from datamodules.samples.scoring_plan import ScoringPlan
from datamodules.samples.tracks import main_track, matched_track
from datamodules.samples.transform import SeededTransform, Transform


def paired_track(clip: Clip, partner: Clip, sampling: Sampling) -> Track | None:
    """Return the part of a clip's main track that its partner has too, or None if that is too short."""
    track = matched_track(clip.summary, partner.summary)
    return track if track.runs and sampling.fits(track) else None


@dataclass
class TrainingSet(Dataset[Batch]):
    """Builds a batch from a list of draws. Training uses only each clip's main track."""

    clips: Sequence[Clip]
    sampling: Sampling
    clip_transform: ClipTransform = field(default_factory=ClipTransform)
    augment: bool = False
    transforms: Sequence[Transform] = ()
    extra_keys: ExtraKeys | None = None
    _tracks: dict[tuple[int, int | None], Track] = field(default_factory=dict, init=False, repr=False)

    def __getitem__(self, draws: Sequence[Draw]) -> Batch:
        return _tensors(self.sampling.collate([self._samples(draw) for draw in draws]))

    def clip_of(self, draw: Draw) -> Clip:
        return self.clip_transform.apply(self.clips[draw.clip], draw.seed, draw.blended)

    def _get_track(self, draw: Draw) -> Track:
        if (key := (draw.clip, draw.partner)) not in self._tracks:
            clip = self.clips[draw.clip]
            track = None if draw.partner is None else paired_track(clip, self.clips[draw.partner], self.sampling)
            self._tracks[key] = track or main_track(clip.summary)
        return self._tracks[key]

    def _samples(self, draw: Draw) -> Arrays:
        clip, track, random = self.clip_of(draw), self._get_track(draw), np.random.default_rng(draw.seed)
        arrays = self.sampling.train_samples(clip, track, random)
        steps: list[Step] = [Augmentation.draw(random)] if self.augment else []
        steps += [SeededTransform(transform, int(random.integers(2**63))) for transform in self.transforms]
        shape, images = self.sampling.shape, None
        if steps:
            images = arrays["images"].reshape(-1, *shape, 3)
            result = augmented(Frames(images, arrays.get("landmarks")), steps)
            arrays["images"] = result.images.reshape(arrays["images"].shape)
            if result.landmarks is not None:
                arrays["landmarks"] = result.landmarks.astype(np.float32)
        if self.extra_keys:
            samples = [Sample(clip, track, frame, shape, steps, images) for frame in arrays["frame"].tolist()]
            arrays |= extra_arrays(self.extra_keys, samples)
        arrays["label"] = np.full_like(arrays["frame"], clip.video.label == "fake")
        return arrays if draw.parity is None else self.sampling.select_samples(arrays, slice(draw.parity, None, 2))


class ScoringSet(Dataset[Batch]):
    """Packs whole tracks into batches. A track's samples for all evaluations stay together, so they share frames.

    Args:
        sampling: Reads the samples. It is the plan's own, or one that reads the same samples from a cache.
        batch_size: The most samples in a batch, unless a single track has more.
    """

    def __init__(
        self,
        clips: Sequence[Clip],
        plan: ScoringPlan,
        sampling: Sampling,
        batch_size: int,
        extra_keys: ExtraKeys | None = None,
    ) -> None:
        self._clips, self._plan, self._sampling, self._extra_keys = clips, plan, sampling, extra_keys
        self._batches: list[list[tuple[int, Track]]] = []
        room = 0
        for number, clip in enumerate(clips):
            for track in plan.tracks(clip.summary):
                samples = sum(sampling.most_eval_samples(track, one) for one in plan.evaluations_for(track).values())
                if samples > room:
                    self._batches.append([])
                    room = batch_size
                self._batches[-1].append((number, track))
                room -= samples

    def __len__(self) -> int:
        return len(self._batches)

    def __getitem__(self, position: int) -> Batch:
        return _tensors(self._sampling.collate([self._samples(*item) for item in self._batches[position]]))

    def _samples(self, number: int, track: Track) -> Arrays:
        clip, sampling = self._clips[number], self._sampling
        arrays = sampling.eval_samples(clip, track, self._plan.evaluations_for(track))
        if self._extra_keys:
            samples = [Sample(clip, track, frame, sampling.shape) for frame in arrays["frame"].tolist()]
            arrays |= extra_arrays(self._extra_keys, samples)
        constants = {"video": number, "track": track.id, "label": int(clip.video.label == "fake")}
        constants["track_length"] = track.length
        return arrays | {name: np.full_like(arrays["evaluation"], value) for name, value in constants.items()}


def _tensors(arrays: Arrays) -> Batch:
    batch = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if "images" in batch:
        batch["images"] = batch["images"].movedim(-1, -3)  # channels first in shape, and still last in memory
    if "features" in batch and batch["features"].dtype == torch.int16:
        batch["features"] = batch["features"].view(torch.bfloat16)  # NumPy has no such type.
    return batch
