"""SBI's mask, which displaces the outline's vertices, against the per-pixel deformation of version 0.2.0."""

import cv2
import numpy as np
import pytest

from datamodules.samples import blend
from datamodules.samples.blend import MASK_SIDE, ElasticBlend, sample_elastic_displacement

LANDMARKS = np.array([[0.36, 0.42], [0.64, 0.42], [0.5, 0.55], [0.39, 0.69], [0.61, 0.69]])


def sample_reference_field(random):
    return 50 * cv2.GaussianBlur(random.uniform(-1, 1, (MASK_SIDE, MASK_SIDE, 2)).astype(np.float32), (0, 0), 7)


def compute_reference_mask(forgery, landmarks, field):
    random = np.random.default_rng([*forgery.seed, 0, 2])
    mask = forgery._moved(blend._fill_polygon(forgery._outline(MASK_SIDE, landmarks, 0), MASK_SIDE), 0)
    erosion_size, blur_size = (2 * random.integers(2, 13, 2) + 1).tolist()
    eroded = cv2.erode(blend._displaced(mask, field), np.ones((erosion_size, erosion_size), np.uint8))
    blurred = cv2.GaussianBlur(eroded, (blur_size, blur_size), random.uniform(5, 45))
    return blurred * np.float32(random.choice(forgery.strengths) / 255)


def test_elastic_displacement_has_the_autocovariance_of_per_pixel_noise():
    random = np.random.default_rng(0)
    points = np.indices((96, 96)).reshape(2, -1).T * 2 + 32
    actual = np.stack([sample_elastic_displacement(points, random).reshape(96, 96, 2) for _ in range(60)])
    expected = np.stack([sample_reference_field(random)[32:224:2, 32:224:2] for _ in range(60)])
    for lag in (0, 2, 4, 8, 16):
        covariances = [(field[:, lag:] * field[:, : 96 - lag]).mean() for field in (actual, expected)]
        assert covariances[0] == pytest.approx(covariances[1], abs=0.07 * float(expected.var()))


# Where the crop clips the outline, the reference replicates the border pixels and the polygon continues past them.
@pytest.mark.parametrize(("zoom", "tolerance"), [(1, 0.015), (1.6, 0.025)], ids=["unclipped", "clipped"])
@pytest.mark.parametrize("seed", range(8))
def test_displaced_vertices_give_the_mask_of_displaced_pixels(seed, zoom, tolerance, monkeypatch):
    field, landmarks = sample_reference_field(np.random.default_rng(seed)), (LANDMARKS - 0.5) * zoom + 0.5

    def sample_field(points, _):
        x, y = points.round().astype(int).clip(0, MASK_SIDE - 1).T
        return -field[y, x]  # `remap` takes the inverse displacement.

    monkeypatch.setattr(blend, "sample_elastic_displacement", sample_field)
    forgery = ElasticBlend((seed,), False)
    actual, expected = forgery.mask(MASK_SIDE, landmarks, 0), compute_reference_mask(forgery, landmarks, field)
    assert abs(actual - expected).sum() < tolerance * expected.sum()
