"""The recipes' transforms against the torchvision v2 pipelines of version 0.2.0."""

from collections import Counter, defaultdict
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from scipy import stats
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from datamodules.corpora.demo import Demo
from datamodules.faces.settings import FaceSettings
from datamodules.samples import operations
from datamodules.samples.augment import Frames
from datamodules.samples.paired import PairedFrameDataModule
from datamodules.samples.recipe_transforms import DeepfakeBenchTransform, FramingTransform, GenDTransform, SBITransform
from datamodules.samples.transform import SeededTransform

SIDE, SAMPLE_COUNT, MIN_P_VALUE = 224, 4000, 1e-4
INTERPOLATION_FLAGS = {InterpolationMode.NEAREST: cv2.INTER_NEAREST, InterpolationMode.BILINEAR: cv2.INTER_LINEAR}
COLOR_OPERATIONS = ("Brightness", "Contrast", "Saturation", "Hue")  # in the order of ColorJitter's `fn_idx`
LANDMARKS = np.array([[24.5, 26.5], [40.5, 26.5], [32.5, 33.5], [26.5, 41.5], [38.5, 41.5]])


class RandomJPEG(v2.Transform):
    def make_params(self, flat_inputs):
        return {"quality": torch.randint(40, 101, ()).item()}


def apply_randomly(probability, transform):
    return v2.RandomApply([transform], probability)


REFERENCE_PIPELINES = {
    GenDTransform: [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(10, (0.1, 0.1), (0.9, 1.1), interpolation=InterpolationMode.NEAREST),
        apply_randomly(0.1, v2.GaussianBlur(7, sigma=(0.1, 2.0))),
        v2.ColorJitter(brightness=0.1, contrast=0.1),
        RandomJPEG(),
    ],
    DeepfakeBenchTransform: [
        v2.RandomHorizontalFlip(),
        apply_randomly(0.5, v2.RandomRotation(10, InterpolationMode.BILINEAR)),
        apply_randomly(0.5, v2.RandomChoice([v2.GaussianBlur(size, sigma=0.15 * size + 0.35) for size in (3, 5, 7)])),
        apply_randomly(
            0.5,
            v2.RandomChoice(
                [v2.ColorJitter(brightness=0.1, contrast=0.1), v2.ColorJitter(0.1, saturation=0.3, hue=20 / 180)]
            ),
        ),
        apply_randomly(0.5, RandomJPEG()),
    ],
    SBITransform: [
        v2.RandomHorizontalFlip(),
        apply_randomly(0.3, v2.ColorJitter(saturation=0.15, hue=0.03)),
        apply_randomly(0.3, v2.ColorJitter(brightness=0.3, contrast=0.3)),
        apply_randomly(0.5, RandomJPEG()),
        v2.RandomAffine(0, (0.04, 0.04), (1.0, 1.15), interpolation=InterpolationMode.BILINEAR),
    ],
    FramingTransform: [
        v2.RandomHorizontalFlip(),
        v2.RandomAffine(10, (0.06, 0.06), (0.8, 1.25), interpolation=InterpolationMode.BILINEAR),
        apply_randomly(0.7, v2.ColorJitter(brightness=(0.45, 1.25), contrast=0.25, saturation=0.3, hue=0.03)),
        apply_randomly(0.5, RandomJPEG()),
    ],
}
parametrize_recipes = pytest.mark.parametrize("recipe", REFERENCE_PIPELINES)


def convert_to_steps(transform, params):
    """Return the operations that are equivalent to a v2 transform with sampled `params`."""
    match transform:
        case v2.RandomHorizontalFlip():
            return [operations.HorizontalFlip()]
        case v2.RandomAffine():
            translation, flag = np.divide(params["translate"], SIDE), INTERPOLATION_FLAGS[transform.interpolation]
            return [operations.Affine(params["angle"], translation, params["scale"], flag)]
        case v2.RandomRotation():
            return [operations.Affine(-params["angle"], interpolation=INTERPOLATION_FLAGS[transform.interpolation])]
        case v2.GaussianBlur():
            return [operations.GaussianBlur(transform.kernel_size[0], params["sigma"][0])]
        case v2.ColorJitter():
            names = [COLOR_OPERATIONS[index] for index in params["fn_idx"]]
            factors = {name: params[f"{name.lower()}_factor"] for name in names}
            return [getattr(operations, name)(factor) for name, factor in factors.items() if factor is not None]
    return [operations.JPEG(params["quality"])]


def sample_reference_steps(recipe, monkeypatch):
    """Run the v2 pipeline, and record the sampled parameters instead of transforming the image."""
    samples, pipeline = [], v2.Compose(REFERENCE_PIPELINES[recipe])

    def record_steps(transform, image, params):
        samples[-1] += convert_to_steps(transform, params)
        return image

    for module in [leaf for transform in pipeline.transforms for leaf in list_leaves(transform)]:
        monkeypatch.setattr(type(module), "transform", record_steps)
    image = tv_tensors.Image(torch.zeros(3, SIDE, SIDE, dtype=torch.uint8))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        for _ in range(SAMPLE_COUNT):
            samples.append([])
            pipeline(image)
    return samples


def list_leaves(transform):
    children = getattr(transform, "transforms", None)
    return [leaf for child in children for leaf in list_leaves(child)] if children else [transform]


def collect_parameters(samples):
    values = defaultdict(list)
    for step in (step for steps in samples for step in steps):
        parameters = dict(vars(step))
        if "translation" in parameters:
            parameters["x"], parameters["y"] = np.multiply(parameters.pop("translation"), SIDE).round()
        for name, value in parameters.items():
            values[type(step).__name__, name].append(round(value, 5))
    return values


@parametrize_recipes
def test_operations_and_parameters_are_distributed_as_in_torchvision(recipe, monkeypatch):
    expected = sample_reference_steps(recipe, monkeypatch)
    actual = [list(recipe().sample_steps(np.random.default_rng(seed))) for seed in range(SAMPLE_COUNT)]

    actual_counts, expected_counts = (Counter(tuple(map(type, steps)) for steps in side) for side in (actual, expected))
    table = [(actual_counts[order], expected_counts[order]) for order in actual_counts | expected_counts]
    assert stats.chi2_contingency(table).pvalue > MIN_P_VALUE
    actual_counts, expected_counts = (Counter(type(step) for x in side for step in x) for side in (actual, expected))
    assert actual_counts == pytest.approx(expected_counts, abs=0.035 * SAMPLE_COUNT)

    actual_values, expected_values = collect_parameters(actual), collect_parameters(expected)
    assert actual_values.keys() == expected_values.keys()
    for key, values in expected_values.items():
        assert stats.ks_2samp(actual_values[key], values, method="asymp").pvalue > MIN_P_VALUE, key
        bounds = min(actual_values[key]), max(actual_values[key])
        assert bounds == pytest.approx((min(values), max(values)), abs=0.015 * np.ptp(values)), key


@pytest.mark.parametrize("is_nested", [False, True])
@parametrize_recipes
def test_frames_landmarks_and_mask_share_one_draw(recipe, is_nested):
    image = np.zeros((64, 64, 3), np.uint8)
    for x, y in LANDMARKS.astype(int):
        cv2.circle(image, (x, y), 3, (255, 255, 255), -1)
    frames = Frames(np.stack([image] * 2), np.stack([LANDMARKS / 64] * 2), image[..., 0].astype(np.float32))
    transform = v2.Compose([v2.RandomApply([recipe()], 1)]) if is_nested else recipe()
    outputs = [SeededTransform(transform, seed)(frames) for seed in range(20)]
    for output in outputs:
        assert np.array_equal(*output.images)
        x, y = (output.landmarks[1] * 64).astype(int).T
        assert (output.images[0, y, x] > 0.5 * output.images.max()).all()
        assert (output.mask[y, x] == 255).all()
        assert x[0] < x[1] and x[3] < x[4]
    assert len({output.images.tobytes() for output in outputs}) > 10


def test_recipe_transform_accepts_a_single_image_tensor():
    image = torch.full((3, 20, 30), 128, dtype=torch.uint8)
    output, label = GenDTransform()(image, "fake")
    assert (output.shape, output.dtype, label) == (image.shape, torch.uint8, "fake")


def test_recipe_transform_rejects_float_images():
    with pytest.raises(TypeError, match=r"uint8 tensor; got torch\.float32"):
        GenDTransform()(torch.zeros(3, 8, 8))


@parametrize_recipes
def test_real_and_fake_draws_with_one_seed_get_identical_treatment(recipe):
    settings = {"size": 48, "faces": FaceSettings(size=128), "batch_size": 32, "augment": False, "degrade": True}
    data = PairedFrameDataModule(
        Demo(people=8, frames=64), transform=recipe(), self_blend=0.4, blend_styles=["sbi", "swap"], **settings
    )
    loader = data.train_dataloader()
    draws = [draw for draw in next(iter(loader.sampler)) if not draw.blended]
    original_batch = loader.dataset[draws]
    loader.dataset.clips = [flip_label(clip) for clip in loader.dataset.clips]
    relabelled_batch = loader.dataset[draws]
    assert torch.equal(original_batch["label"], 1 - relabelled_batch["label"])
    assert torch.equal(original_batch["images"], relabelled_batch["images"])


def flip_label(clip):
    return replace(clip, video=replace(clip.video, label="real" if clip.video.label == "fake" else "fake"))
