"""Each form that video comes in gives the face where it was drawn, and the crop of the plain form."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from PIL import Image

from datamodules.video import reader
from datamodules.video.reader import UnreadableVideo, VideoReader
from tests.helpers import centres, scene, write_video

PLACE = (200, 100)
IMAGE = scene((1, *PLACE), background=(200, 60, 40))
FRAMES = 8


def tagged(**tags):
    return lambda stream: [setattr(stream.codec_context, name, value) for name, value in tags.items()]


def rotated(degrees, hflip=False):
    stored = np.rot90(IMAGE[:, ::-1] if hflip else IMAGE, -degrees // 90)
    return {"images": [stored] * FRAMES, "setup": lambda stream: stream.set_display_rotation(degrees, hflip=hflip)}


FORMS = {
    "a.mov": {},
    "a.mkv": {},
    "a.ts": {},
    "a.MTS": {"format": "mpegts"},
    "a.ogv": {"codec": "libvpx", "format": "ogg", "setup": tagged(bit_rate=8_000_000)},
    "a.mxf": {"codec": "mpeg2video", "setup": tagged(bit_rate=8_000_000)},
    "a.y4m": {"codec": "wrapped_avframe"},
    "UPPER.MP4": {"format": "mp4"},
    "with space, ещё 顔.mp4": {},
    "http:colon.mp4": {},
    "hevc.mp4": {"codec": "libx265"},
    "vp9.webm": {"codec": "libvpx-vp9"},
    "av1.mp4": {"codec": "libsvtav1"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "h264.avi": {},
    "jpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p", "setup": tagged(bit_rate=20_000_000)},
    "rgb.mkv": {"codec": "ffv1", "pix_fmt": "bgr0"},
    "turned90.mp4": rotated(90),
    "turned180.mp4": rotated(180),
    "turned270.mov": rotated(270),
    "mirrored.mp4": rotated(90, hflip=True),
    "anamorphic.mp4": {
        "images": [cv2.resize(IMAGE, (240, 240), interpolation=cv2.INTER_AREA)] * FRAMES,
        "setup": tagged(sample_aspect_ratio=Fraction(4, 3)),
    },
    "variable_rate.mkv": {"stamps": [0, 1, 5, 6, 20, 21, 22, 40]},
    "10bit.mp4": {"pix_fmt": "yuv420p10le"},
    "10bit_709_full.mp4": {
        "pix_fmt": "yuv420p10le",
        "colour": {"dst_colorspace": "ITU709", "dst_color_range": "JPEG"},
        "setup": tagged(colorspace=1, color_range=2),
    },
    "444.mp4": {"pix_fmt": "yuv444p"},
    "422.mp4": {"pix_fmt": "yuv422p"},
    "full_range.mp4": {"colour": {"dst_color_range": "JPEG"}, "setup": tagged(color_range=2)},
    "bt601.mp4": {"colour": {"dst_colorspace": "ITU601"}, "setup": tagged(colorspace=6)},
    "bt709.mp4": {"colour": {"dst_colorspace": "ITU709"}, "setup": tagged(colorspace=1)},
    "odd_size.webm": {"codec": "libvpx-vp9", "images": [IMAGE[:-1, :-1]] * FRAMES},
}


@pytest.fixture
def plain(tmp_path, extract):
    return extract(write_video(tmp_path / "plain.mp4", [IMAGE] * FRAMES), lossless=True)


def assert_like(stored, plain, frames=FRAMES, convert=lambda crop: crop):
    assert (stored.summary.status, stored.summary.frames_with_face) == ("ok", frames)
    assert np.abs(centres(stored)[1] - PLACE).max() < 5
    for row in (0, frames - 1):
        crop, expected = stored.crop(row).astype(float), convert(plain.crop(0)).astype(float)
        assert np.abs(crop - expected).mean() < 7
        # The corner is saturated background, where a wrong matrix or range is off by 10 or more.
        assert np.abs(crop[-4:, :4] - expected[-4:, :4]).max() < 5


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_the_plain_crop(name, tmp_path, extract, plain):
    video = write_video(tmp_path / name, **{"images": [IMAGE] * FRAMES} | FORMS[name])
    assert_like(extract(video, lossless=True), plain)


@pytest.mark.parametrize("codec", ["libx264", "ffv1"])
def test_grey_video_gives_the_plain_crop_in_grey(codec, tmp_path, extract, plain):
    video = write_video(tmp_path / "grey.mkv", [IMAGE] * FRAMES, codec, "gray", setup=tagged(color_range=2))
    assert_like(
        extract(video, lossless=True), plain, convert=lambda crop: cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY)[..., None]
    )


def test_gif_is_a_video(tmp_path, extract):
    frames = [Image.fromarray(scene((1, PLACE[0] + n, PLACE[1]))) for n in range(FRAMES)]
    frames[0].save(tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=40, loop=0)
    summary = extract(tmp_path / "a.gif").summary
    assert (summary.status, summary.frames_with_face, summary.frame_rate) == ("ok", FRAMES, 25)


@pytest.mark.filterwarnings("error")
def test_title_that_is_not_utf8_does_no_harm(tmp_path, extract, plain):
    video = write_video(tmp_path / "a.avi", [IMAGE] * FRAMES, setup=lambda one: one.metadata.update(title="cafe title"))
    assert b"cafe title" in video.read_bytes()
    video.write_bytes(video.read_bytes().replace(b"cafe title", "café title".encode("latin-1")))
    assert_like(extract(video, lossless=True), plain)


def test_frame_rate_is_the_usual_step_between_frames(tmp_path, extract):
    stamps = [0, 3, 6, 9, 30, 33, 36, 39]
    assert extract(write_video(tmp_path / "a.mp4", [IMAGE] * FRAMES, stamps=stamps)).summary.frame_rate == 10
    assert extract(write_video(tmp_path / "a.mkv", [IMAGE] * 90)).summary.frame_rate == pytest.approx(30, abs=0.05)


def test_plain_crop_is_the_drawn_picture_within_its_window(plain):
    x0, y0, x1, y1 = (round(value * 8) for value in plain.table["window"][0].as_py())
    enlarged = cv2.resize(IMAGE, None, fx=8, fy=8)
    expected = cv2.resize(enlarged[y0:y1, x0:x1], (64, 64), interpolation=cv2.INTER_AREA)
    assert np.abs(plain.crop(0).astype(float) - expected).mean() < 3


def test_variable_frame_rate_keeps_each_frames_time(tmp_path, extract):
    stamps = FORMS["variable_rate.mkv"]["stamps"]
    stored = extract(write_video(tmp_path / "a.mkv", [IMAGE] * FRAMES, stamps=stamps))
    assert stored.table["time"].to_pylist() == pytest.approx([stamp / 30 for stamp in stamps], abs=1e-3)


def test_size_change_mid_stream_stays_one_track(tmp_path, extract, plain):
    larger = cv2.resize(IMAGE, None, fx=2, fy=2)
    first = write_video(tmp_path / "1.ts", [IMAGE] * FRAMES)
    second = write_video(tmp_path / "2.ts", [larger] * FRAMES, stamps=range(FRAMES + 4, 2 * FRAMES + 4))
    with av.open(str(tmp_path / "joined.mkv"), "w") as output, av.open(str(first)) as one, av.open(str(second)) as two:
        stream = output.add_stream_from_template(one.streams.video[0])
        for packet in (packet for part in (one, two) for packet in part.demux() if packet.size):
            packet.stream = stream
            output.mux(packet)
    with av.open(str(tmp_path / "joined.mkv")) as container:
        assert {frame.width for frame in container.decode(video=0)} == {320, 640}
    stored = extract(tmp_path / "joined.mkv", lossless=True)
    assert len(stored.summary.tracks) == 1
    assert_like(stored, plain, 2 * FRAMES)


def write_with_extras(path, images, cover=False, seconds_of_sound=0):
    with av.open(str(path), "w") as output:
        todo = []
        for codec, pix_fmt, frames in [
            ("mjpeg", "yuvj420p", [scene(size=(640, 640))] * cover),
            ("libx264", "yuv420p", images),
        ]:
            if frames:
                height, width = frames[0].shape[:2]
                options = {"crf": "12"} if codec == "libx264" else {}
                stream = output.add_stream(codec, 30, options, width=width, height=height, pix_fmt=pix_fmt)
                if codec == "mjpeg":
                    stream.disposition = av.stream.Disposition.attached_pic.value
                todo.append((stream, [av.VideoFrame.from_ndarray(frame, format="rgb24") for frame in frames]))
        if seconds_of_sound:
            sound = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds_of_sound), np.float32), "fltp", "mono")
            sound.sample_rate = 8000
            todo.append((output.add_stream("aac", rate=8000, layout="mono"), [sound]))
        for stream, frames in todo:
            for frame in (*frames, None):
                output.mux(stream.encode(frame))
    return path


def test_cover_art_is_not_taken_for_the_video(tmp_path, extract, plain):
    video = write_with_extras(tmp_path / "a.mp4", [IMAGE] * FRAMES, cover=True)
    with av.open(str(video)) as container:
        assert len(container.streams.video) == 2
    assert_like(extract(video, lossless=True), plain)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_sound_that_outlasts_the_picture_is_no_truncation(name, tmp_path, extract):
    assert extract(write_with_extras(tmp_path / name, [IMAGE] * FRAMES, seconds_of_sound=3)).summary.status == "ok"


@pytest.mark.parametrize(
    ("name", "form"),
    [("a.mp4", {"options": {"movflags": "faststart"}}), ("a.mkv", {}), ("a.avi", {"codec": "mpeg4"})],
)
def test_truncated_file_keeps_what_decodes_and_is_marked(name, form, tmp_path, extract):
    video = write_video(tmp_path / name, [scene((1, 100 + frame * 1.3, 100)) for frame in range(90)], **form)
    assert extract(video).summary.status == "ok"
    video.write_bytes(video.read_bytes()[: video.stat().st_size * 2 // 3])
    summary = extract(video).summary
    assert summary.status == "truncated"
    assert 20 < summary.frames_with_face == summary.frames < 90


def test_files_that_hold_no_video_get_a_status_and_a_reason(tmp_path, extract):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("<html>403 Forbidden</html>")
    write_with_extras(tmp_path / "sound.mp4", [], cover=True, seconds_of_sound=1)
    write_video(tmp_path / "other.mp4", [IMAGE] * FRAMES)
    (tmp_path / "playlist.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    reasons = {"empty": "empty", "text": "no video file", "sound": "no video stream", "playlist": "no video file"}
    for name, reason in reasons.items():
        summary = extract(tmp_path / f"{name}.mp4").summary
        assert summary.status == "unreadable"
        assert reason in summary.reason


def test_limits_are_refused_from_the_header(tmp_path):
    wide = write_video(tmp_path / "wide.mp4", [np.zeros((16, reader.MAX_SIDE + 16, 3), np.uint8)])
    long = write_video(tmp_path / "long.mkv", [IMAGE] * 2, stamps=[0, 30 * 3600 * 5])
    for video, limit in ((wide, "8192 px"), (long, "4 hours")):
        with pytest.raises(UnreadableVideo, match=limit):
            VideoReader(video)


@pytest.mark.parametrize("name", ["turned90.mp4", "turned180.mp4", "turned270.mov", "mirrored.mp4"])
def test_brightness_grid_is_upright(name, tmp_path):
    with VideoReader(write_video(tmp_path / name, **FORMS[name])) as video:
        grid = next(iter(video)).brightness((160, 20, 310, 150))
    luma = 16 + cv2.cvtColor(IMAGE, cv2.COLOR_RGB2GRAY)[20:150, 160:310] * (219 / 255)
    assert np.abs(grid - cv2.resize(luma, grid.shape)).mean() < 2
