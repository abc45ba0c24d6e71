"""Image operations with fixed parameters, in OpenCV. Each matches the torchvision v2 operation of the same name.

Each is a `Step`. Landmarks are in pixels, with the origin at the centre of the first pixel. No input is modified.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import cv2
import numpy as np

from datamodules.samples.augment import Frames, stacked

LUMA_WEIGHTS = np.array([0.2989, 0.587, 0.114])
# torchvision truncates to uint8 and OpenCV rounds. Adding this offset before rounding is equivalent to truncating.
TRUNCATION_OFFSET = -0.499


@dataclass(frozen=True)
class HorizontalFlip:
    def __call__(self, frames: Frames) -> Frames:
        shape, width = frames.images.shape, frames.images.shape[2]
        return Frames(
            cv2.flip(frames.images.reshape(-1, width, 3), 1).reshape(shape),
            None if frames.landmarks is None else frames.landmarks * (-1, 1) + (width - 1, 0),
            None if frames.mask is None else cv2.flip(frames.mask, 1),
        )


@dataclass(frozen=True)
class Affine:
    """Rotates and scales about the image's centre, then translates. Pixels from outside the image are 0.

    Attributes:
        angle: Clockwise, in degrees.
        translation: x and y, as fractions of the width and height. It is rounded to whole pixels.
        interpolation: The OpenCV flag for images. Masks always use nearest-neighbour interpolation.
    """

    angle: float
    translation: tuple[float, float] = (0.0, 0.0)
    scale: float = 1.0
    interpolation: int = cv2.INTER_LINEAR

    def __call__(self, frames: Frames) -> Frames:
        size = width, height = frames.images.shape[2:0:-1]
        matrix: np.ndarray = cv2.getRotationMatrix2D(((width - 1) / 2, (height - 1) / 2), -self.angle, self.scale)
        matrix[:, 2] += round(self.translation[0] * width), round(self.translation[1] * height)
        return Frames(
            stacked([cv2.warpAffine(image, matrix, size, flags=self.interpolation) for image in frames.images]),
            None if frames.landmarks is None else frames.landmarks @ matrix[:, :2].T + matrix[:, 2],
            None if frames.mask is None else cv2.warpAffine(frames.mask, matrix, size, flags=cv2.INTER_NEAREST),
        )


class PhotometricOperation(ABC):
    """Changes the pixel values of each frame, and leaves landmarks and masks unchanged."""

    def __call__(self, frames: Frames) -> Frames:
        return Frames(stacked([self.transform_image(image) for image in frames.images]), frames.landmarks, frames.mask)

    @abstractmethod
    def transform_image(self, image: np.ndarray) -> np.ndarray:
        """Map an [H, W, 3] uint8 RGB image to a new one."""


class PointwiseOperation(PhotometricOperation):
    """Maps each pixel independently, so all frames are transformed as one tall image, with no copy to stack them."""

    def __call__(self, frames: Frames) -> Frames:
        shape = frames.images.shape
        images = self.transform_image(frames.images.reshape(-1, *shape[2:])).reshape(shape)
        return Frames(images, frames.landmarks, frames.mask)


@dataclass(frozen=True)
class GaussianBlur(PhotometricOperation):
    kernel_size: int
    sigma: float

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        return blur_image(image, self.sigma, self.kernel_size)


@dataclass(frozen=True)
class Brightness(PointwiseOperation):
    factor: float

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        return _scale_values(image, self.factor, 0.0)


@dataclass(frozen=True)
class Contrast(PhotometricOperation):
    factor: float

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        mean_luma = LUMA_WEIGHTS @ cv2.mean(image)[:3] + TRUNCATION_OFFSET
        return _scale_values(image, self.factor, (1 - self.factor) * mean_luma)


@dataclass(frozen=True)
class Saturation(PointwiseOperation):
    factor: float

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        matrix = self.factor * np.eye(3, 4) + (1 - self.factor) * np.append(LUMA_WEIGHTS, TRUNCATION_OFFSET)
        matrix[:, 3] += TRUNCATION_OFFSET
        return cv2.transform(image, matrix)


@dataclass(frozen=True)
class Hue(PointwiseOperation):
    """Rotates the hue by `shift`, a fraction of 360 degrees."""

    shift: float

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        # uint8 HSV would quantise the hue to 1.4 degrees. The conversion to RGB wraps hues of 360 degrees and more.
        hsv: np.ndarray = cv2.cvtColor(image.astype(np.float32), cv2.COLOR_RGB2HSV)
        hsv[..., 0] += 360 * (self.shift % 1)
        return cv2.convertScaleAbs(cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv))


@dataclass(frozen=True)
class JPEG(PhotometricOperation):
    quality: int

    def transform_image(self, image: np.ndarray) -> np.ndarray:
        from datamodules.video.degrade import through_jpeg  # That module imports PyAV.

        return through_jpeg(image, self.quality)


def blur_image(image: np.ndarray, sigma: float, kernel_size: int | None = None) -> np.ndarray:
    """Apply a Gaussian blur with a reflected border. By default the kernel extends 3 `sigma` to each side."""
    # On uint8 images, cv2.GaussianBlur uses slower, bit-exact arithmetic.
    kernel = cv2.getGaussianKernel(kernel_size or round(6 * sigma + 1) | 1, sigma, cv2.CV_32F)
    return cv2.sepFilter2D(image, -1, kernel, kernel)


def _scale_values(image: np.ndarray, factor: float, offset: float) -> np.ndarray:
    """Return `factor * image + offset`, clamped and truncated to uint8. This takes half the time of cv2.LUT."""
    return cv2.addWeighted(image, factor, image, 0, offset + TRUNCATION_OFFSET)
