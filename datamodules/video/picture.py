"""A decoded frame. Only the parts that are cropped from it are converted to RGB."""

import math
from functools import cache
from typing import Any

import av
import cv2
import numpy as np

from datamodules.video.hdr import HLG, PQ, tone_mapped

PLANAR = frozenset(f"yuv{range_}{layout}p" for range_ in ("", "j") for layout in ("420", "422", "444"))
# The red and blue luma weights, by FFmpeg's AVColorSpace. Untagged video is BT.601, as it is in FFmpeg and OpenCV.
LUMA_WEIGHTS = {1: (0.2126, 0.0722), 7: (0.212, 0.087), 9: (0.2627, 0.0593), 10: (0.2627, 0.0593)}
BT601 = (0.299, 0.114)
FULL_RANGE = 2
TEN_BIT_SCALE = np.array([1020, 1020, 1020, 255], np.float32)  # makes `yuv_to_rgb` take 10 bits to RGB from 0 to 1
INVERSE_BILINEAR = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
THUMBNAIL_SIDE = 24
ALIASING_BELOW = 256  # px. Smaller turned crops are sampled at this size and then scaled down.
BLACK_BELOW = 8  # of 255, above the video's black level

Box = tuple[float, float, float, float]
type Span = tuple[float, float]


@cache
def yuv_to_rgb(colorspace: int, full_range: bool) -> np.ndarray:
    """Return the 3x4 affine map from 8-bit Y, U and V to R, G and B."""
    red, blue = LUMA_WEIGHTS.get(colorspace, BT601)
    green = 1 - red - blue
    u, v = 2 * (1 - blue), 2 * (1 - red)
    matrix = np.array([[1, 0, v], [1, -u * blue / green, -v * red / green], [1, u, 0]])
    if not full_range:
        matrix *= [255 / 219, 255 / 224, 255 / 224]
    black = np.array([0 if full_range else 16, 128, 128])
    return np.column_stack([matrix, -matrix @ black]).astype(np.float32)


def orientation(frame: av.VideoFrame) -> np.ndarray:
    """Return the 2x2 quarter turn or mirror that takes a stored frame's axes to the displayed ones."""
    display = frame.side_data.get("DISPLAYMATRIX")
    if display is not None:
        matrix = np.frombuffer(bytes(display), np.int32).reshape(3, 3)[:2, :2].T
        turn = np.sign(matrix) * (np.abs(matrix) == np.abs(matrix).max(axis=1, keepdims=True))
        if (turn @ turn.T == np.eye(2)).all():
            return turn
    return np.eye(2, dtype=int)


class Picture:
    """One frame, addressed as a player shows it: upright and with square pixels.

    Coordinates are continuous, with (0, 0) at the top left corner and (width, height) at the bottom right.
    """

    def __init__(
        self, frame: av.VideoFrame, time: float, turn: np.ndarray, pixel_aspect: float, height: float | None = None
    ) -> None:
        """Wrap a frame. With `height`, it is addressed as if scaled to that height."""
        self.time = time
        self._hdr = (frame.color_trc, frame.color_primaries) if frame.color_trc in (PQ, HLG) else None
        self._planes, self._to_rgb = _hdr_planes(frame) if self._hdr else _planes(frame)
        self._extents = [_extent(self._planes[0].shape, plane.shape) for plane in self._planes]
        (a, b), (c, d) = turn.tolist()
        self._transposed = a == 0
        self._mirrored = (a + b < 0, c + d < 0)
        shown = (frame.width * pixel_aspect, float(frame.height))[:: -1 if self._transposed else 1]
        self.height = height or shown[1]
        self.width = shown[0] * self.height / shown[1]

    @classmethod
    def of(cls, rgb: np.ndarray, time: float) -> "Picture":
        """Wrap an upright RGB image."""
        return cls(av.VideoFrame.from_ndarray(np.ascontiguousarray(rgb), format="rgb24"), time, np.eye(2, dtype=int), 1)

    @property
    def is_hdr(self) -> bool:
        return self._hdr is not None

    def crop(self, box: Box, width: int, height: int) -> np.ndarray:
        """Resample a box (x0, y0, x1, y1) to an RGB image, to a fraction of a pixel. Edges repeat outside the frame."""
        x, y = self._stored_spans(box)
        if self._transposed:
            width, height = height, width
        channels = []
        for plane, (columns, rows) in zip(self._planes, self._extents, strict=True):
            channels.append(_resample(plane, x[0] * columns, y[0] * rows, x[1] * columns, y[1] * rows, width, height))
        image = self._rgb(channels)
        return cv2.transpose(image) if self._transposed else image

    def turned_crop(self, square: Box, angle: float, side: int) -> np.ndarray:
        """Resample a square that is turned clockwise about its centre by `angle` radians.

        Sampling is plain bilinear and the outside of the frame is black, as in other tools that align faces.
        """
        if side < ALIASING_BELOW:
            return cv2.resize(self.turned_crop(square, angle, ALIASING_BELOW), (side, side), None, 0, 0, cv2.INTER_AREA)
        step, middle = (square[2] - square[0]) / side, (side - 1) / 2
        turn = step * np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
        centre = np.array([square[0] + square[2], square[1] + square[3]]) / 2
        # From a pixel of the crop to fractions of the displayed frame, and then of the stored one.
        matrix = np.column_stack([turn, centre - turn.sum(axis=1) * middle]) / [[self.width], [self.height]]
        for axis in (0, 1):
            if self._mirrored[axis]:
                matrix[axis] = np.array([0, 0, 1]) - matrix[axis]
        if self._transposed:
            matrix = matrix[::-1]
        channels = []
        for plane, extent, black in zip(self._planes, self._extents, self._black(), strict=True):
            to_plane = matrix * np.array(extent)[:, None] - [0, 0, 0.5]
            channels.append(cv2.warpAffine(plane, to_plane, (side, side), flags=INVERSE_BILINEAR, borderValue=black))
        return self._rgb(channels)

    def whole(self, scale: float = 1.0) -> np.ndarray:
        """Return the whole picture in RGB, scaled."""
        width, height = max(1, round(self.width * scale)), max(1, round(self.height * scale))
        return self.crop((0, 0, self.width, self.height), width, height)

    def thumbnail(self) -> np.ndarray:
        """Return a coarse grid of brightness, enough to notice a cut."""
        return self._grid(self._planes[0])

    def brightness(self, box: Box) -> np.ndarray:
        """Sample the brightness in a box on a coarse, upright grid, from 0 to 255, for comparing frames."""
        plane = self._planes[0]
        columns, rows = map(_pixels, self._stored_spans(box), plane.shape[::-1])
        grid = cv2.resize(plane[rows, columns], (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        across, down = (-1 if mirrored else 1 for mirrored in self._mirrored)
        upright = (grid.T if self._transposed else grid)[::down, ::across].astype(np.float32, order="C")
        return upright / 4 if self._hdr else upright

    def colour_thumbnail(self) -> np.ndarray:
        """Return the same grid's two chroma channels."""
        if self._to_rgb[1, 0]:  # Green depends on the first plane only if that is luma.
            return cv2.merge([self._grid(self._planes[1]), self._grid(self._planes[2])])
        return cv2.cvtColor(cv2.merge(list(map(self._grid, self._planes))), cv2.COLOR_RGB2YCrCb)[..., 1:].copy()

    def share_within_bars(self) -> float:
        """Return the share of the picture that is left without its black rows and columns."""
        lit = self.thumbnail() > self._black()[0] / (4 if self._hdr else 1) + BLACK_BELOW
        return float(lit.any(axis=0).mean() * lit.any(axis=1).mean())

    def _stored_spans(self, box: Box) -> tuple[Span, Span]:
        """Return where a box starts and ends along each axis of the stored frame, as fractions of that."""
        x = (box[0] / self.width, box[2] / self.width)
        y = (box[1] / self.height, box[3] / self.height)
        if self._mirrored[0]:
            x = (1 - x[0], 1 - x[1])
        if self._mirrored[1]:
            y = (1 - y[0], 1 - y[1])
        return (y, x) if self._transposed else (x, y)

    def _grid(self, plane: np.ndarray) -> np.ndarray:
        grid = cv2.resize(plane, (THUMBNAIL_SIDE, THUMBNAIL_SIDE), interpolation=cv2.INTER_NEAREST)
        return (grid // 4).astype(np.uint8) if self._hdr else grid

    def _black(self) -> list[float]:
        return np.linalg.solve(self._to_rgb[:, :3], -self._to_rgb[:, 3]).round().tolist()

    def _rgb(self, channels: list[np.ndarray]) -> np.ndarray:
        if self._hdr:
            return tone_mapped(cv2.transform(cv2.merge(channels).astype(np.float32), self._to_rgb), *self._hdr)
        return cv2.transform(cv2.merge(channels), self._to_rgb)


@cache
def _extent(frame: tuple[int, int], plane: tuple[int, int]) -> tuple[float, float]:
    """Return a frame's width and height in a plane's samples. An odd size leaves half a chroma sample over."""
    return frame[1] / round(frame[1] / plane[1]), frame[0] / round(frame[0] / plane[0])


def _planes(frame: av.VideoFrame) -> tuple[list[np.ndarray], np.ndarray]:
    form = frame.format
    if form.name in PLANAR:
        to_rgb = yuv_to_rgb(frame.colorspace, frame.color_range == FULL_RANGE or "j" in form.name)
    elif form.name.startswith(("yuv", "nv", "p0")):
        to_rgb = yuv_to_rgb(frame.colorspace, frame.color_range == FULL_RANGE)
        frame = frame.reformat(
            format="yuv444p", src_color_range=frame.color_range, dst_color_range=frame.color_range, threads=1
        )
    else:
        rgb = frame.reformat(format="rgb24", threads=1).to_ndarray()
        return list(cv2.split(rgb)), np.eye(3, 4, dtype=np.float32)
    return _arrays(frame, np.uint8), to_rgb


def _hdr_planes(frame: av.VideoFrame) -> tuple[list[np.ndarray], np.ndarray]:
    """Return 10-bit planes, and their map to RGB from 0 to 1. Eight bits would show bands after tone-mapping."""
    if frame.format.is_rgb:
        rgb = frame.reformat(format="rgb48le", threads=1).to_ndarray() // 64
        return list(cv2.split(rgb)), np.eye(3, 4, dtype=np.float32) / 1023
    to_rgb = yuv_to_rgb(frame.colorspace, frame.color_range == FULL_RANGE) / TEN_BIT_SCALE
    same_range = {"src_color_range": frame.color_range, "dst_color_range": frame.color_range}
    return _arrays(frame.reformat(format="yuv420p10le", threads=1, **same_range), np.uint16), to_rgb


def _arrays(frame: av.VideoFrame, kind: type) -> list[np.ndarray]:
    planes: Any = frame.planes
    return [np.frombuffer(plane, kind).reshape(plane.height, -1)[:, : plane.width] for plane in planes]


def _pixels(span: Span, length: int) -> slice:
    """Turn fractions of an axis into at least one of its pixels."""
    start = min(max(round(min(span) * length), 0), length - 1)
    return slice(start, max(round(max(span) * length), start + 1))


def _resample(plane: np.ndarray, x0: float, y0: float, x1: float, y1: float, width: int, height: int) -> np.ndarray:
    step_x, step_y = (x1 - x0) / width, (y1 - y0) / height
    # Bilinear sampling aliases once it skips pixels, so first halve the part that is needed until it does not.
    factor = 1 << max(0, int(min(abs(step_x), abs(step_y))).bit_length() - 1)
    left, right = _whole_blocks(x0, x1, factor, plane.shape[1])
    top, bottom = _whole_blocks(y0, y1, factor, plane.shape[0])
    if left < right and top < bottom:
        # A straight copy brings the part into the processor's cache far faster than the warp's scattered reads.
        plane = plane[top:bottom, left:right] if factor > 1 else plane[top:bottom, left:right].copy()
        for _ in range(factor.bit_length() - 1):
            plane = cv2.resize(plane, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        x0, y0, step_x, step_y = (x0 - left) / factor, (y0 - top) / factor, step_x / factor, step_y / factor
    matrix = np.array([[step_x, 0, x0 + step_x / 2 - 0.5], [0, step_y, y0 + step_y / 2 - 0.5]])
    return cv2.warpAffine(plane, matrix, (width, height), flags=INVERSE_BILINEAR, borderMode=cv2.BORDER_REPLICATE)


def _whole_blocks(start: float, end: float, factor: int, limit: int) -> tuple[int, int]:
    """Widen a span to multiples of `factor`. Blocks that are fixed to the frame keep a moving crop from shimmering."""
    low, high = sorted((start, end))
    return max(0, int(low // factor) - 1) * factor, min(limit // factor, int(high // factor) + 2) * factor
