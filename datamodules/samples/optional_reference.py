"""Frame pairs for a model that can also score a frame alone."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.samples.base import Videos
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.paired import PairedFrameDataModule, PairSampling
from datamodules.samples.sampling import Arrays


@dataclass(frozen=True)
class OptionalReferenceSampling(PairSampling):
    """Pairs, but in a track that is too short for one, each target is its own reference."""

    def frames_needed(self, track: Track, evaluation: Evaluation | None = None) -> int:
        return 1

    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        if track.longest_run >= super().frames_needed(track):
            return super().train_samples(clip, track, random)
        arrays = PairSampling(range(1), self.reader, self.references, self.both_ways).train_samples(clip, track, random)
        return {name: values[:1] for name, values in arrays.items()} if clip.summary.frames == 1 else arrays

    def pairs(self, track: Track, evaluation: Evaluation) -> np.ndarray:
        if track.longest_run < super().frames_needed(track, evaluation):
            evaluation = replace(evaluation, interval=0, reach=0)
        return super().pairs(track, evaluation)


class OptionalReferenceDataModule(PairedFrameDataModule):
    """The batches of `PairedFrameDataModule`, also from stills, scattered frames and short tracks."""

    takes_stills = True
    sampling: PairSampling

    def __init__(self, corpus: Videos, **settings: Any) -> None:
        super().__init__(corpus, **settings)
        self.sampling = OptionalReferenceSampling(**vars(self.sampling))

    def draws_per_batch(self, ranks: int) -> int:
        """A draw of a still gives one sample, so a corpus of stills needs more draws to fill a batch."""
        draws, clips = super().draws_per_batch(ranks), self._training_clips
        return self.batch_size if clips and all(clip.summary.frames == 1 for clip in clips) else draws
