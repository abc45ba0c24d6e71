"""Sequences of one face: spread over the video as in Eaton and Naghavi (2020), or a few consecutive frames."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from datamodules.errors import DataError
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Summary, Track
from datamodules.samples.base import FaceDataModule, Videos
from datamodules.samples.edited import EditedClip
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.reader import FrameReader
from datamodules.samples.row_cache import RowCache
from datamodules.samples.sampling import Arrays, Batch, Sampling, evaluation_numbers, noise, pick
from datamodules.samples.tracks import TrackView, evenly_spaced, frames_in, in_own_frames, main_track

# The paper asks for one good face a second of its 10 s clips, which is 10 of their 32 frames.
GOOD_SHARE = 10 / 32
MAX_FRAMES = 256
SEQUENCES_VERSION = 2
MAX_CACHED_BYTES = 10**6  # of one sequence, so that this cache stays far smaller than the face store


@dataclass(frozen=True)
class SequenceSampling(Sampling):
    frames: int
    reader: FrameReader

    @property
    def shape(self) -> tuple[int, int]:
        return self.reader.shape

    def example(self, samples: int) -> Batch:
        return {"images": noise(samples, self.frames, 3, *self.shape)}

    def images(self, clip: Clip, track: Track, frames: np.ndarray) -> np.ndarray:
        """Return the images at [B, T] frames. A repeated frame is decoded once."""
        distinct, positions = np.unique(frames, return_inverse=True)
        return self.reader.images(clip, track, distinct)[positions.reshape(frames.shape)]

    def read(self, clip: Clip, track: Track, frames: np.ndarray) -> Arrays:
        return {"images": self.images(clip, track, frames), "frame": frames[:, self.frames // 2].copy()}


class SpreadSampling(SequenceSampling):
    """One sequence for each track, from evenly spaced frames of the whole video."""

    def good_frames(self, summary: Summary, track: Track) -> np.ndarray:
        """List those of the video's evenly spaced frames in which the detector is sure of this face."""
        if track.longest_run == 1:  # The stored frames are scattered already.
            return evenly_spaced(frames_in(track.sure_runs), self.frames)
        start, stop = 0, (isinstance(track, TrackView) and track.video_frames) or summary.frames
        if track.runs[-1][1] > stop:  # A folder's frames can be numbered from anywhere.
            start, stop = track.runs[0][0], track.runs[-1][1]
        return np.intersect1d(evenly_spaced(np.arange(start, stop), self.frames), frames_in(track.sure_runs))

    def sequence(self, summary: Summary, track: Track) -> np.ndarray:
        """Return a track's frames. Gaps are filled by repeating frames in order."""
        good = self.good_frames(summary, track)
        is_short_shot = len(summary.tracks) > 1 and len(good) < GOOD_SHARE * self.frames
        if is_short_shot or not len(good):
            good = evenly_spaced(frames_in(track.runs), self.frames)
        return good[np.arange(self.frames) * len(good) // self.frames]

    def fits(self, track: Track, evaluation: Evaluation | None = None) -> bool:
        return track.length > 1

    def most_eval_samples(self, track: Track, evaluation: Evaluation) -> int:
        return 1

    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        return self.sequence(summary, track)

    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        return self.read(clip, track, self.sequence(clip.summary, track)[None])

    def eval_samples(self, clip: Clip, track: Track, evaluations: dict[int, Evaluation]) -> Arrays:
        frames = np.tile(self.sequence(clip.summary, track), (len(evaluations), 1))
        return self.read(clip, track, frames) | {"evaluation": np.array(list(evaluations))}


@dataclass(frozen=True)
class CachedSpreadSampling(SpreadSampling):
    """Reads decoded sequences. They are the same in every epoch, and decoding costs half as much as training."""

    rows: RowCache

    def images(self, clip: Clip, track: Track, frames: np.ndarray) -> np.ndarray:
        if isinstance(clip, EditedClip) and (clip.blend or clip.backdrop or clip.degradation):
            return super().images(clip, track, frames)
        return self.rows.read(clip, track, [0] * len(frames))


class ConsecutiveSampling(SequenceSampling):
    """Neighbouring frames from within one unbroken run."""

    has_intervals = True

    def intervals(self, evaluation: Evaluation | None = None) -> range:
        return range(1, 2)

    def frames_needed(self, track: Track, evaluation: Evaluation | None = None) -> int:
        return (self.frames - 1) * in_own_frames(1, track) + 1

    def train_samples(self, clip: Clip, track: Track, random: np.random.Generator) -> Arrays:
        return self.read(clip, track, pick(self._starts(track), random) + self._offsets(track)[None])

    def eval_samples(self, clip: Clip, track: Track, evaluations: dict[int, Evaluation]) -> Arrays:
        sequences = {number: self._sequences(track, one) for number, one in evaluations.items()}
        frames = np.concatenate(list(sequences.values()))
        return self.read(clip, track, frames) | {"evaluation": evaluation_numbers(sequences)}

    def frames_to_score(self, summary: Summary, track: Track, evaluation: Evaluation) -> np.ndarray:
        return self._sequences(track, evaluation).ravel()

    def _sequences(self, track: Track, evaluation: Evaluation) -> np.ndarray:
        return evenly_spaced(self._starts(track), evaluation.targets)[:, None] + self._offsets(track)

    def _starts(self, track: Track) -> np.ndarray:
        return frames_in(track.runs, followed_by=self.frames_needed(track) - 1)

    def _offsets(self, track: Track) -> np.ndarray:
        return np.arange(self.frames) * in_own_frames(1, track)


class SequenceDataModule(FaceDataModule):
    """Batches of `images` [B, T, 3, S, S] and `label`. The paper's rules leave videos out of training only.

    Args:
        frames: A sequence's length.
        size: The images' side.
        consecutive: Take neighbouring frames from anywhere in a track instead, without the paper's rules.
        augment: Shift, zoom, tilt, mirror and recolour training sequences.
        settings: See `FaceDataModule`.
    """

    def __init__(
        self,
        corpus: Videos,
        *,
        frames: int = 32,
        size: int = 32,
        consecutive: bool = False,
        augment: bool = False,
        **settings: Any,
    ) -> None:
        super().__init__(corpus, **settings)
        if not 2 <= frames <= MAX_FRAMES:
            raise DataError(f"samples.frames must be from 2 to {MAX_FRAMES}, not {frames}.")
        if self.faces.windows and not consecutive:
            raise DataError("these sequences are spread over the whole video, so they need faces.windows=0.")
        self.faces, self.augment = self.faces.for_input(size), augment
        kind = ConsecutiveSampling if consecutive else SpreadSampling
        self.sampling = kind(frames, FrameReader(self.faces.shape, (size, size)))

    def reason_to_leave_out(self, clip: Clip) -> str | None:
        reason = super().reason_to_leave_out(clip)
        if reason or not isinstance(self.sampling, SpreadSampling):
            return reason
        if clip.summary.shows_several_people():
            return "several_people"
        good = self.sampling.good_frames(clip.summary, main_track(clip.summary))
        return "few_good_faces" if len(good) < GOOD_SHARE * self.sampling.frames else None

    def training_sampling(self) -> Sampling:
        sampling = self.sampling
        if not isinstance(sampling, SpreadSampling):
            return sampling
        shape = (sampling.frames, *sampling.shape, 3)
        if math.prod(shape) > MAX_CACHED_BYTES:
            return sampling

        def compute(clip: Clip, track: Track) -> np.ndarray:
            return sampling.images(clip, track, sampling.sequence(clip.summary, track)[None])

        rows = RowCache(self.cache.folder("sequences", SEQUENCES_VERSION, shape), shape, "u1")
        rows.fill(self.tracks_to_fit(), compute, self.trainer, threads=self.cores())
        return CachedSpreadSampling(sampling.frames, sampling.reader, rows)

    def remarks(self) -> list[str]:
        remarks, sampling, clips = super().remarks(), self.sampling, self.training_clips()
        if isinstance(sampling, SpreadSampling):
            gaps = [
                sampling.frames - len(sampling.good_frames(clip.summary, main_track(clip.summary))) for clip in clips
            ]
            if any(gaps):
                where = f"{np.count_nonzero(gaps):,} of {len(clips):,} training videos"
                remarks.append(f"Frames are repeated to fill {sum(gaps):,} gaps in {where}.")
        return remarks
