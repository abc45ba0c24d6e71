"""An SDR picture that is coded as HDR in the standard way (ITU-R BT.2408) comes back as it was."""

from pathlib import Path

import av
import numpy as np
import pytest

from datamodules.video.reader import VideoReader
from tests.helpers import scene

BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
LUMA = np.array([0.2627, 0.6780, 0.0593])


def pq(nits):
    power = (nits / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    light = nits / 1000 * ((nits @ LUMA / 1000).clip(1e-9) ** (-0.2 / 1.2))[..., None]
    upper = 0.17883277 * np.log((12 * light - 0.28466892).clip(1e-9)) + 0.55991073
    return np.where(light <= 1 / 12, np.sqrt(3 * light), upper)


def write_hdr(nits, curve):
    signal = curve(nits)
    luma = signal @ LUMA
    planes = [
        64 + 876 * luma,
        512 + 896 * (signal[..., 2] - luma) / 1.8814,
        512 + 896 * (signal[..., 0] - luma) / 1.4746,
    ]
    frame = av.VideoFrame(nits.shape[1], nits.shape[0], "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.pad(values.round(), ((0, 0), (0, plane.line_size // 2 - plane.width))).astype("<u2").tobytes())
    tags = {"color_trc": 16 if curve is pq else 18, "color_primaries": 9, "colorspace": 9, "color_range": 1}
    with av.open("hdr.mp4", "w") as output:
        size = {"width": frame.width, "height": frame.height}
        stream = output.add_stream("libx264", 30, {"qp": "0"}, pix_fmt="yuv444p10le", **size, **tags)
        for one in (*[frame] * 5, None):
            output.mux(stream.encode(one))
    return Path("hdr.mp4")


@pytest.mark.parametrize("curve", [pq, hlg])
def test_hdr_gives_the_sdr_picture_and_its_face(curve, extract):
    image = np.minimum(scene((1, 160, 120), background=(190, 90, 70)), 230)
    video = write_hdr(203 * (image / 255) ** 2.4 @ BT709_TO_BT2020.T, curve)
    with VideoReader(video) as reader:
        error = np.abs(next(iter(reader)).whole().astype(int) - image)
    assert error.mean() < 1
    assert extract(video, align=True).summary.frames_with_face == 5


@pytest.mark.parametrize("curve", [pq, hlg])
def test_highlights_keep_their_order_up_to_white(curve):
    nits = np.repeat([0, 100, 170, 203, 240, 1000], 16)[None, :, None] * np.ones((16, 1, 3))
    with VideoReader(write_hdr(nits, curve)) as reader:
        greys = next(iter(reader)).whole()[8, 8::16, 1].astype(int)
    assert (greys[0], greys[-1]) == (0, 255)
    assert (np.diff(greys) > 0).all()
