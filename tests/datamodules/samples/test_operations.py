"""Each OpenCV operation against torchvision v2, at fixed parameters."""

import cv2
import numpy as np
import pytest
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as F

from datamodules.samples import operations
from datamodules.samples.augment import Frames
from datamodules.samples.transform import SeededTransform

HEIGHT, WIDTH = 48, 64
NOISE = np.random.default_rng(0).integers(0, 256, (2, HEIGHT, WIDTH, 3), np.uint8)
NOISE[1] //= 2  # The contrast of each frame is relative to its own mean.
NOISE.flags.writeable = False


def apply_reference(function, images=NOISE):
    return SeededTransform(function, 0)(Frames(images)).images.astype(int)


@pytest.mark.parametrize(
    ("operation", "reference"),
    [
        (operations.HorizontalFlip(), F.horizontal_flip),
        *((operations.Brightness(x), lambda images, x=x: F.adjust_brightness(images, x)) for x in (0.453, 1, 1.297)),
        *((operations.Contrast(x), lambda images, x=x: F.adjust_contrast(images, x)) for x in (0.703, 1, 1.297)),
        *((operations.Saturation(x), lambda images, x=x: F.adjust_saturation(images, x)) for x in (0.703, 1, 1.297)),
        *((operations.Hue(x), lambda images, x=x: F.adjust_hue(images, x)) for x in (-0.11, -0.004, 0, 0.03, 0.11)),
        *(
            (operations.GaussianBlur(size, sigma), lambda images, a=size, b=sigma: F.gaussian_blur(images, a, b))
            for size, sigma in ((3, 0.8), (5, 1.1), (7, 0.1), (7, 2.0))
        ),
    ],
    ids=lambda value: "v2" if hasattr(value, "__name__") else repr(value),
)
def test_operation_matches_torchvision_within_one_level(operation, reference):
    errors = operation(Frames(NOISE)).images - apply_reference(reference)
    assert abs(errors).max() <= 1
    assert abs(errors.mean()) < 0.1


@pytest.mark.parametrize("mode", [InterpolationMode.NEAREST, InterpolationMode.BILINEAR])
@pytest.mark.parametrize(
    ("angle", "translation", "scale"), [(9.3, (0.1, -0.07), 0.81), (-6.1, (0, 0), 1), (0, (-0.04, 0.03), 1.13)]
)
def test_affine_matches_torchvision(angle, translation, scale, mode):
    pixel_translation = [round(translation[0] * WIDTH), round(translation[1] * HEIGHT)]

    def transform_reference(images):
        return F.affine(images, angle, pixel_translation, scale, [0, 0], mode, fill=0)

    flag = cv2.INTER_NEAREST if mode is InterpolationMode.NEAREST else cv2.INTER_LINEAR
    actual = operations.Affine(angle, translation, scale, flag)(Frames(NOISE)).images
    errors = abs(actual - apply_reference(transform_reference))
    coverage = apply_reference(transform_reference, np.full_like(NOISE, 255))
    # torchvision attenuates partly covered border pixels twice. OpenCV 4 quantises coordinates to 1/32 pixel.
    assert (errors[coverage == 255] <= 8).mean() > 0.99
    assert actual[coverage == 0].sum() <= 0.001 * actual.sum()


@pytest.mark.parametrize("operation", [operations.HorizontalFlip(), operations.Affine(9, (0.1, -0.07), 1.2)], ids=repr)
def test_landmark_and_mask_follow_the_image(operation):
    image = cv2.circle(np.zeros((HEIGHT, WIDTH, 3), np.uint8), (20, 30), 6, (255, 255, 255), -1)
    output = operation(Frames(image[None], np.array([[[20.0, 30.0]]]), image[..., 0].astype(np.float32)))
    for weights in (output.images[0, ..., 0], output.mask):
        moments = cv2.moments(weights)
        centroid = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
        assert output.landmarks[0, 0] == pytest.approx(centroid, abs=0.2)
    assert set(np.unique(output.mask)) == {0, 255}


@pytest.mark.parametrize("sigma", [0.6, 2.56, 9.7])
def test_blur_image_matches_opencv_default_kernel(sigma):
    errors = operations.blur_image(NOISE[0], sigma).astype(int) - cv2.GaussianBlur(NOISE[0], (0, 0), sigma)
    assert abs(errors).max() <= 2
