"""`samples.transform`: applying a recipe's transform, or the user's torchvision v2 or albumentations one."""

import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from datamodules.errors import DataError
from datamodules.samples.augment import MIRRORED_LANDMARKS, Frames, Step, augmented

Transform = Callable[..., Any]


class RecipeTransform(ABC):
    """A random sequence of the OpenCV operations in `operations.py`."""

    @abstractmethod
    def sample_steps(self, random: np.random.Generator) -> Iterator[Step]:
        """Yield one sample's operations, with their random parameters fixed."""

    def transform_frames(self, frames: Frames, seed: int) -> Frames:
        """Apply the operations of `seed` to frames whose landmarks are in pixels."""
        return augmented(frames, _sample_steps(self, seed))

    def __call__(self, images: torch.Tensor, *targets: Any) -> Any:
        """Act as a torchvision v2 transform, so that `v2.Compose` and `v2.RandomApply` can contain this one.

        Args:
            images: [..., 3, H, W] uint8, on the CPU.
            targets: `KeyPoints` and [H, W] `Mask`s are transformed. Any other value is returned unchanged.
        """
        from torchvision import tv_tensors

        if not isinstance(images, torch.Tensor) or images.dtype != torch.uint8:
            actual_type = images.dtype if isinstance(images, torch.Tensor) else type(images).__name__
            raise TypeError(f"{type(self).__name__} expects images as a uint8 tensor; got {actual_type}.")
        seed = int(torch.randint(2**62, ()))
        frames = Frames(images.reshape(-1, *images.shape[-3:]).movedim(1, -1).contiguous().numpy())

        def transform_target(target: Any) -> Any:
            if not isinstance(target, tv_tensors.KeyPoints | tv_tensors.Mask):
                return target
            field_name = "mask" if isinstance(target, tv_tensors.Mask) else "landmarks"
            moved = self.transform_frames(replace(frames, **{field_name: target.float().numpy()}), seed)
            return tv_tensors.wrap(torch.from_numpy(getattr(moved, field_name)).to(target.dtype), like=target)

        output = torch.from_numpy(self.transform_frames(frames, seed).images).movedim(-1, 1).reshape(images.shape)
        if isinstance(images, tv_tensors.TVTensor):
            output = tv_tensors.wrap(output, like=images)
        return (output, *map(transform_target, targets)) if targets else output


@dataclass(frozen=True)
class SeededTransform:
    """A transform with the seed of its random choices. It leaves the global random state as it was."""

    transform: Transform
    seed: int

    def __call__(self, frames: Frames) -> Frames:
        sides = np.array(frames.images.shape[2:0:-1])
        # All transforms count in pixels, from the centre of the first one.
        in_pixels = frames if frames.landmarks is None else replace(frames, landmarks=frames.landmarks * sides - 0.5)
        try:
            if isinstance(self.transform, RecipeTransform):
                result = self.transform.transform_frames(in_pixels, self.seed)
            else:
                apply = _albumentations if hasattr(self.transform, "set_random_state") else _torchvision
                result = apply(self.transform, self.seed, in_pixels)
        except Exception as error:  # This is the user's code, which may raise anything.
            inputs = "images" + " and landmarks" * (frames.landmarks is not None)
            raise DataError(
                f"samples.transform failed on a sample's {inputs} ({type(error).__name__}: "
                f"{' '.join(str(error).split())}). Use a torchvision v2 or albumentations transform that takes them."
            ) from error
        _check_images(result.images, frames.images)
        if frames.landmarks is None or result.landmarks is None:
            return result
        landmarks = (result.landmarks + 0.5) / sides
        mirrored = _orientation(landmarks) * _orientation(frames.landmarks) < 0
        return replace(result, landmarks=landmarks[:, MIRRORED_LANDMARKS] if mirrored else landmarks)


@lru_cache(4)  # A source-paired fake follows its original, with the same seed.
def _sample_steps(transform: RecipeTransform, seed: int) -> tuple[Step, ...]:
    return tuple(transform.sample_steps(np.random.default_rng(seed)))


def _torchvision(transform: Transform, seed: int, frames: Frames) -> Frames:
    from torchvision import tv_tensors

    images = torch.from_numpy(frames.images.copy()).movedim(-1, 1)  # A transform may work in place.
    inputs: dict[str, torch.Tensor] = {"images": tv_tensors.Image(images)}
    if frames.landmarks is not None:
        inputs["landmarks"] = tv_tensors.KeyPoints(frames.landmarks.astype(np.float32), canvas_size=images.shape[2:])
    if frames.mask is not None:
        inputs["mask"] = tv_tensors.Mask(frames.mask)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        outputs = transform(*inputs.values())
    results = dict(zip(inputs, outputs if len(inputs) > 1 else [outputs], strict=True))
    results["images"] = results["images"].movedim(1, -1).contiguous()
    return Frames(**{name: tensor.numpy() for name, tensor in results.items()})


def _albumentations(transform: Transform, seed: int, frames: Frames) -> Frames:
    import albumentations

    inputs: dict[str, Any] = {} if frames.mask is None else {"mask": frames.mask}
    keypoint_params = None
    if frames.landmarks is not None:
        points = frames.landmarks.reshape(-1, 2)
        inputs |= {"keypoints": points, "numbers": list(range(len(points)))}
        keypoint_params = albumentations.KeypointParams("xy", label_fields=["numbers"], remove_invisible=False)
    pipeline, outputs = albumentations.Compose([transform], keypoint_params=keypoint_params), []
    for image in frames.images:
        # `set_random_seed` would give each part of a Compose the same numbers, so that all would fire together.
        pipeline.set_random_state(np.random.default_rng(seed), random.Random(seed))
        outputs.append(pipeline(image=image.copy(), **inputs))
    first, landmarks = outputs[0], None
    if frames.landmarks is not None:
        # A reflecting border adds mirrored copies of each point. Of all copies, the face's own is the most central.
        points, numbers = np.asarray(first["keypoints"]), np.asarray(first["numbers"])
        order = np.linalg.norm(points - np.array(frames.images.shape[2:0:-1]) / 2, axis=1).argsort()
        landmarks = points[order][np.unique(numbers[order], return_index=True)[1]].reshape(frames.landmarks.shape)
    return Frames(np.stack([output["image"] for output in outputs]), landmarks, first.get("mask"))


def _check_images(after: np.ndarray, before: np.ndarray) -> None:
    if after.dtype != np.uint8:
        raise DataError(
            f"samples.transform returns {after.dtype} images, but they must stay uint8: the model normalises them, in "
            "scoring too. Remove Normalize, ToDtype and the like."
        )
    if after.shape != before.shape:
        sizes = ["x".join(map(str, images.shape[1:])) for images in (before, after)]
        raise DataError(
            f"samples.transform turns {sizes[0]} images into {sizes[1]}, but they must keep their shape, as scoring "
            "does not use the transform. Set the size with samples.size."
        )


def _orientation(landmarks: np.ndarray) -> float:
    """Return the signed area between the eyes and the mouth. Its sign changes when the face is mirrored."""
    face = landmarks[0]
    return float(np.linalg.det([face[1] - face[0], face[3] + face[4] - face[0] - face[1]]))
