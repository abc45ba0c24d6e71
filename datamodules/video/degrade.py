"""Degrading a video as sharing it online would, in several ways and at five levels each."""

from collections import deque
from collections.abc import Callable, Iterable
from fractions import Fraction
from typing import Any

import av
import cv2
import numpy as np

from datamodules.video.levels import LEVELS, Degradation

type Frames = Iterable[tuple[Any, np.ndarray]]  # RGB images, each with a tag that is passed along, such as its time
BLOCKS_A_SIDE = 16


def degraded(frames: Frames, degradation: Degradation, seed: int = 0) -> Frames:
    kind, level = degradation
    amount, random = LEVELS[kind][level - 1], np.random.default_rng(seed)
    if kind == "h264":
        return _recompressed(frames, amount)
    if kind == "dropped_frames":
        return (frame for number, frame in enumerate(frames) if random.random() >= amount or number == 0)
    return ((time, BY_IMAGE[kind](image, amount, random)) for time, image in frames)


def _recompressed(frames: Frames, crf: float) -> Frames:
    """Code and decode as one stream, so that frames are predicted from each other as in any real file."""
    encoder: Any = av.CodecContext.create("libx264", "w")
    decoder: Any = av.CodecContext.create("h264", "r")
    encoder.options = {"crf": str(crf), "preset": "veryfast"}
    encoder.pix_fmt, encoder.framerate, encoder.time_base = "yuv420p", Fraction(30), Fraction(1, 30)
    encoder.thread_count = decoder.thread_count = 1
    waiting: deque[tuple[Any, tuple[int, ...]]] = deque()

    def decoded(packets: list[Any]) -> Frames:
        for packet in packets:
            for frame in decoder.decode(packet):
                time, (height, width) = waiting.popleft()
                yield time, cv2.cvtColor(frame.to_ndarray(), cv2.COLOR_YUV2RGB_I420)[:height, :width]

    for number, (time, image) in enumerate(frames):
        if number == 0:
            height, width = image.shape[:2]
            encoder.height, encoder.width = height + height % 2, width + width % 2
        image = image if image.shape[:2] == (height, width) else cv2.resize(image, (width, height))
        even = cv2.copyMakeBorder(image, 0, height % 2, 0, width % 2, cv2.BORDER_REPLICATE)
        planar: Any = cv2.cvtColor(even, cv2.COLOR_RGB2YUV_I420)
        frame = av.VideoFrame.from_ndarray(planar, format="yuv420p")
        frame.pts = number
        waiting.append((time, (height, width)))
        yield from decoded(encoder.encode(frame))
    if waiting:
        yield from decoded([*encoder.encode(None), None])


def through_jpeg(image: np.ndarray, quality: float) -> Any:
    encoded = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), (cv2.IMWRITE_JPEG_QUALITY, int(quality)))[1]
    return cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)


def _downscaled(image: np.ndarray, factor: float, _: np.random.Generator) -> np.ndarray:
    sides = [max(2, round(side / factor)) for side in image.shape[1::-1]]
    return cv2.resize(image, sides, interpolation=cv2.INTER_AREA)


def _noisy(image: np.ndarray, deviation: float, random: np.random.Generator) -> np.ndarray:
    cv2.setRNGSeed(int(random.integers(2**31)))
    noise = cv2.randn(np.empty(image.shape, np.int16), np.zeros(3), np.full(3, float(deviation)))
    return cv2.add(image, noise, dtype=cv2.CV_8U)


def _paler(image: np.ndarray, share: float, _: np.random.Generator) -> np.ndarray:
    return cv2.transform(image, share * np.eye(3) + (1 - share) * np.array([[0.299, 0.587, 0.114]]))


def _blocked(image: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    side = max(1, min(image.shape[:2]) // BLOCKS_A_SIDE)
    image = image.copy()
    for row, column in np.argwhere(random.random([-(-length // side) for length in image.shape[:2]]) < share) * side:
        image[row : row + side, column : column + side] = 128
    return image


BY_IMAGE: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    "jpeg": lambda image, quality, _: through_jpeg(image, quality),
    "downscale": _downscaled,
    "blur": lambda image, deviation, _: cv2.GaussianBlur(image, (0, 0), deviation),
    "noise": _noisy,
    "contrast": lambda image, share, _: cv2.convertScaleAbs(image, alpha=share, beta=128 * (1 - share)),
    "saturation": _paler,
    "blocks": _blocked,
}
