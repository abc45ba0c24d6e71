"""Noticing where one shot of a video ends and the next begins."""

import cv2
import numpy as np

from datamodules.video.picture import Picture

# A cut changes the brightness or the colour of a coarse grid, on average, by more than these many of 255 levels.
BRIGHTNESS_JUMP, COLOUR_JUMP = 14, 7
WIDE_BARS = 2 / 3  # Black bars that leave less than this share of the picture lower the limits by that share.
SMALLEST_SHARE = 0.25
MEMORY = 0.7  # the weight of the earlier frames in the usual change


def change(before: np.ndarray, after: np.ndarray) -> float:
    return cv2.norm(before, after, cv2.NORM_L1) / before.size


class CutDetector:
    """Is shown a video's pictures in order. Steady motion or flicker raises the change that counts as a cut."""

    def __init__(self) -> None:
        self._last: tuple[np.ndarray, np.ndarray] | None = None
        self._usual_brightness = self._usual_colour = 0.0

    def is_cut(self, picture: Picture) -> bool:
        """Say whether a picture starts a new shot."""
        before, self._last = self._last, (picture.thumbnail(), picture.colour_thumbnail())
        if before is None:
            return False
        brightness, colour = map(change, before, self._last)
        strength = (brightness - 3 * self._usual_brightness) / BRIGHTNESS_JUMP
        if colour > 4 * self._usual_colour:
            strength = max(strength, colour / COLOUR_JUMP)
        self._usual_brightness += (brightness - self._usual_brightness) * (1 - MEMORY)
        self._usual_colour += (colour - self._usual_colour) * (1 - MEMORY)
        if SMALLEST_SHARE < strength <= 1:
            return picture.share_within_bars() < min(strength, WIDE_BARS)
        return strength > 1
