from pathlib import Path

import cv2
import numpy as np
import pytest

from datamodules.video.degrade import degraded
from datamodules.video.levels import LEVELS
from tests.helpers import read_csv, scene, write_video

FRAMES = [(n / 30, scene((0, 60 + n, 60), size=(161, 121))) for n in range(60)]


def images(kind, level):
    return np.array([image for _, image in degraded(FRAMES, (kind, level))], float)


@pytest.mark.parametrize("kind", sorted(LEVELS.keys() - {"dropped_frames"}))
def test_each_level_is_worse_than_the_last_and_keeps_every_frame_and_its_time(kind):
    errors = []
    for level in range(1, 6):
        times, made = zip(*degraded(FRAMES, (kind, level)), strict=True)
        assert list(times) == [time for time, _ in FRAMES]
        pairs = zip(made, FRAMES, strict=True)
        errors.append(np.mean([cv2.absdiff(cv2.resize(one, (161, 121)), clean).mean() for one, (_, clean) in pairs]))
    assert np.all(np.diff([0, *errors]) > 0)
    assert errors[0] < 6


def test_levels_are_the_stated_amounts():
    clean = np.array([image for _, image in FRAMES], float)
    assert (images("noise", 2) - clean).std() == pytest.approx(8, rel=0.03)
    assert images("contrast", 4).std() / clean.std() == pytest.approx(0.4, rel=0.02)
    assert np.ptp(images("saturation", 5), axis=-1).max() == 0
    assert (images("blocks", 4) == 128).all(axis=-1).mean() == pytest.approx(0.08, rel=0.1)
    assert images("downscale", 2).shape[1:3] == (60, 80)
    assert len(list(degraded(FRAMES * 50, ("dropped_frames", 4)))) == pytest.approx(1500, rel=0.05)


def test_degradation_comes_before_detection_so_it_can_cost_the_face(extract):
    video = write_video(Path("a.mp4"), [scene((0, 160, 120, 64))] * 12)
    assert (
        extract(video).summary.frames_with_face
        == extract(video, degradation=("h264", 1)).summary.frames_with_face
        == 12
    )
    assert extract(video, degradation=("downscale", 5)).summary.status == "no_face"
    assert extract(video, degradation=("dropped_frames", 5)).summary.frames < 8


@pytest.mark.parametrize("recipe", ["dianet", "flow"])
def test_degraded_test_videos_are_scored_apart_from_clean_ones_with_the_clean_calibration(recipe, frametell):
    clean = frametell.json("train", f"experiment={recipe}", "scale=smoke", "output=run")
    noisy = frametell.json("evaluate", "run", "evaluation.degradation=noise", "evaluation.level=2", "output=noisy")
    logits = [{row["logit"] for row in read_csv(Path(name, "predictions.csv"))} for name in ("run", "noisy")]
    assert len(logits[0] | logits[1]) == 8
    assert noisy["calibration"] == clean["calibration"]
