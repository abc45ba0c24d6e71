"""Which tracks and frames are read: beside an original, in scoring, at other frame rates, and from stills."""

import json
import pickle
from collections import Counter
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
import torch

from datamodules.corpora.demo import Demo
from datamodules.corpora.index import LABELS, SPLITS, Index, Video
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary, Track
from datamodules.flow.colours import middlebury
from datamodules.flow.estimators import dis
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.flow import FlowDataModule
from datamodules.samples.frames import FrameDataModule
from datamodules.samples.paired import PairedFrameDataModule
from datamodules.samples.reader import FrameReader
from datamodules.samples.sampler import BalancedBatchSampler
from datamodules.samples.sequences import SequenceDataModule
from datamodules.samples.tracks import frames_in, matched_track

KINDS = {
    "frame": (FrameDataModule, {"pool": 8}),
    "pair": (PairedFrameDataModule, {"augment": False}),
    "flow": (FlowDataModule, {"crop": 32, "pool": 4}),
    "spread": (SequenceDataModule, {"frames": 4}),
    "consecutive": (SequenceDataModule, {"frames": 3, "consecutive": True}),
}


def demo(name, **settings):
    kind, own = KINDS[name]
    shared = {"size": 32, "batch_size": 8, "faces": FaceSettings(size=128), "evaluation": Evaluation(targets=4)}
    return kind(Demo(people=8, frames=64), **shared | own | settings)


def with_runs(clip, *runs, **changes):
    track = replace(clip.summary.tracks[0], runs=runs, sure_runs=runs)
    return replace(clip, summary=replace(clip.summary, tracks=(track,), **changes))


def clip_of(*tracks, frames=600, frame_rate=30.0):
    return SimpleNamespace(summary=Summary("ok", frames=frames, tracks=tracks, frame_rate=frame_rate))


@pytest.mark.parametrize("name", KINDS)
def test_source_paired_frame_n_meets_frame_n_when_the_fake_is_shorter(name):
    data = demo(name, source_paired=True)
    clips = data.collection.clips["train"]
    # Each fake shows its original's own pictures, so equal frames give equal images.
    reals = {clip.video.group: clip for clip in clips if clip.video.label == "real"}
    clips[:] = list(reals.values()) + [
        with_runs(replace(reals[clip.video.group], video=clip.video), (3, 20), (25, 45), frames=45)
        for clip in clips
        if clip.video.label == "fake"
    ]
    for batch, _ in zip(data.train_dataloader(), range(3), strict=False):
        real, fake = (batch["images"][batch["label"] == label] for label in (0, 1))
        assert torch.equal(real, fake)
        assert torch.equal(batch["frame"][batch["label"] == 0], batch["frame"][batch["label"] == 1])


def test_scattered_frames_are_paired_with_the_nearest():
    def scattered(frames):
        return clip_of(Track(0, tuple((n, n + 1) for n in frames), 100), frames=frames[-1] + 1).summary

    long, short = scattered([0, 16, 32, 48, 64, 80]), scattered([0, 12, 25, 37, 50])
    assert frames_in(matched_track(long, short).runs).tolist() == [0, 16, 32, 48]
    assert frames_in(matched_track(short, long).runs).tolist() == [0, 12, 37, 50]


def test_fake_that_shares_no_frames_with_its_original_is_still_trained_on_and_counted():
    data = demo("pair", source_paired=True)
    clips = data.collection.clips["train"]
    clips[:] = [with_runs(clip, (0, 30) if clip.video.label == "real" else (28, 64)) for clip in clips]
    batch = next(iter(data.train_dataloader()))
    assert batch["frame"][batch["label"] == 1].min() >= 28
    assert data.remarks() == ["4 of 4 training fakes have no original to be paired with."]


def test_short_and_small_tracks_are_scored_and_any_other_has_a_reason():
    long, shot, small = Track(0, ((0, 500),), 200), Track(1, ((500, 530),), 200), Track(2, ((0, 500),), 40)
    flash = Track(3, ((530, 540), (545, 550)), 200)
    clip, data = clip_of(long, shot, small, flash), demo("pair")
    assert [track.id for track in data.tracks_to_score(clip)] == [0, 2, 1]
    assert [data.reason_not_scored(clip, track) for track in clip.summary.tracks] == [None] * 3 + [
        "it is in view for only 10 frames in a row, and this model needs 16"
    ]
    assert len(demo("frame").tracks_to_score(clip)) == 4
    # Only two of the video's 32 evenly spaced frames lie in the shot.
    assert len(set(demo("spread", frames=32).sampling.sequence(clip.summary, shot))) == 30


@pytest.mark.parametrize("name", KINDS)
def test_packed_scoring_batches_hold_the_same_samples_as_one_track_at_a_time(name):
    def samples(batches):
        for batch in batches:
            images = batch["images"]
            if "target" in batch:
                images = torch.cat([images[batch["target"]], images[batch["reference"]]], dim=1)
            yield from zip(batch["video"].tolist(), batch["frame"].tolist(), images.flatten(1).tolist(), strict=True)

    data = demo(name, scoring_batch_size=9)
    clips = data.collection.clips["train"]
    packed, alone = (list(data.scoring_loader(clips, [data.evaluation], size)) for size in (None, 1))
    assert [len(batch["label"]) for batch in packed] == ([8] if name == "spread" else [8] * 4)
    assert len(alone) == 8
    assert list(samples(packed)) == list(samples(alone))


@pytest.mark.parametrize("name", KINDS)
def test_scored_frames_lists_exactly_the_frames_that_scoring_reads(name, monkeypatch):
    data, read, images = demo(name, frame_rate=15), set(), FrameReader.images
    clip = with_runs(data.collection.clips["test"][0], (1, 40), (43, 64))
    monkeypatch.setattr(FrameReader, "images", lambda *given: read.update(given[3].tolist()) or images(*given))
    list(data.scoring_loader([clip], [data.evaluation]))
    planned = pickle.loads(pickle.dumps(data.scored_frames([data.evaluation])))(clip.summary)
    assert {track: frames.tolist() for track, frames in planned.items()} == {0: sorted(read)}


@pytest.mark.parametrize(("rate", "expected"), [(10, (2, 5)), (24, (5, 15)), (60, (10, 30)), (0, (5, 15))])
def test_pairs_are_as_far_apart_in_time_as_in_training(rate, expected):
    data, clip = demo("pair", frame_rate=30), clip_of(Track(0, ((0, 600),), 100), frame_rate=rate)
    steps = np.abs(np.diff(data.sampling.pairs(data.tracks_to_score(clip)[0], Evaluation(targets=64))))
    assert (steps.min(), steps.max()) == expected
    assert data.frame_rate_problem(clip) is None


def test_flow_and_sequences_skip_frames_at_twice_the_rate_and_say_so_at_a_third():
    flow, sequences = demo("flow", frame_rate=15), demo("consecutive", frame_rate=15)
    clip = flow.collection.clips["test"][0]
    list(demo("flow").scoring_loader([clip], [flow.evaluation]))  # Flow at the clip's own rate is in the cache.
    faces = FrameReader((128, 128), (32, 32)).images(clip, clip.summary.tracks[0], np.arange(64))
    (batch,) = flow.scoring_loader([clip], [flow.evaluation])
    n = batch["frame"][0]
    assert np.array_equal(batch["images"][0].movedim(0, -1), middlebury(dis(faces[None, n], faces[None, n + 2])[0]))
    (batch,) = sequences.scoring_loader([clip], [flow.evaluation])
    n = batch["frame"][0]
    assert np.array_equal(batch["images"][0].movedim(1, -1), faces[[n - 2, n, n + 2]])
    assert flow.frame_rate_problem(clip) is None
    for name in ("flow", "consecutive"):
        assert "30 frames a second, too few" in demo(name, frame_rate=90).frame_rate_problem(clip)
    assert demo("frame", frame_rate=90).frame_rate_problem(clip) is None


def test_run_records_its_frame_rate_and_scores_with_it(trained):
    from experiments.evaluation.scoring import Scorer
    from experiments.storage.run_folder import RunFolder

    run = RunFolder(trained)
    assert json.loads(run.training_file.read_text())["frame_rate"] == 30
    assert Scorer(run, run.read_config()).datamodule.frame_rate == 30


def test_loader_workers_keep_to_the_jobs_cores_and_one_video_needs_none(monkeypatch):
    data = demo("frame", scoring_batch_size=1)
    clips = data.collection.clips["train"]
    strategy = SimpleNamespace(root_device=torch.device("cuda"))
    data.trainer = SimpleNamespace(strategy=strategy, num_devices=2, state=SimpleNamespace(fn="test"))
    monkeypatch.setattr("datamodules.samples.loader.usable_cores", lambda: 6)
    assert data.loader_workers() == data.scoring_loader(clips, [data.evaluation]).num_workers == 2
    shots = tuple(Track(n, ((8 * n, 8 * n + 8),), 100) for n in range(8))
    loader = data.scoring_loader(
        [replace(clips[0], summary=replace(clips[0].summary, tracks=shots))], [data.evaluation]
    )
    assert (len(loader), loader.num_workers) == (8, 0)


@pytest.mark.parametrize("originals", [None, {}])
def test_epoch_draws_a_still_once_and_a_video_many_times(originals):
    fake, draws = [False] * 21 + [True] * 21, ([1] * 20 + [12]) * 2
    sampler = BalancedBatchSampler(fake, draws, 8, 0, 0, 1, originals)
    counts = Counter(draw.clip for batch in sampler for draw in batch)
    assert counts.total() == sum(draws)
    if originals is None:
        assert [counts[number] for number in range(42)] == draws
    else:  # A clip with no partner is drawn both for itself and beside another.
        assert counts[20] == counts[41] == 12


def test_stills_make_an_epoch_of_one_sample_each():
    data = demo("frame")
    clips = data.collection.clips["train"]
    clips[:] = [with_runs(clip, (0, 1), frames=1) for clip in clips]
    assert sum(len(batch["label"]) for batch in data.train_dataloader()) == len(clips)


@pytest.mark.parametrize(
    ("path", "refused", "message"),
    [
        ("real/a.png", ["pair", "flow", "spread", "consecutive"], "only single images"),
        ("real/a", ["pair", "flow", "consecutive"], "needs adjacent frames"),
    ],
)
def test_corpus_without_the_frames_that_a_recipe_needs_is_refused(path, refused, message):
    index = Index("crops", Path(), [Video(path, "real", ("a",))], "", has_adjacent_frames=False)
    for name in KINDS:
        if name in refused:
            with pytest.raises(DataError, match=message):
                demo(name).check_index(index)
        else:
            demo(name).check_index(index)


def test_spread_sequence_uses_scattered_frames_and_frames_numbered_from_anywhere():
    sampling = demo("spread").sampling
    scattered = tuple((n, n + 1) for n in (0, 100, 200, 299))
    for runs, frames, expected in (
        (scattered, 300, [0, 100, 200, 299]),
        (((1000, 1008),), 8, [1001, 1003, 1005, 1007]),
    ):
        track = Track(0, runs, 100, runs)
        assert sampling.good_frames(clip_of(track, frames=frames).summary, track).tolist() == expected


@pytest.mark.parametrize(
    ("words", "message"),
    [("faces.frames=32", "Set faces.frames=0"), ("data=folder data.root=data", "has only frames with gaps")],
)
def test_command_says_that_adjacent_frames_are_missing_before_it_prepares_any(words, message, frametell):
    frames = [f"{split}/{label}/{split}{label}/{n}.png" for split in SPLITS for label in LABELS for n in (0, 10)]
    for number, path in enumerate(frames):
        Path("data", path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(f"data/{path}", np.random.default_rng(number).integers(0, 256, (32, 32, 3), np.uint8))
    assert message in frametell.error("train", "experiment=flow", "scale=smoke", *words.split())
    assert "Preparing" not in frametell.err
