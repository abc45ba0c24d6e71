"""The training augmentations of our recipes, for `samples.transform`. docs/detectors.md says where each differs."""

from collections.abc import Callable, Iterator

import cv2
from numpy.random import Generator

from datamodules.samples.augment import Step
from datamodules.samples.operations import (
    JPEG,
    Affine,
    Brightness,
    Contrast,
    GaussianBlur,
    HorizontalFlip,
    Hue,
    Saturation,
)
from datamodules.samples.transform import RecipeTransform

JPEG_QUALITY_RANGE = (40, 100)

type Range = tuple[float, float]


class GenDTransform(RecipeTransform):
    """GenD's: a horizontal flip, an affine map, a blur with probability 0.1, brightness and contrast, and JPEG."""

    def sample_steps(self, random: Generator) -> Iterator[Step]:
        if random.random() < 0.5:
            yield HorizontalFlip()
        yield _sample_affine(random, 10, 0.1, (0.9, 1.1), cv2.INTER_NEAREST)
        if random.random() < 0.1:
            yield GaussianBlur(7, random.uniform(0.1, 2.0))
        yield from _sample_color_jitter(random, brightness=(0.9, 1.1), contrast=(0.9, 1.1))
        yield _sample_jpeg(random)


class DeepfakeBenchTransform(RecipeTransform):
    """DeepfakeBench's: a horizontal flip, a rotation, a blur, colour jitter and JPEG, each with probability 0.5."""

    def sample_steps(self, random: Generator) -> Iterator[Step]:
        if random.random() < 0.5:
            yield HorizontalFlip()
        if random.random() < 0.5:
            yield Affine(random.uniform(-10, 10))
        if random.random() < 0.5:
            kernel_size = (3, 5, 7)[random.integers(3)]
            yield GaussianBlur(kernel_size, 0.15 * kernel_size + 0.35)  # OpenCV's default sigma for this kernel size
        if random.random() < 0.5:
            if random.random() < 0.5:
                yield from _sample_color_jitter(random, brightness=(0.9, 1.1), contrast=(0.9, 1.1))
            else:
                yield from _sample_color_jitter(random, (0.9, 1.1), saturation=(0.7, 1.3), hue=(-1 / 9, 1 / 9))
        if random.random() < 0.5:
            yield _sample_jpeg(random)


class SBITransform(RecipeTransform):
    """SBI's: a horizontal flip, optional colour jitter and JPEG, and a crop with a random margin."""

    def sample_steps(self, random: Generator) -> Iterator[Step]:
        if random.random() < 0.5:
            yield HorizontalFlip()
        if random.random() < 0.3:
            yield from _sample_color_jitter(random, saturation=(0.85, 1.15), hue=(-0.03, 0.03))
        if random.random() < 0.3:
            yield from _sample_color_jitter(random, brightness=(0.7, 1.3), contrast=(0.7, 1.3))
        if random.random() < 0.5:
            yield _sample_jpeg(random)
        yield _sample_affine(random, 0, 0.04, (1.0, 1.15))


class FramingTransform(RecipeTransform):
    """DIANet+'s. It covers tight and wide crops, and dim or tinted light, as datasets differ most in these."""

    def sample_steps(self, random: Generator) -> Iterator[Step]:
        if random.random() < 0.5:
            yield HorizontalFlip()
        yield _sample_affine(random, 10, 0.06, (0.8, 1.25))
        if random.random() < 0.7:
            yield from _sample_color_jitter(
                random, brightness=(0.45, 1.25), contrast=(0.75, 1.25), saturation=(0.7, 1.3), hue=(-0.03, 0.03)
            )
        if random.random() < 0.5:
            yield _sample_jpeg(random)


def _sample_affine(
    random: Generator, max_angle: float, max_translation: float, scale: Range, interpolation: int = cv2.INTER_LINEAR
) -> Affine:
    x, y = random.uniform(-max_translation, max_translation, 2).tolist()
    return Affine(random.uniform(-max_angle, max_angle), (x, y), random.uniform(*scale), interpolation)


def _sample_color_jitter(
    random: Generator,
    brightness: Range | None = None,
    contrast: Range | None = None,
    saturation: Range | None = None,
    hue: Range | None = None,
) -> list[Step]:
    """Sample one operation for each given range, and return them in random order, as `v2.ColorJitter` does."""
    operations: tuple[Callable[[float], Step], ...] = (Brightness, Contrast, Saturation, Hue)
    ranges = zip(operations, (brightness, contrast, saturation, hue), strict=True)
    steps = [operation(random.uniform(*bounds)) for operation, bounds in ranges if bounds]
    return [steps[index] for index in random.permutation(len(steps))]


def _sample_jpeg(random: Generator) -> JPEG:
    return JPEG(int(random.integers(*JPEG_QUALITY_RANGE, endpoint=True)))
