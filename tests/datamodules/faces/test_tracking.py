import weakref

import cv2
import numpy as np
import pytest
import torch

from datamodules.faces.detection import iou
from datamodules.faces.mtcnn import MTCNN
from datamodules.faces.settings import FaceSettings
from datamodules.faces.tracking import Tracker
from datamodules.video.reader import VideoReader
from tests.helpers import centres, scene, write_video


@pytest.mark.parametrize("every", [1, 30])
def test_moving_face_is_one_track_on_every_frame(every, film):
    path = np.array([(80 + 3 * frame, 120 + 30 * np.sin(frame / 8)) for frame in range(50)])
    stored = film([scene((0, *place)) for place in path], every=every)
    frames, found = centres(stored)
    assert frames == list(range(50))
    assert np.abs(found - path).max() < 6


def test_landmarks_lie_where_the_features_were_drawn(film):
    landmarks = np.reshape(film([scene((0, 160, 120))] * 5).table["landmarks"][2].as_py(), (5, 2))
    drawn = [(-0.09, -0.065), (0.09, -0.065), (0, 0.05), (-0.075, 0.155), (0.075, 0.155)]
    assert np.abs(landmarks - (np.array(drawn) * 128 + (160, 120))).max() < 4


def test_crop_window_is_steadier_than_the_box_that_is_found_in_each_frame(film):
    random = np.random.default_rng(0)
    noisy = [
        (scene((0, 160, 120)) + random.normal(0, 14, (240, 320, 3))).clip(0, 255).astype(np.uint8) for _ in range(40)
    ]
    columns = film(noisy, follow_every=1).table["box"].to_pylist(), film(noisy).table["window"].to_pylist()
    box, window = (np.reshape(column, (-1, 2, 2)).mean(axis=1) for column in columns)
    assert np.abs(np.diff(window, axis=0)).mean() < np.abs(np.diff(box, axis=0)).mean() / 4


@pytest.mark.parametrize(
    ("image", "place"),
    [
        pytest.param(scene((0, 700, 300, 64), size=(1280, 720)), (700, 300), id="small"),
        pytest.param(scene((0, 160, 120)) // 8, (160, 120), id="dark"),
        pytest.param(scene((0, 24, 34)), (24, 34), id="at the edge"),
    ],
)
def test_hard_face_is_found(image, place, film):
    frames, found = centres(film([image] * 12))
    assert frames == list(range(12))
    assert np.abs(found - place).max() < 6


@pytest.mark.parametrize("surround", [0, 20])
def test_well_lit_face_is_found_between_black_bars_and_on_a_dark_stage(surround, film):
    image = np.pad(scene((0, 160, 120)), ((300, 300), (160, 160), (0, 0)), constant_values=surround)
    frames, found = centres(film([image] * 6))
    assert frames == list(range(6))
    assert np.abs(found - (320, 420)).max() < 6


def test_cut_between_wide_black_bars_starts_a_new_track(film):
    shots = scene((0, 160, 120)), scene((3, 160, 120), background=(90, 110, 90))
    first, second = (np.pad(shot, ((240, 240), (0, 0), (0, 0))) for shot in shots)
    assert [track.runs for track in film([first] * 8 + [second] * 8).summary.tracks] == [((0, 8),), ((8, 16),)]


def test_cut_between_shots_of_equal_brightness_starts_a_new_track(film):
    shots = scene((0, 160, 120), background=(150, 110, 110)), scene((0, 160, 120), background=(95, 135, 125))
    assert abs(np.diff([cv2.cvtColor(shot, cv2.COLOR_RGB2GRAY).mean() for shot in shots])) < 1
    assert [track.runs for track in film([shots[0]] * 8 + [shots[1]] * 8).summary.tracks] == [((0, 8),), ((8, 16),)]


def test_every_short_shot_and_a_small_inset_face_are_stored(film):
    shots = [scene((n, 160, 120), background=(200 * (n % 2), 120, 120)) for n in range(4)]
    inset = scene((0, 120, 140), (1, 280, 40, 48), background=(40, 40, 160))
    tracks = film([shot for shot in (*shots, inset) for _ in range(5)]).summary.tracks
    assert [track.runs for track in tracks] == [((start, start + 5),) for start in (0, 5, 10, 15, 20, 20)]


def test_dark_crop_is_stored_as_dark_as_it_was(film):
    image = scene((0, 160, 120))
    assert film([image // 8] * 5).crop(0).mean() == pytest.approx(film([image] * 5).crop(0).mean() / 8, abs=2)


def test_face_that_enters_late_is_found_from_its_first_frame(film):
    assert centres(film([scene()] * 13 + [scene((0, 160, 120))] * 20))[0] == list(range(13, 33))


def test_second_person_who_enters_late_gets_a_track(film):
    stored = film([scene((0, 80, 120))] * 25 + [scene((0, 80, 120), (1, 240, 120))] * 25)
    assert [track.runs for track in stored.summary.tracks] == [((0, 50),), ((25, 50),)]
    assert stored.summary.shows_several_people()


@pytest.mark.parametrize("every", [1, 30])
def test_people_who_cross_keep_their_tracks(every, film):
    paths = np.array([[(70 + 4 * frame, 110), (330 - 4 * frame, 125)] for frame in range(65)])
    stored = film([scene((0, *a), (3, *b), size=(400, 240)) for a, b in paths], every=every)
    assert len(stored.summary.tracks) == 2
    for track in (0, 1):
        frames, found = centres(stored, track)
        person = int(found[0, 0] > 200)
        assert (frames[0], frames[-1]) == (0, 64)
        assert np.abs(found - paths[frames, person]).max() < 14


def test_scene_cut_starts_a_new_track_even_in_the_same_place(film):
    stored = film([scene((0, 160, 120))] * 20 + [scene((3, 160, 120), background=(20, 30, 90))] * 20)
    assert [track.runs for track in stored.summary.tracks] == [((0, 20),), ((20, 40),)]
    assert not stored.summary.shows_several_people()


def test_person_who_is_hidden_for_a_while_keeps_their_track_with_a_gap(film):
    there = [scene((0, 160, 120))] * 15
    assert [track.runs for track in film(there + [scene()] * 10 + there).summary.tracks] == [((0, 15), (25, 40))]


def test_steady_face_is_followed_with_the_network_on_a_quarter_of_the_frames(film, monkeypatch):
    seen, follow = [], MTCNN.follow
    monkeypatch.setattr(MTCNN, "follow", lambda self, places: seen.extend(places) or follow(self, places))
    path = np.array([(120 + frame, 120) for frame in range(48)])
    frames, found = centres(film([scene((0, *place)) for place in path]))
    assert frames == list(range(48))
    assert np.abs(found - path).max() < 6
    assert len(seen) < 20


@pytest.mark.parametrize("hidden", [9, 10, 11, 12])
def test_face_is_not_interpolated_into_a_single_frame_that_hides_it(hidden, film):
    images = [scene() if frame == hidden else scene((0, 160, 120)) for frame in range(24)]
    assert [track.runs for track in film(images).summary.tracks] == [((0, hidden), (hidden + 1, 24))]


def test_shaking_face_is_found_where_it_is_in_each_frame(film):
    path = np.array([(160 + 10 * (frame % 2), 120) for frame in range(24)])
    found = centres(film([scene((0, *place)) for place in path]))[1]
    assert np.abs(np.diff(found[:, 0]) - np.diff(path[:, 0])).max() < 5


def test_windows_are_spread_over_the_video(film):
    summary = film([scene((0, 160, 120))] * 100, windows=2, window_frames=10).summary
    assert [track.runs for track in summary.tracks] == [((20, 30), (70, 80))]
    assert summary.frames == 100


def test_faceless_and_one_frame_videos_get_their_status(film):
    assert film([scene()] * 10).summary.status == "no_face"
    assert film([scene((0, 160, 120))]).summary.status == "too_short"


def test_tracker_holds_few_pictures_however_long_the_video(tmp_path):
    alive, most = weakref.WeakSet(), 0
    networks = MTCNN()
    with VideoReader(write_video(tmp_path / "a.mp4", [scene((0, 160, 120))] * 200)) as reader:
        pictures = (alive.add(picture) or picture for picture in reader)
        for _ in Tracker(FaceSettings(), networks, networks).run(enumerate(pictures)):
            most = max(most, len(alive))
    assert 0 < most < 25


def test_tracker_agrees_with_detection_on_every_frame_of_real_footage(samples, extract):
    for name in ("again.mkv", "walk.mkv"):
        tracked, detected = (extract(samples / "open-clips" / name, every=every).table for every in (30, 1))
        boxes = dict(zip(tracked["frame"].to_pylist(), tracked["box"].to_pylist(), strict=True))
        pairs = zip(detected["frame"].to_pylist(), detected["box"].to_pylist(), strict=True)
        assert len(detected) > 70
        assert np.mean([frame in boxes and iou(boxes[frame], box) > 0.6 for frame, box in pairs]) >= 0.98


def test_bottles_are_no_faces(samples, extract):
    assert extract(samples / "open-clips" / "bottle-detection.mp4").summary.status == "no_face"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_gpu_finds_the_same_face(tmp_path):
    with VideoReader(write_video(tmp_path / "a.mp4", [scene((0, 160, 120))])) as reader:
        (picture,) = reader
    (on_cpu,), (on_gpu,) = (MTCNN(device).detect(picture, 24) for device in ("cpu", "cuda"))
    assert on_gpu.box == pytest.approx(on_cpu.box, abs=1)
