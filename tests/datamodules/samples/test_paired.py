import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora.demo import Demo
from datamodules.corpora.folder import Folder
from datamodules.faces.settings import FaceSettings
from datamodules.faces.store import StoredFaces
from datamodules.faces.summary import Summary, Track
from datamodules.samples.augment import Augmentation
from datamodules.samples.datasets import TrainingSet
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.paired import PairedFrameDataModule, PairSampling
from datamodules.samples.sampler import BalancedBatchSampler, Draw
from tests.helpers import folder_corpus, scene, write_video

SAMPLING = PairSampling(range(5, 16), None)


def demo(**settings):
    return PairedFrameDataModule(Demo(people=8, frames=64), faces=FaceSettings(size=128), **{"size": 32} | settings)


@st.composite
def tracks(draw):
    edges = np.cumsum(draw(st.lists(st.integers(1, 90), min_size=2, max_size=8))).tolist()
    return Track(0, tuple(zip(edges[0::2], edges[1::2], strict=False)), 100)


class FrameNumbers(PairSampling):
    def _read(self, clip, track, frames):
        return {"images": np.asarray(frames)}


@given(track=tracks(), low=st.integers(1, 30), more=st.integers(0, 29), seed=st.integers(0, 99))
def test_pair_never_spans_a_gap_and_keeps_its_interval(track, low, more, seed):
    intervals = range(low, min(30, low + more) + 1)
    sampling, pairs = FrameNumbers(intervals, None), []
    assert sampling.fits(track) == any(stop - start > low for start, stop in track.runs)
    if sampling.fits(track):
        drawn = sampling.train_samples(None, track, np.random.default_rng(seed))
        pairs += zip(drawn["images"][drawn["target"]], drawn["images"][drawn["reference"]], strict=True)
    if sampling.fits(track, Evaluation()):
        pairs += sampling.pairs(track, Evaluation()).tolist()
    for pair in pairs:
        assert abs(pair[0] - pair[1]) in intervals
        assert any(start <= min(pair) and max(pair) < stop for start, stop in track.runs)


def test_evaluation_covers_the_whole_track_and_turns_back_at_its_end():
    pairs = SAMPLING.pairs(Track(0, ((0, 320),), 100), Evaluation(interval=10, both_ways=False))
    assert pairs[:, 0].tolist() == list(range(5, 320, 10))
    assert (pairs[:, 1] - pairs[:, 0]).tolist() == [10] * 31 + [-10]
    steps = np.abs(np.diff(SAMPLING.pairs(Track(0, ((0, 320),), 100), Evaluation())))
    assert set(steps.ravel()) == set(range(5, 16))


def test_each_pair_is_scored_both_ways_so_that_a_sample_costs_one_frame():
    track = Track(0, ((0, 320),), 100)
    pairs = SAMPLING.pairs(track, Evaluation(interval=7))
    assert pairs.tolist() == [pair for n in range(10, 320, 20) for pair in ([n, n + 7], [n + 7, n])]
    assert len(SAMPLING.pairs(track, Evaluation(targets=5))) == 5
    assert SAMPLING.pairs(track, Evaluation(interval=0)).tolist() == [[n, n] for n in range(5, 320, 10)]


def test_all_intervals_start_their_pairs_at_the_same_frames():
    for interval in range(1, 31):
        pairs = SAMPLING.pairs(Track(0, ((0, 320),), 100), Evaluation(interval=interval, reach=30))
        assert set(pairs[:, 0]) >= set(range(10, 320, 20))


def test_all_intervals_share_their_targets_even_on_a_short_track():
    track = Track(0, ((0, 40),), 100)
    targets = {tuple(SAMPLING.pairs(track, Evaluation(interval=k, reach=30))[:, 0]) for k in range(31)}
    assert targets == {(*range(10), *range(30, 40))}


def test_training_intervals_are_drawn_evenly():
    sampling, track, random = (
        FrameNumbers(range(1, 31), None),
        Track(0, ((0, 64),), 1),
        np.random.default_rng(0),
    )
    counts = Counter(int(np.ptp(sampling.train_samples(None, track, random)["images"])) for _ in range(3000))
    assert set(counts) == set(range(1, 31))
    assert 65 < min(counts.values()) < max(counts.values()) < 135


def test_draws_are_balanced_distinct_new_each_epoch_and_the_same_on_any_number_of_ranks():
    fake = [False] * 10 + [True] * 500

    def epoch(number, rank=0, ranks=1):
        sampler = BalancedBatchSampler(fake, [16] * 510, 16, 0, rank, ranks)
        sampler.set_epoch(number)
        return list(sampler)

    batches = epoch(0)
    counts = Counter(number for batch in batches for number, *_ in batch)
    assert [counts[real] for real in range(10)] == [16] * 10
    assert len(counts) == 10 + 160
    assert all(len({number for number, *_ in batch}) == 16 for batch in batches)
    assert len({seed for batch in batches + epoch(1) for _, seed, *_ in batch}) == 640
    assert {number for batch in epoch(1) for number, *_ in batch} != set(counts)
    shares = zip(*(epoch(0, rank, 4) for rank in range(4)), strict=True)
    assert [[draw for share in step for draw in share] for step in shares] == batches


@given(seed=st.integers(0, 999))
def test_augmentation_moves_landmarks_with_the_picture(seed):
    landmarks = np.array([[20.5, 24.5], [44.5, 24.5], [32.5, 34.5], [24.5, 45.5], [40.5, 45.5]])
    drawn = Augmentation.draw(np.random.default_rng(seed))
    augmentation = Augmentation(drawn.motion, np.eye(3, 4))
    moved = augmentation.landmarks(landmarks / 64) * 64
    for x, y in landmarks.astype(int):
        dot = cv2.circle(np.zeros((64, 64, 3), np.uint8), (x, y), 2, (255, 255, 255), -1)
        moments = cv2.moments(augmentation.image(dot)[..., 0])
        centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5
        assert np.abs(moved - centre).sum(axis=1).min() < 0.2
    assert moved[0, 0] < moved[1, 0]
    assert moved[3, 0] < moved[4, 0]


def test_training_batch_holds_each_frame_once_and_is_the_same_with_loader_workers():
    batch, from_worker = (next(iter(demo(batch_size=8, workers=workers).train_dataloader())) for workers in (0, 1))
    assert (batch["images"].shape, batch["images"].dtype) == ((8, 3, 32, 32), torch.uint8)
    assert batch["reference"][batch["reference"]].tolist() == batch["target"].tolist() == list(range(8))
    assert batch["label"].tolist() == batch["label"][batch["reference"]].tolist() == [0, 0, 1, 1] * 2
    assert all(torch.equal(batch[name], from_worker[name]) for name in batch)


def test_interval_0_makes_each_target_its_own_reference():
    data = demo(interval=0)
    for batch in (next(iter(data.train_dataloader())), next(iter(data.test_dataloader()))):
        assert torch.equal(batch["target"], batch["reference"])


def test_scored_image_is_the_stored_crop_in_rgb():
    data = demo(evaluation=Evaluation(targets=1, interval=0))
    stored = StoredFaces(data.collection.clips["test"][0].file)
    bgr = cv2.imdecode(np.frombuffer(stored.table["crop"][32].as_py(), np.uint8), cv2.IMREAD_COLOR)
    expected = cv2.resize(bgr, (32, 32), interpolation=cv2.INTER_AREA)[..., ::-1]
    image = next(iter(data.test_dataloader()))["images"][0].permute(1, 2, 0).numpy()
    assert np.abs(image.astype(int) - expected).mean() < 1.5


def test_tracks_far_shorter_or_smaller_than_the_main_one_are_not_major():
    tracks = (
        Track(0, ((0, 10),), 100),
        Track(1, ((0, 100),), 100),
        Track(2, ((0, 100),), 30),
        Track(3, ((0, 50),), 80),
    )
    assert [track.id for track in Summary("ok", tracks=tracks).major_tracks()] == [1, 3]


def test_pair_shares_its_augmentation_and_unsafe_videos_are_left_out_of_training():
    for split, people in (("train", [0]), ("val", [1]), ("test", [2])):
        folder_corpus(Path("data") / split, people)
    write_video(Path("data/train/real/still.mkv"), [scene((0, 160, 120))] * 8, "ffv1")
    write_video(Path("data/train/fake/two.mp4"), [scene((0, 80, 120), (1, 240, 120))] * 8)
    shutil.copy("data/test/real/0002.mp4", "data/train/real/copy.mp4")
    data = PairedFrameDataModule(Folder("data"), size=32, interval=1, faces=FaceSettings(size=64))
    clips = {Path(clip.video.path).stem: clip for clip in data.training_clips()}
    assert set(clips) == {"0000", "0000_fake", "still"}
    assert list(clips["still"].index.left_out) == ["train/real/copy.mp4"]
    dataset = TrainingSet([clips["still"]], data.sampling, augment=True)
    first, other = (dataset[[Draw(0, (seed,))]]["images"].numpy() for seed in (0, 1))
    assert np.abs(first[0].astype(int) - first[1]).mean() < 1
    assert np.abs(first[0].astype(int) - other[0]).mean() > 8


@pytest.mark.parametrize("interval", [-1, 31, (0, 5), (9, 3)])
def test_impossible_interval_is_refused(interval):
    with pytest.raises(ValueError, match=r"samples\.interval must be"):
        demo(interval=interval)


@pytest.mark.parametrize(("references", "batch_size"), [(1, 8), (2, 12)])
def test_four_ranks_with_one_draw_each_get_both_classes_and_the_samples_of_one_rank(references, batch_size):
    data = demo(batch_size=batch_size, references=references)
    dataset, is_fake = data.train_dataloader().dataset, [clip.video.label == "fake" for clip in data.training_clips()]

    def list_samples(rank, rank_count):
        sampler = BalancedBatchSampler(is_fake, [4] * len(is_fake), data.draws_per_batch(4), 0, rank, rank_count)
        batch = dataset[next(iter(sampler))]
        return [
            (label.item(), *(batch["images"][index].numpy().tobytes() for index in (target, reference)))
            for label, target, reference in zip(batch["label"], batch["target"], batch["reference"], strict=True)
        ]

    rank_samples = [list_samples(rank, 4) for rank in range(4)]
    assert all({sample[0] for sample in samples} == {0, 1} for samples in rank_samples)
    assert {len(samples) for samples in rank_samples} == {batch_size // 4}
    assert sorted(sample for samples in rank_samples for sample in samples) == sorted(list_samples(0, 1))


def test_one_way_batch_has_a_pair_of_frames_for_each_sample():
    batch = next(iter(demo(batch_size=8, both_ways=False).train_dataloader()))
    assert (batch["target"].tolist(), batch["reference"].tolist()) == (list(range(0, 16, 2)), list(range(1, 16, 2)))
    assert (len(batch["images"]), batch["label"].tolist()) == (16, [0, 1] * 4)


def test_one_way_reference_precedes_or_follows_the_target():
    sampling, random = FrameNumbers(range(7, 8), None, both_ways=False), np.random.default_rng(0)
    draws = [sampling.train_samples(None, Track(0, ((0, 64),), 1), random) for _ in range(20)]
    assert {int(draw["images"][draw["reference"][0]] - draw["frame"][0]) for draw in draws} == {-7, 7}
