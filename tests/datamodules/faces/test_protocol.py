"""The settings behind protocol=deepfakebench: spread frames, the largest face, and alignment."""

from pathlib import Path

import cv2
import numpy as np
import pytest

from datamodules.faces.crops import crops_of
from datamodules.faces.settings import FaceSettings
from datamodules.faces.windows import crop_window
from datamodules.video.picture import Picture
from datamodules.video.reader import VideoReader
from tests.helpers import centres, scene, write_video

ARCFACE = np.array([[38.2946, 51.6963], [73.5318, 51.5014], [56.0252, 71.7366], [41.5493, 92.3655], [70.7299, 92.2041]])
TEMPLATE = (ARCFACE / 112 + 0.15) / 1.3  # as fractions of a crop with margin 1.3
PROTOCOL = {"frames": 6, "select": "largest", "align": True}


def tilted(image, degrees):
    return cv2.warpAffine(
        image, cv2.getRotationMatrix2D((160, 120), degrees, 1), (320, 240), borderMode=cv2.BORDER_REFLECT
    )


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "libx264"), ("a.mkv", "libx264"), ("a.avi", "libx264"), ("a.mp4", "mpeg4")]
)
def test_spread_frames_are_those_of_a_full_decode_from_the_first_to_the_last(name, codec):
    video = write_video(Path(name), [scene((0, 30 + n, 60, 64), size=(160, 120)) for n in range(61)], codec)
    with VideoReader(video) as every, VideoReader(video) as some:
        pictures, chosen = list(every), dict(some.numbered(5))
    assert (list(chosen), some.frames, some.damage) == ([0, 15, 30, 45, 60], 61, "")
    for number, picture in chosen.items():
        assert np.array_equal(picture.whole(), pictures[number].whole())
        assert picture.time == pytest.approx(pictures[number].time)


def test_largest_face_of_each_spread_frame_forms_one_track(film):
    left, right = scene((0, 80, 120), (1, 240, 120, 80)), scene((0, 80, 120, 80), (1, 240, 120))
    stored = film([left] * 15 + [scene()] * 10 + [right] * 26, **PROTOCOL)
    frames, found = centres(stored)
    assert frames == [0, 10, 30, 40, 50]
    assert found[:, 0] == pytest.approx([80, 80, 240, 240, 240], abs=6)
    summary = stored.summary
    assert (len(summary.tracks), summary.frames, summary.frames_searched, summary.frame_rate) == (1, 51, 6, 30)


def test_larger_face_takes_over_from_one_that_is_still_there(film):
    small = (0, 70, 120, 80)
    assert centres(film([scene(small)] * 3 + [scene(small, (1, 230, 120))] * 3, **PROTOCOL))[1][:, 0] == pytest.approx(
        [70] * 3 + [230] * 3, abs=6
    )


def test_largest_of_two_equal_faces_stays_one_person_in_adjacent_frames(film):
    images = [scene((0, 80, 120, 126 + n % 2 * 4), (0, 240, 120, 130 - n % 2 * 4)) for n in range(20)]
    assert [track.runs for track in film(images, select="largest").summary.tracks] == [((0, 20),)]


@pytest.mark.parametrize("kind", ["noise", "h264", "dropped_frames"])
def test_degraded_video_keeps_as_many_spread_frames(kind, film):
    summary = film([scene((0, 160, 120))] * 20, degradation=(kind, 2), **PROTOCOL).summary
    assert summary.frames_with_face == 6
    assert summary.tracks[0].runs[-1][1] == summary.frames


def test_aligned_crop_is_the_least_squares_warp_onto_the_template():
    random = np.random.default_rng(0)
    image = cv2.GaussianBlur(random.integers(0, 256, (240, 320, 3), np.uint8), (0, 0), 1)
    points = TEMPLATE @ [[200, 70], [-70, 200]] + (60, -30) + random.normal(0, 3, (5, 2))  # in pixel centres
    x, y = points.T
    equations = np.concatenate([np.column_stack([x, -y, x**0, 0 * x]), np.column_stack([y, x, 0 * x, x**0])])
    a, b, across, down = np.linalg.lstsq(equations, (256 * TEMPLATE).T.ravel())[0]
    expected = cv2.warpAffine(image, np.array([[a, -b, across], [b, a, down]]), (256, 256))
    crop = Picture.of(image, 0).turned_crop(*crop_window((0, 0, 1, 1), points + 0.5, FaceSettings(align=True)), 256)
    assert (expected == 0).mean() > 0.02
    assert np.abs(crop.astype(int) - expected).max() <= 1


def test_tilted_face_comes_out_level_with_its_landmarks_on_the_template(prepared):
    face = scene((0, 160, 120))
    level = write_video(Path("level.mp4"), [face] * 5)
    sideways = write_video(
        Path("tilted.mp4"), [np.rot90(tilted(face, 20), -1)] * 5, setup=lambda stream: stream.set_display_rotation(90)
    )
    frame = np.array([2])

    def difference(clips):
        one, other = (crops_of(clip).images(0, frame)[0].astype(float) for clip in clips)
        return np.abs(one - other).mean()

    aligned = prepared(level, sideways, align=True)
    assert difference(aligned) < difference(prepared(level, sideways)) / 2
    assert crops_of(aligned[1]).landmarks(0, frame)[0] == pytest.approx(TEMPLATE, abs=0.04)


def test_alignment_is_steady_over_time(film):
    random = np.random.default_rng(0)
    noisy = [
        (scene((0, 160, 120)) + random.normal(0, 14, (240, 320, 3))).clip(0, 255).astype(np.uint8) for _ in range(30)
    ]
    landmarks = np.reshape(film(noisy, follow_every=1).table["landmarks"].to_pylist(), (-1, 5, 2))
    table = film(noisy, align=True).table
    alone = [crop_window((0, 0, 1, 1), points, FaceSettings(align=True)) for points in landmarks]
    for stored, unsmoothed in zip((table["window"], table["angle"]), zip(*alone, strict=True), strict=True):
        assert np.abs(np.diff(stored.to_pylist(), axis=0)).mean() < np.abs(np.diff(unsmoothed, axis=0)).mean() / 4
