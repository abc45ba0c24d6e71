"""Source-paired batches, self-blends, more references, and degradation in training."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datamodules.corpora.demo import Demo
from datamodules.corpora.ffpp import FaceForensics
from datamodules.faces.prepare import Clip
from datamodules.faces.settings import FaceSettings
from datamodules.faces.summary import Summary, Track
from datamodules.samples.blend import STYLES, ElasticBlend, SelfBlend
from datamodules.samples.evaluation import Evaluation
from datamodules.samples.frames import FrameDataModule
from datamodules.samples.paired import PairedFrameDataModule
from datamodules.samples.sampler import BalancedBatchSampler, originals_of
from datamodules.samples.sequences import SequenceDataModule
from tests.helpers import ffpp_paths, folder_corpus, read_csv, touch

LANDMARKS = np.array([[0.36, 0.42], [0.64, 0.42], [0.5, 0.55], [0.39, 0.69], [0.61, 0.69]])
NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def first_batch(kind, **settings):
    module = kind(Demo(people=8, frames=64), size=64, faces=FaceSettings(size=128), batch_size=16, **settings)
    batch = next(iter(module.train_dataloader()))
    draws = 16 // module.sampling.samples_per_draw
    return batch["images"].float().unflatten(0, (draws, -1)), batch["label"].view(draws, -1)[:, 0].tolist()


def background_gaps(images):
    """The demo's fakes differ from their originals in the inner face, and by a pixel in where they are cropped."""
    return (images[::2] - images[1::2])[..., :6, :].abs().flatten(1).mean(1)


@pytest.mark.parametrize("kind", [PairedFrameDataModule, FrameDataModule, SequenceDataModule])
def test_source_paired_fake_follows_its_original_at_the_same_moment_equally_augmented(kind):
    images, labels = first_batch(kind, source_paired=True, augment=True)
    assert labels == [0, 1] * (len(labels) // 2)
    assert background_gaps(images).mean() < background_gaps(first_batch(kind, augment=True)[0]).mean() / 5
    assert not (images[0] == images[1]).all()


def test_original_is_the_footage_and_not_the_lender_of_the_face():
    index = FaceForensics(touch(Path("ff"), *ffpp_paths([["001", "002"]], ["Deepfakes"])), split="all").index()
    clips = [Clip(index, video, Path(), "", Summary("ok")) for video in index.videos]
    names = [Path(video.path).stem for video in index.videos]
    assert {names[fake]: names[real] for fake, real in originals_of(clips).items()} == {
        "001_002": "001",
        "002_001": "002",
    }


def test_paired_draws_lose_no_clip_and_blends_take_their_share():
    fake, originals = [False, False, True, True, True], {2: 0, 3: 0}  # 1 has no fake, and 4 no original.
    batches = list(BalancedBatchSampler(fake, [400] * 5, 4, 0, 0, 1, originals, blend_share=0.25))
    pairs = Counter((a.clip, b.clip + 5 * b.blended) for batch in batches for a, b in (batch[:2], batch[2:]))
    assert {number for pair in pairs for number in pair} == set(range(7))
    assert all(forged == real + 5 for real, forged in pairs if forged >= 5)
    assert (pairs[0, 5] + pairs[1, 6]) / pairs.total() == pytest.approx(0.25, abs=0.04)


@given(st.integers(0, 10**6), st.booleans())
def test_self_blend_changes_the_face_and_nothing_outside_its_mask(seed, varies):
    blend = SelfBlend((seed,), varies)
    mask, changed = blend.mask(64, LANDMARKS, 3), (blend.image(NOISE, LANDMARKS, 3) != NOISE).any(axis=2)
    assert not changed[mask == 0].any()
    assert changed[40:46, 28:36].mean() > 0.9  # the mouth
    assert not mask[:3].any()
    assert not mask[:, :3].any()
    assert np.array_equal(blend.image(NOISE, LANDMARKS, 3), blend.image(NOISE, LANDMARKS, 4)) != varies


@given(st.integers(0, 10**6), st.sampled_from(["sbi", "swap"]))
def test_other_styles_differ_from_their_background_only_under_the_mask(seed, style):
    blend = STYLES[style]((seed,), False)
    mask, changed = blend.mask(64, LANDMARKS, 3), (blend.image(NOISE, LANDMARKS, 3) != blend.background(NOISE, 3))
    assert not changed[mask == 0].any()
    assert changed[42:46, 29:35].any(axis=2).mean() > 0.5  # the mouth


def test_sbi_alters_the_background_half_of_the_time_and_the_real_sample_with_it():
    altered = [(ElasticBlend((seed,), False).background(NOISE, 0) != NOISE).any() for seed in range(100)]
    assert 35 < sum(altered) < 65
    plain, sbi = (
        first_batch(FrameDataModule, source_paired=True, self_blend=1.0, blend_styles=[style])[0]
        for style in ("plain", "sbi")
    )
    assert (sbi[::2] != plain[::2]).any()
    assert not (sbi[::2] - sbi[1::2])[..., :2, :2].any()


def test_mask_follows_the_face():
    here, there = (SelfBlend((1,), False).mask(64, LANDMARKS + shift, 0) for shift in ([0, 0], [4 / 64, 0]))
    assert np.roll(here, 4, axis=1) == pytest.approx(there, abs=0.01)


def test_self_blends_reach_the_batch_as_fakes_beside_their_own_frames():
    images, labels = first_batch(FrameDataModule, source_paired=True, self_blend=1.0)
    assert labels == [0, 1] * 8
    assert not (images[::2] - images[1::2])[..., :2, :2].any()
    assert (images[::2] != images[1::2]).flatten(1).any(1).all()


def test_corpus_without_a_fake_trains_and_validates_on_self_blends(frametell):
    for file in folder_corpus(Path("data"), range(4)).glob("fake/*"):
        file.unlink()
    words = ("train", "scale=smoke", "data=folder", "data.root=data", "faces.size=64")
    assert "experiment=self_blended" in frametell.error(*words)
    result = frametell.json(*words, "experiment=self_blended", "test.demo=demo", "test.demo.cast=1", "output=run")
    assert {row["label"] for row in read_csv(Path("run/videos.csv"))} == {"real"}
    assert result["video_auc"] is None
    assert None not in (result["val_video_auc"], result["test_sets"]["demo"]["video_auc"])
    assert "self-blends choose the checkpoint" in " ".join(result["notes"])


def test_degrade_changes_about_half_of_the_training_samples_and_both_of_a_pair_alike():
    plain, degraded = (first_batch(FrameDataModule, source_paired=True, degrade=flag)[0] for flag in (False, True))
    changed = (plain != degraded).flatten(1).any(1).tolist()
    assert changed[::2] == changed[1::2]
    assert 0 < sum(changed) < 16


@pytest.mark.parametrize(("both_ways", "more_frames"), [(False, 4), (True, 16)])
def test_more_references_cost_few_more_frames_and_stay_within_the_interval(both_ways, more_frames):
    module = PairedFrameDataModule(Demo(people=8, frames=64), size=32, faces=FaceSettings(size=128), references=3)
    batch = next(iter(module.train_dataloader()))
    assert len(batch["images"]) == len(batch["label"]) == 32
    assert sorted([batch["target"][5].item(), *batch["reference"][5].tolist()]) == [4, 5, 6, 7]
    track = Track(0, ((0, 140), (150, 300)), 50)
    frames = module.sampling.pairs(track, Evaluation(both_ways=both_ways))
    single = PairedFrameDataModule(Demo()).sampling.pairs(track, Evaluation(both_ways=both_ways))
    assert np.array_equal(frames[:, :2], single)
    assert len(np.unique(frames)) <= len(np.unique(single)) + more_frames
    assert all(len(set(row)) == 4 and len(set(row < 145)) == 1 and abs(row - row[0]).max() <= 15 for row in frames)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("experiment=flow samples.self_blend=0.5", "computed once"),
        ("experiment=model_b samples.self_blend=0.5", "landmarks"),
        ("samples.references=2", "multiple of 3"),
        ("evaluation.degradation=jpeg", "level from 1 to 5"),
        ("model.tuning=layernorm", "no layer norm"),
    ],
)
def test_switch_that_cannot_apply_is_refused(words, message, frametell):
    assert message in frametell.error("train", "scale=smoke", *words.split())
