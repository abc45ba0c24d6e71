"""Self-blending (Shiohara and Yamasaki 2022): a real face, with a slightly altered copy of itself blended in."""

from dataclasses import dataclass
from functools import lru_cache
from typing import ClassVar, Literal

import cv2
import numpy as np

from datamodules.samples.operations import blur_image

# Outlines of a face. The origin is between the eyes. x is in eye distances, and y in eye-to-mouth distances.
# The paper takes the hull of 81 landmarks. We have five, and fit these to them.
OUTLINES = tuple(
    np.array([*half, *((-x, y) for x, y in reversed(half))])
    for half in (
        [(0.5, -0.45), (0.95, -0.3), (1.02, 0.4), (0.85, 1.1), (0.35, 1.6)],  # from the brows to the chin
        [(0.45, -0.85), (0.9, -0.55), (1.02, 0.4), (0.85, 1.1), (0.35, 1.6)],  # with the forehead
        [(0.45, -0.35), (0.82, -0.2), (0.75, 0.5), (0.6, 1.15), (0.25, 1.35)],  # eyes, nose and mouth
        [(0.25, 0.35), (0.85, 0.45), (0.85, 0.9), (0.65, 1.3), (0.3, 1.6)],  # the lower face
    )
)
VARIATION = 0.5  # how much a varying blend changes in each frame, as a share of each range
AMOUNTS = 33  # random numbers: 13 for the altered copy, and 2 for each corner of the outline
MASK_SIDE = 256  # SBI gives the sizes of its mask's deformation and blurs in pixels, at about this side.
ELASTIC_ALPHA, ELASTIC_SIGMA = 50, 7  # the gain and the blur of the uniform noise that displaces SBI's mask
ELASTIC_STRIDE = 4  # That noise is sampled at this spacing in pixels, as the blur removes all finer detail.
POINTS_PER_EDGE = 16  # The edges of an outline are subdivided to about that spacing before they are displaced.

BlendStyle = Literal["plain", "sbi", "swap"]


@dataclass(frozen=True)
class SelfBlend:
    """One forgery. Its mask follows the face. With `varies`, its colour, fit and outline change from frame to frame."""

    seed: tuple[int, ...]
    varies: bool

    strengths: ClassVar[tuple[float, ...]] = (0.25, 0.5, 0.75, 1, 1, 1)

    def image(self, image: np.ndarray, landmarks: np.ndarray, frame: int) -> np.ndarray:
        """Forge an [S, S, 3] crop whose [5, 2] landmarks are fractions of it."""
        weight = self.mask(len(image), landmarks, frame)
        return cv2.blendLinear(self._source(image, frame), self.background(image, frame), weight, 1 - weight)

    def background(self, image: np.ndarray, frame: int) -> np.ndarray:
        """Return the picture that the copy is blended into. The real sample beside this fake shows the same."""
        return image

    def mask(self, side: int, landmarks: np.ndarray, frame: int) -> np.ndarray:
        """Return the [S, S] weights of the altered copy, which are 0 outside the face."""
        choices, _ = self._random_numbers(frame)
        mask = _fill_polygon(self._outline(side, landmarks, frame), side)
        soft = blur_image(mask, side * (0.008 + 0.03 * choices[1]))
        return soft * np.float32(self.strengths[int(choices[2] * len(self.strengths))] / 255)

    def _outline(self, side: int, landmarks: np.ndarray, frame: int) -> np.ndarray:
        """Return the [K, 2] vertices of the mask's polygon, in pixels."""
        choices, amounts = self._random_numbers(frame)
        eyes, mouth = landmarks[:2].mean(axis=0), landmarks[3:].mean(axis=0)
        axes = np.stack([landmarks[1] - landmarks[0], mouth - eyes])
        outline = OUTLINES[int(choices[0] * len(OUTLINES))] + 0.09 * amounts[13:].reshape(-1, 2)
        return (eyes + outline @ axes) * side

    def _source(self, image: np.ndarray, frame: int) -> np.ndarray:
        return self._moved(self._altered(image, frame), frame)

    def _recoloured(self, image: np.ndarray, frame: int) -> np.ndarray:
        _, amounts = self._random_numbers(frame)
        contrast, saturation = 1 + 0.1 * amounts[0], 1 + 0.15 * amounts[1]
        colours = contrast * (saturation * np.eye(3) + (1 - saturation) / 3)
        offsets = 128 * (1 - contrast) + 14 * amounts[2] + 10 * amounts[3:6]
        return cv2.transform(image, np.column_stack([colours, offsets]))

    def _altered(self, image: np.ndarray, frame: int) -> np.ndarray:
        side, (choices, amounts), image = len(image), self._random_numbers(frame), self._recoloured(image, frame)
        if choices[3] < 0.5:  # A generator's output is often blurrier than the frame, and sometimes sharpened.
            return cv2.resize(_shrunk(image, 2.75 + 1.25 * amounts[6]), (side, side))
        return _sharpened(image, 0.5 + 0.3 * amounts[6], max(0.6, side / 200))

    def _moved(self, image: np.ndarray, frame: int) -> np.ndarray:
        matrix = self._compute_affine_matrix(len(image), frame)
        return cv2.warpAffine(image, matrix, image.shape[:2], borderMode=cv2.BORDER_REPLICATE)

    def _compute_affine_matrix(self, side: int, frame: int) -> np.ndarray:
        _, amounts = self._random_numbers(frame)
        linear = np.eye(2) + amounts[7:11].reshape(2, 2) * [[0.05, 0.015], [0.015, 0.05]]
        shift = side * (0.5 - linear.sum(axis=1) / 2 + amounts[11:13] * [0.03, 0.015])
        return np.column_stack([linear, shift])

    def _random_numbers(self, frame: int) -> tuple[np.ndarray, np.ndarray]:
        """Return choices from 0 to 1 that hold for all frames, and amounts from -1 to 1 for this one."""
        return _sample_parameters(self.seed, frame if self.varies else None)


class ElasticBlend(SelfBlend):
    """SBI's own: the mask moves with the copy and is deformed elastically, and either picture may be the altered one.

    As the background is altered as often as the copy, a blurred or recoloured face is in itself no sign of a fake.
    """

    def background(self, image: np.ndarray, frame: int) -> np.ndarray:
        return self._altered(image, frame) if self._alters_background() else image

    def mask(self, side: int, landmarks: np.ndarray, frame: int) -> np.ndarray:
        random = np.random.default_rng([*self.seed, 0, 2])
        # Moving the polygon's vertices is much faster than resampling the mask, and differs by 1 to 2%.
        matrix = self._compute_affine_matrix(MASK_SIDE, frame)
        vertices = _subdivide_edges(self._outline(MASK_SIDE, landmarks, frame) @ matrix[:, :2].T + matrix[:, 2])
        mask = _fill_polygon(vertices + sample_elastic_displacement(vertices, random), MASK_SIDE)
        shrink, soften = (2 * random.integers(2, 13, 2) + 1).tolist()
        inner = cv2.erode(mask, np.ones((shrink, shrink), np.uint8))
        soft = blur_image(inner, random.uniform(5, 45), soften)
        strength = self.strengths[random.integers(len(self.strengths))]
        return cv2.resize(soft, (side, side)) * np.float32(strength / 255)

    def _source(self, image: np.ndarray, frame: int) -> np.ndarray:
        return self._moved(image if self._alters_background() else self._altered(image, frame), frame)

    def _alters_background(self) -> bool:
        return _sample_uniform((*self.seed, 0, 1)) < 0.5


class SwapBlend(SelfBlend):
    """Imitates today's face swappers: a reshaped face is made at a low resolution, then restored and sharpened."""

    strengths = (1,)

    def _source(self, image: np.ndarray, frame: int) -> np.ndarray:
        side, (choices, amounts) = len(image), self._random_numbers(frame)
        coarse = np.random.default_rng([*self.seed, 0, 3]).normal(0, 0.012 * side, (7, 7, 2)).astype(np.float32)
        reshaped = _displaced(image, cv2.resize(coarse, (side, side), interpolation=cv2.INTER_CUBIC))
        # Swappers match the face's colour, so only half of the usual change is left.
        small = _shrunk(cv2.addWeighted(reshaped, 0.5, self._recoloured(reshaped, frame), 0.5, 0), 2.5 + amounts[6])
        # A restoring network smooths the skin and keeps the edges, as a bilateral filter does.
        restored = cv2.resize(cv2.bilateralFilter(small, 5, 20, 2), (side, side), interpolation=cv2.INTER_CUBIC)
        return _sharpened(restored, 1.2 * choices[3], side / 100)


STYLES: dict[BlendStyle, type[SelfBlend]] = {"plain": SelfBlend, "sbi": ElasticBlend, "swap": SwapBlend}


def sample_elastic_displacement(points: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return [K, 2] offsets at [K, 2] points of the mask, in pixels, distributed as blurred per-pixel uniform noise."""
    # One sample stands for the mean of ELASTIC_STRIDE ** 2 pixels, which divides its deviation by ELASTIC_STRIDE.
    side, amplitude = MASK_SIDE // ELASTIC_STRIDE, ELASTIC_ALPHA / ELASTIC_STRIDE
    noise = random.uniform(-amplitude, amplitude, (side, side, 2)).astype(np.float32)
    # Bilinear interpolation is a further blur, with a variance of 1/6.
    sigma = ((ELASTIC_SIGMA / ELASTIC_STRIDE) ** 2 - 1 / 6) ** 0.5
    x, y = (points.T[:, None] / ELASTIC_STRIDE).astype(np.float32)
    return cv2.remap(blur_image(noise, sigma), x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)[0]


def _subdivide_edges(vertices: np.ndarray) -> np.ndarray:
    edges, fractions = np.diff(vertices, axis=0, append=vertices[:1]), np.arange(POINTS_PER_EDGE) / POINTS_PER_EDGE
    return (vertices[:, None] + fractions[:, None] * edges[:, None]).reshape(-1, 2)


def _fill_polygon(vertices: np.ndarray, side: int) -> np.ndarray:
    fixed_point_vertices = (vertices * 16).round().astype(np.int32)
    return cv2.fillPoly(np.zeros((side, side), np.uint8), [fixed_point_vertices], (255,), cv2.LINE_AA, shift=4)


@lru_cache(16)
def _sample_uniform(seed: tuple[int, ...]) -> float:
    return np.random.default_rng(seed).random()


@lru_cache(16)  # Each stage of a blend reads the same parameters, and so does its source-paired real sample.
def _sample_parameters(seed: tuple[int, ...], frame_index: int | None) -> tuple[np.ndarray, np.ndarray]:
    if frame_index is None:
        random = np.random.default_rng(seed)
        return random.random(4), random.uniform(-1, 1, AMOUNTS)
    choices, amounts = _sample_parameters(seed, None)
    variation = np.random.default_rng([*seed, frame_index + 1]).uniform(-1, 1, AMOUNTS)
    return choices, (amounts + VARIATION * variation).clip(-1, 1)


def _shrunk(image: np.ndarray, factor: float) -> np.ndarray:
    side = max(4, round(len(image) / factor))
    return cv2.resize(image, (side, side), interpolation=cv2.INTER_AREA)


def _sharpened(image: np.ndarray, gain: float, sigma: float) -> np.ndarray:
    return cv2.addWeighted(image, 1 + gain, blur_image(image, sigma), -gain, 0)


def _displaced(image: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Move each pixel by its own [S, S, 2] x and y."""
    indices = np.arange(len(shifts), dtype=np.float32)
    x, y = indices + shifts[..., 0], indices[:, None] + shifts[..., 1]
    return cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
