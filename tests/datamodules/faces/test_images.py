"""Stills, folders of frames, and corpora that hold face crops already."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from datamodules.cache import Cache
from datamodules.faces.collection import framing_notes
from datamodules.faces.crops import crops_of
from datamodules.faces.prepare import framed_like
from datamodules.faces.settings import FaceSettings
from tests.helpers import centres, scene, write_video

FIRST = np.array([0])


def save(path, image, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path, **options)
    return path


def crop_of(clip, reduction=1):
    return crops_of(clip).images(0, FIRST, reduction)[0]


def test_many_stills_share_a_few_files_and_each_gets_its_own_bytes_back(prepared, monkeypatch):
    monkeypatch.setattr("datamodules.faces.framing.SAMPLED", 4)
    random = np.random.default_rng(0)
    paths = [save(f"{n}.png", random.integers(0, 256, (8, 8, 3), np.uint8)) for n in range(200)]
    clips = prepared(*paths, cropped=True)
    assert len(list(Path("cache").rglob("*.arrow"))) <= 200 / 32 + 1
    assert {(clip.summary.status, clip.summary.frames_with_face) for clip in clips} == {("ok", 1)}
    for path, clip in list(zip(paths, clips, strict=True))[::37]:
        assert np.array_equal(crop_of(clip, reduction=4), Image.open(path))
        assert np.array_equal(clip.faces().crop(0), Image.open(path))
    assert "No face was found" in framing_notes(clips)[0]
    save(paths[5], np.zeros((8, 8, 3), np.uint8))
    assert crop_of(prepared(*paths, cropped=True)[5]).max() == 0


@pytest.mark.parametrize("cropped", [False, True])
def test_bad_images_get_a_status_and_spoil_no_other(cropped, prepared):
    face = scene((0, 50, 50), size=(100, 100))
    whole = Path(save("whole.jpg", face)).read_bytes()
    Path("empty.jpg").touch()
    Path("text.png").write_text("<html>404</html>")
    Path("cut.jpg").write_bytes(whole[: len(whole) * 2 // 3])
    paths = (
        "empty.jpg",
        "whole.jpg",
        "text.png",
        "cut.jpg",
        "gone.jpg",
        save("crash.png", face),
        save("last.png", face),
    )
    clips = prepared(*paths, cropped=cropped, crashing=["crash.png"])
    assert [path for path, clip in zip(paths, clips, strict=True) if clip.summary.status == "ok"] == [
        "whole.jpg",
        "last.png",
    ]
    assert {clip.summary.status for clip in clips} == {"ok", "unreadable"}
    assert "empty" in clips[0].summary.reason
    assert np.abs(crop_of(clips[1]).astype(float) - crop_of(clips[-1])).mean() < 8


def test_crop_as_cameras_and_editors_save_it_gives_the_plain_pixels(prepared):
    image = cv2.resize(np.random.default_rng(0).integers(0, 256, (4, 4, 3), np.uint8), (64, 64))
    turned = Image.Exif()
    turned[0x0112] = 6
    paths = [
        save("turned.png", np.rot90(image), exif=turned),
        save("alpha.PNG", np.dstack([image, np.full((64, 64), 255, np.uint8)])),
        save("other.webp", image, lossless=True),
        save("large.png", cv2.resize(image, (256, 256), interpolation=cv2.INTER_NEAREST)),
    ]
    for clip in prepared(*paths, cropped=True, lossless=True):
        assert np.abs(crop_of(clip).astype(int) - image).max() <= 1


def test_frames_keep_their_numbers_and_a_broken_one_is_named(prepared):
    for number in (8, 9, 10, 11, 12, 40):
        save(f"clip/take2_{number}.png", scene((0, 100 + number, 120)))
    Path("clip/8.npy").touch()
    Path("clip/._9.png").touch()
    (clip,) = prepared("clip")
    frames, found = centres(clip.faces())
    assert (frames, clip.summary.status, clip.summary.frames) == ([8, 9, 10, 11, 12, 40], "ok", 6)
    assert found[:, 0] == pytest.approx(np.add(frames, 100), abs=5)
    Path("clip/take2_10.png").write_bytes(b"")
    (changed,) = prepared("clip", cropped=True)
    assert changed.digest != clip.digest
    assert (changed.summary.status, changed.summary.tracks[0].runs) == ("truncated", ((8, 10), (11, 13), (40, 41)))
    assert "take2_10.png" in changed.summary.reason
    assert prepared("clip", cropped=True, frames=2)[0].summary.tracks[0].runs == ((8, 9), (40, 41))


def test_folder_whose_names_have_no_numbers_is_counted_in_order_of_name(prepared):
    for name, grey in (("b", 200), ("a", 100)):
        save(f"clip/{name}.png", np.full((8, 8, 3), grey, np.uint8))
    Path("empty").mkdir()
    clip, empty = prepared("clip", "empty", cropped=True)
    assert [image.mean() for image in crops_of(clip).images(0, np.array([0, 1]))] == [100, 200]
    assert empty.summary.status == "unreadable"


@pytest.fixture
def cut_as(prepared):
    """Cut ten tilted faces with some settings, and save the crops as a corpus of stills."""

    def tilted(seed):
        return cv2.warpAffine(
            scene((seed, 160, 120)), cv2.getRotationMatrix2D((160, 120), 3 * seed - 14, 1), (320, 240)
        )

    photos = [save(f"photos/{seed}.png", tilted(seed)) for seed in range(10)]

    def cut(**settings):
        clips = [clip for clip in prepared(*photos, size=96, lossless=True, **settings) if clip.summary.tracks]
        return [save(f"{clip.store.name}/{number}.png", crop_of(clip)) for number, clip in enumerate(clips)]

    return cut


@pytest.mark.parametrize(
    "settings", [{"margin": 1.0, "shift": (0.0, 0.08)}, {"margin": 1.8}, {"margin": 1.3, "align": True}]
)
def test_run_that_trains_on_crops_cuts_other_faces_as_those_were_cut(settings, cut_as, index_of, in_process, prepared):
    crops, true = cut_as(**settings), FaceSettings(**settings)
    found = framed_like(index_of(crops, cropped=True), FaceSettings(), Cache("cache"), in_process)
    assert (found.align, found.margin) == (true.align, pytest.approx(true.margin, rel=0.08))
    assert found.shift == pytest.approx(true.shift, abs=0.04)
    clips = prepared(*crops, cropped=True, margin=found.margin, shift=found.shift, align=found.align)
    assert framing_notes(clips) == []
    assert np.array_equal(crop_of(clips[0]), Image.open(crops[0]))


@pytest.mark.parametrize(("margin", "word"), [(0.95, "padded"), (2.0, "cut")])
def test_crops_are_brought_to_the_framing_of_a_run_on_videos_and_that_is_said(margin, word, cut_as, prepared):
    wanted, crops = cut_as(), cut_as(margin=margin)
    clips = prepared(*crops, cropped=True, size=96)

    def error(images):
        pairs = zip(images, wanted, strict=True)
        return np.mean(
            [np.abs(np.asarray(one, float) - Image.open(path))[20:-20, 20:-20].mean() for one, path in pairs]
        )

    assert error(map(crop_of, clips)) < error(map(Image.open, crops)) / 2
    assert word in framing_notes(clips)[0]
    assert "not aligned" in framing_notes(prepared(*crops, cropped=True, align=True))[0]


def test_video_of_crops_loses_no_frame(prepared):
    (clip,) = prepared(write_video(Path("a.mp4"), [scene(size=(64, 64))] * 7), cropped=True)
    assert (clip.summary.status, clip.summary.tracks[0].runs) == ("ok", ((0, 7),))
