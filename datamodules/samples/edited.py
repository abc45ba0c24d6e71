"""Clips whose crops are changed as they are read, in memory: self-blended, degraded, or both."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from datamodules.faces.crops import crops_of
from datamodules.faces.prepare import Clip
from datamodules.faces.summary import Track
from datamodules.samples.blend import STYLES, BlendStyle, SelfBlend
from datamodules.video.levels import LEVELS, Degradation

SELF_BLEND = "self_blend"
DEGRADED_SHARE = 0.5
# A sample's frames are chosen before they are read, so none can be dropped.
TRAINING_KINDS = tuple(kind for kind in LEVELS if kind != "dropped_frames")


@dataclass(frozen=True, slots=True, eq=False)
class EditedClip(Clip):
    """A clip with the changes to make to its images when they are read.

    Attributes:
        backdrop: For a clip that is not blended, the blend whose background it must match.
    """

    blend: SelfBlend | None
    degradation: Degradation | None
    seed: int
    backdrop: SelfBlend | None = None

    def edit(self, images: list[np.ndarray], track: Track, frames: np.ndarray) -> list[np.ndarray]:
        if self.blend:
            landmarks = crops_of(self).landmarks(track.id, frames)
            images = list(map(self.blend.image, images, landmarks, frames.tolist()))
        if self.backdrop:
            images = list(map(self.backdrop.background, images, frames.tolist()))
        if self.degradation:
            from datamodules.video.degrade import degraded

            images = [image for _, image in degraded(enumerate(images), self.degradation, self.seed)]
        return images


@dataclass(frozen=True)
class ClipTransform:
    """Self-blends and degrades clips. A fake and its original get the same degradation from the same seed."""

    blend_varies: bool = False
    degrade: bool = False
    blend_styles: tuple[BlendStyle, ...] = ("plain",)

    def apply(self, clip: Clip, seed: tuple[int, ...], blended: bool) -> Clip:
        if not (blended or self.degrade or "sbi" in self.blend_styles):
            return clip
        blend, degradation, degradation_seed = _sample_edits(self, seed)
        return EditedClip(
            clip.index,
            replace(clip.video, label="fake", method=SELF_BLEND) if blended else clip.video,
            clip.file,
            clip.digest,
            clip.summary,
            blend=blend if blended else None,
            backdrop=None if blended else blend,
            degradation=degradation,
            seed=degradation_seed,
        )


@lru_cache(1)  # A source-paired fake follows its original, with the same seed.
def _sample_edits(transform: ClipTransform, seed: tuple[int, ...]) -> tuple[SelfBlend, Degradation | None, int]:
    """Return the blend, the degradation and the degradation's seed."""
    style = transform.blend_styles[np.random.default_rng([*seed, 3]).integers(len(transform.blend_styles))]
    random = np.random.default_rng([*seed, 1])
    degradation = TRAINING_KINDS[random.integers(len(TRAINING_KINDS))], int(random.integers(1, 6))
    is_degraded = transform.degrade and random.random() < DEGRADED_SHARE
    blend = STYLES[style]((*seed, 2), transform.blend_varies)
    return blend, degradation if is_degraded else None, int(random.integers(2**31))
