"""Drawing an [H, W, 2] flow as RGB bytes. An image never depends on the others in its batch."""

from collections.abc import Callable
from typing import Literal

import cv2
import numpy as np

Colouring = Literal["middlebury", "hsv", "uv"]

# The Middlebury wheel passes red, yellow, green, cyan, blue and magenta, with this many steps from each to the next.
CORNERS = np.array([(1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 1, 1), (0, 0, 1), (1, 0, 1), (1, 0, 0)])
STEPS = (15, 6, 4, 11, 13, 6)
UV_LIMIT = 1 / 16  # of the image's side


def _polar(flow: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the length as a fraction of the image's longest, and the angle as a fraction of a turn."""
    length = np.hypot(flow[..., 0], flow[..., 1])
    return length / max(float(length.max()), 1e-6), np.arctan2(flow[..., 1], flow[..., 0]) / (2 * np.pi) % 1


def middlebury(flow: np.ndarray) -> np.ndarray:
    """Direction as hue and speed as saturation, so that rest is white (Baker et al. 2011)."""
    length, angle = _polar(flow)
    places = np.cumsum((0, *STEPS))
    hues = np.stack([np.interp(angle * (places[-1] - 1), places, channel) for channel in CORNERS.T], axis=-1)
    return (255 * (1 - length[..., None] * (1 - hues))).astype(np.uint8)


def hsv(flow: np.ndarray) -> np.ndarray:
    """Direction as hue and speed as value, so that rest is black."""
    length, angle = _polar(flow)
    image = np.stack([360 * angle, np.ones_like(length), length], axis=-1).astype(np.float32)
    return cv2.convertScaleAbs(cv2.cvtColor(image, cv2.COLOR_HSV2RGB), alpha=255)


def uv(flow: np.ndarray) -> np.ndarray:
    """u, v and speed on one fixed scale with rest at 128. Unlike the other two, it keeps how fast the motion is."""
    channels = np.dstack([flow, np.hypot(flow[..., 0], flow[..., 1])])
    return np.rint(128 + channels * 128 / (UV_LIMIT * len(flow))).clip(0, 255).astype(np.uint8)


COLOURINGS: dict[Colouring, Callable[[np.ndarray], np.ndarray]] = {"middlebury": middlebury, "hsv": hsv, "uv": uv}
