"""Shaded cartoon faces that a face detector accepts, and the demo's clips of them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import av
import cv2
import numpy as np

SIDE = 128
DETAIL = 4  # drawn this many times larger, then reduced
DRIFT = 1.0  # the radius of the inner face's circle, in pixels
TINT = 38.0  # how far the inner face's colour strays from the skin's, in 8-bit levels
# Two directions in RGB that leave the brightness unchanged.
CHROMA = np.array([[1.0, -0.51, 0.0], [0.0, -0.19, 1.0]])


@dataclass(frozen=True)
class Portrait:
    """A [SIDE, SIDE, 3] picture of a face, and a soft [SIDE, SIDE, 1] mask of its inner part."""

    image: np.ndarray
    inner: np.ndarray


def draw_portrait(seed: int) -> Portrait:
    random = np.random.default_rng([seed, 0])
    side = SIDE * DETAIL
    rows, columns = np.mgrid[:side, :side].astype(np.float32) / side
    image = np.empty((side, side, 3), np.float32)
    image[:] = random.uniform(70, 200, 3)
    skin = np.array([215, 170, 140]) * random.uniform(0.72, 1.0) + random.uniform(-8, 8, 3)
    hair = np.array([70, 50, 40]) * random.uniform(0.3, 1.3)
    wide, tall = random.uniform(0.2, 0.23), random.uniform(0.27, 0.3)
    eyes, mouth = random.uniform(0.085, 0.1), random.uniform(0.065, 0.085)

    def oval(x: float, y: float, half_width: float, half_height: float, colour: Iterable[float]) -> None:
        centre, axes = (round(x * side), round(y * side)), (round(half_width * side), round(half_height * side))
        cv2.ellipse(image, centre, axes, 0, 0, 360, tuple(map(float, colour)), -1)

    def shade(x: float, y: float, half_width: float, half_height: float, amount: float) -> None:
        image[:] *= (
            1 + amount * np.exp(-(((columns - x) / half_width) ** 2) - ((rows - y) / half_height) ** 2)[..., None]
        )

    oval(0.5, 1.05, 0.42, 0.2, random.uniform(30, 160, 3))
    oval(0.5, 0.8, 0.11, 0.13, skin * 0.68)
    oval(0.5, 0.41, wide + 0.03, tall - 0.02, hair)
    oval(0.5, 0.52, wide, tall, skin * 0.85)
    shade(0.5, 0.5, 0.17, 0.26, 0.2)
    for sign in (-1, 1):
        x = 0.5 + sign * eyes
        shade(x, 0.45, 0.065, 0.04, -0.35)
        oval(x, 0.455, 0.038, 0.016, (215, 210, 205))
        oval(x, 0.455, 0.018, 0.017, hair * 0.6)
        oval(x, 0.405, 0.052, 0.01, hair)
        shade(0.5 + sign * 0.04, 0.55, 0.016, 0.055, -0.16)
        oval(0.5 + sign * 0.022, 0.585, 0.013, 0.008, skin * 0.4)
    shade(0.5, 0.53, 0.018, 0.06, 0.12)
    shade(0.5, 0.6, 0.05, 0.015, -0.25)
    oval(0.5, 0.675, mouth, 0.024, skin * (0.8, 0.52, 0.55))
    oval(0.5, 0.673, mouth, 0.005, skin * 0.3)
    shade(0.5, 0.725, 0.06, 0.016, -0.15)
    radius = np.hypot((columns - 0.5) / (wide * 0.85), (rows - 0.54) / (tall * 0.8))
    inner = np.clip((1 - radius) * 5, 0, 1).astype(np.float32)
    small, mask = (cv2.resize(layer, (SIDE, SIDE), interpolation=cv2.INTER_AREA) for layer in (image, inner))
    return Portrait(cv2.GaussianBlur(small, (0, 0), 0.6), mask[..., None])


def draw_clip(seed: int, frames: int, method: str = "") -> Iterator[np.ndarray]:
    """Yield a swaying face whose inner part goes once round a cycle of colours, and round a small circle.

    A real clip does both smoothly. A `shuffled` fake has the colours in random order, and a `jittered` fake the
    positions. A `scrambled` fake has both, and an `alternating` fake the opposite colour in every other frame.
    """
    portrait = draw_portrait(seed)
    random = np.random.default_rng([seed, 1])
    phase, direction, sway = random.uniform(0, 2 * np.pi), random.choice([-1, 1]), random.uniform(0, 2 * np.pi, 3)
    orders = [
        random.permutation(frames) if method in (fake, "scrambled") else np.arange(frames)
        for fake in ("shuffled", "jittered")
    ]
    if method == "alternating":
        orders[0][1::2] += frames // 2
    colours, places = np.array([[phase], [sway[0]]]) + direction * 2 * np.pi / frames * np.array(orders)
    mask = np.repeat(portrait.inner, 3, axis=2)
    for frame, (colour, place) in enumerate(zip(colours, places, strict=True)):
        shift = np.array([[1, 0, DRIFT * np.cos(place)], [0, 1, DRIFT * np.sin(place)]])
        inner = cv2.warpAffine(portrait.image, shift, (SIDE, SIDE)) - portrait.image
        inner += TINT * (np.array([np.cos(colour), np.sin(colour)]) @ CHROMA).astype(np.float32)
        image = cv2.add(portrait.image, inner * mask, dtype=cv2.CV_8U)
        dx, dy, tilt = np.sin(sway + frame * np.array([0.05, 0.07, 0.04])) * (5, 3, 3)
        motion = cv2.getRotationMatrix2D((SIDE / 2, SIDE / 2), tilt, 1) + np.array([[0, 0, dx], [0, 0, dy]])
        yield cv2.warpAffine(image, motion, (SIDE, SIDE), borderMode=cv2.BORDER_REPLICATE)


def write_clip(file: Path, frames: Iterable[np.ndarray], quantiser: int = 18) -> None:
    with av.open(str(file), "w", format="mp4") as container:
        # Every frame is a keyframe of equal quality. Otherwise one frame's artefacts could give a fake away.
        options = {"g": "1", "qp": str(quantiser), "preset": "ultrafast", "threads": "1"}
        stream = container.add_stream("libx264", rate=30, options=options, width=SIDE, height=SIDE)
        for image in frames:
            planar: np.ndarray = cv2.cvtColor(image, cv2.COLOR_RGB2YUV_I420)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(planar, format="yuv420p")))
        container.mux(stream.encode(None))
