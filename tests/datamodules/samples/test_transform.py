"""`samples.transform`, and the landmarks and masks of extra batch keys."""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from torchvision.transforms import v2

from datamodules.corpora.demo import Demo
from datamodules.errors import DataError
from datamodules.faces.settings import FaceSettings
from datamodules.samples.augment import Frames
from datamodules.samples.frames import FrameDataModule
from datamodules.samples.paired import PairedFrameDataModule
from datamodules.samples.sequences import SequenceDataModule
from datamodules.samples.transform import SeededTransform

LANDMARKS = np.array([[24.5, 26.5], [40.5, 26.5], [32.5, 33.5], [26.5, 41.5], [38.5, 41.5]])


def demo(kind, **settings):
    return kind(Demo(people=8, frames=64), **{"size": 64, "faces": FaceSettings(size=128), "batch_size": 8} | settings)


def first(data):
    return next(iter(data.train_dataloader()))


@pytest.fixture(params=["torchvision", "albumentations"])
def geometric(request, monkeypatch):
    if request.param == "torchvision":
        turn = v2.RandomAffine(30, translate=(0.1, 0.1), scale=(0.9, 1.2), interpolation=v2.InterpolationMode.BILINEAR)
        return v2.Compose([v2.RandomHorizontalFlip(), turn])
    monkeypatch.setenv("NO_ALBUMENTATIONS_UPDATE", "1")
    albumentations = pytest.importorskip("albumentations")
    turn = albumentations.Affine((0.9, 1.2), (-0.1, 0.1), rotate=(-30, 30), border_mode=cv2.BORDER_REFLECT_101, p=1)
    return albumentations.Compose([albumentations.HorizontalFlip(), turn])


def test_frames_landmarks_and_mask_move_together_and_left_stays_left(geometric):
    image = np.zeros((64, 64, 3), np.uint8)
    for number, (x, y) in enumerate(LANDMARKS.astype(int)):
        cv2.circle(image, (x, y), 3, (255, 50 * number, 0), -1)
    frames = Frames(np.stack([image] * 2), np.stack([LANDMARKS / 64] * 2), image[..., 0].astype(np.float32))
    left_eyes = set()
    for seed in range(12):
        moved = SeededTransform(geometric, seed)(frames)
        assert np.array_equal(*moved.images)
        x, y = (moved.landmarks[1] * 64).astype(int).T
        assert moved.images[0, y, x, 0].tolist() == moved.mask[y, x].tolist() == [255] * 5
        assert x[0] < x[1] and x[3] < x[4]
        left_eyes.add(int(moved.images[0, y[0], x[0], 1]))
    assert left_eyes == {0, 50}  # Mirrored, the other eye is on the left.


@pytest.mark.parametrize("kind", [FrameDataModule, PairedFrameDataModule, SequenceDataModule])
def test_transform_changes_training_batches_only(kind):
    plain = demo(kind, augment=False, size=32)
    flipped = demo(kind, augment=False, size=32, transform=[v2.RandomHorizontalFlip(1), v2.RandomInvert(1)])
    assert torch.equal(first(flipped)["images"], 255 - first(plain)["images"].flip(-1))
    assert torch.equal(*(next(iter(data.test_dataloader()))["images"] for data in (plain, flipped)))


def test_transform_follows_the_seed_and_leaves_the_global_random_state_alone():
    def images(workers):
        settings = {"source_paired": True, "self_blend": 1.0, "workers": workers}
        return first(demo(FrameDataModule, transform=v2.ColorJitter(0.5), **settings))["images"]

    state, here = torch.get_rng_state(), images(0)
    assert torch.equal(state, torch.get_rng_state())
    assert torch.equal(here, images(1))
    corners = here[:, :, 0, 0]
    assert torch.equal(corners[::2], corners[1::2])


class WithMasks(FrameDataModule):
    def extra_keys(self, sample):
        return {"mask": sample.blend_mask, "points": sample.landmarks, "half": sample.move_mask(np.array([[1, 0]]))}


def test_extra_keys_get_landmarks_and_masks_where_the_augmented_image_has_them():
    settings = {"source_paired": True, "self_blend": 1.0}
    plain, flipped = (first(demo(WithMasks, transform=v2.RandomHorizontalFlip(p), **settings)) for p in (0, 1))
    assert plain["half"][0, 0].tolist() == flipped["half"][0, 0].flip(0).tolist() == [1] * 32 + [0] * 32
    assert flipped["points"][:, 0, 0] == pytest.approx(1 - plain["points"][:, 1, 0], abs=1e-5)

    batch = first(demo(WithMasks, augment=True, transform=v2.RandomAffine(40, (0.2, 0.2)), **settings))
    assert not batch["mask"][::2].any()
    changed = (batch["images"][::2].int() - batch["images"][1::2]).abs().amax(1) > 2
    assert changed.flatten(1).any(1).all()
    assert not changed[batch["mask"][1::2] == 0].any()
    x, y = (batch["points"][1::2, 3:].mean(1) * 64).long().T  # the mouth, which every outline holds
    assert (batch["mask"][1::2][range(4), y, x] > 0.2).all()


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (v2.ToDtype(torch.float32, scale=True), "must stay uint8"),
        (v2.RandomCrop(48), "turns 64x64x3 images into 48x48x3"),
        (v2.RandAugment(), "failed on a sample's images and landmarks"),
    ],
)
def test_transform_that_cannot_work_is_refused_before_any_video_is_read(transform, message):
    with pytest.raises(DataError, match=message):
        demo(PairedFrameDataModule, transform=transform).check_settings()


def test_transformed_images_get_no_cached_features(frametell):
    transform = "samples.transform={_target_: torchvision.transforms.v2.RandomErasing}"
    words = ("train", "experiment=frame_xception", "scale=smoke", "cache=cache")
    frametell(*words, transform)
    assert not list(Path("cache").glob("features/*"))
