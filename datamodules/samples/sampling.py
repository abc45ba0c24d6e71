"""What each kind of sample must provide: single frames, frame pairs, flow images and sequences."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.samples.evaluation import Evaluation

type Arrays = dict[str, np.ndarray]
type Batch = dict[str, torch.Tensor]


class Sampling(ABC):
    """Turns one track into samples. It is copied to the loader's workers, so it holds only settings."""

    # What to call each of a sample's images in a picture. The scored frame itself needs no name.
    image_names: ClassVar[tuple[str, ...]] = ()
    # True where the time between a sample's frames matters, so that it must follow the frame rate.
    has_intervals: ClassVar[bool] = False

    @property
    def samples_per_draw(self) -> int:
        """The number of training samples that one draw of a video gives."""
        return 1

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """The images' height and width."""

    def intervals(self, evaluation: Evaluation | None = None) -> range:
        """Return the distances between the frames of a sample, in frames of training. 0 means that any will do."""
        return range(1)

    def check(self, evaluation: Evaluation) -> None:
        """Refuse settings that this kind of sample would have to ignore."""
        if evaluation.interval is not None or evaluation.reach:
            raise DataError("evaluation.interval and evaluation.reach apply only to recipes on frame pairs.")

    def frames_needed(self, track: Track, evaluation: Evaluation | None = None) -> int:
        """Count the frames in a row that a track must have for training, or for an evaluation."""
        return 1

    def fits(self, track: Track, evaluation: Evaluation | None = None) -> bool:
        """Say whether a track is long enough for training, or for an evaluation."""
        return track.longest_run >= self.frames_needed(track, evaluation)

    def most_eval_samples(self, track: Track, evaluation: Evaluation) -> int:
        """Return an upper bound on the number of samples that an evaluation takes from a track."""
        return min(evaluation.targets, track.length)

    @abstractmethod
    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        """Return `samples_per_draw` random training samples, not yet augmented, with each sample's `frame`."""

    @abstractmethod
    def eval_samples(self, clip: Clip, track: Track, evaluations: dict[int, Evaluation]) -> Arrays:
        """Return the samples of numbered evaluations, with each sample's `evaluation` number and its `frame`."""

    @abstractmethod
    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        """List every frame whose stored image is needed to score a track."""

    @abstractmethod
    def example(self, samples: int) -> Batch:
        """Return a model's inputs for some samples, filled with noise."""

    def select_samples(self, arrays: Arrays, samples: slice) -> Arrays:
        """Return a slice of the samples of one draw."""
        return {name: values[samples] for name, values in arrays.items()}

    def collate(self, parts: Sequence[Arrays]) -> Arrays:
        """Join the samples of several tracks into one batch."""
        if len(parts) == 1:
            return parts[0]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def noise(*shape: int) -> torch.Tensor:
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def pick(candidates: Any, random: np.random.Generator) -> Any:
    """Choose one candidate. This always uses one random number, so a fake and its original get the same later ones."""
    return candidates[int(random.random() * len(candidates))]


def evaluation_numbers(samples: dict[int, np.ndarray]) -> np.ndarray:
    """Give each sample the number of its evaluation."""
    return np.repeat(list(samples), [len(some) for some in samples.values()])
