"""Which frames of a test video will be scored, so that the store need keep no others."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from datamodules.faces.collection import Collection
from datamodules.faces.filling import Keep
from datamodules.faces.summary import Summary
from experiments.config.components import TARGET
from experiments.config.schema import Config
from experiments.config.stored import without_training_parts

type Scoring = tuple[Config, float | None]  # a config, and the frame rate that its model was trained at


@dataclass(frozen=True)
class _Union:
    parts: tuple[Keep, ...]

    def __call__(self, summary: Summary) -> dict[int, set[int]]:
        frames: dict[int, set[int]] = defaultdict(set)
        for part in self.parts:
            for track, some in part(summary).items():
                frames[track].update(some)
        return frames


def training_frame_rate(config: Config, collection: Collection) -> float | None:
    """Return the frame rate that a training on some clips will record."""
    from experiments.config.build import build_datamodule

    return build_datamodule(without_training_parts(config), collection).training_frame_rate()


def scored_frames(scorings: Iterable[Scoring]) -> Keep | None:
    """Return the function that gives the frames which any of the scorings reads, or None if that is not known."""
    from experiments.config.build import build_datamodule

    parts = []
    for config, frame_rate in scorings:
        if "." in config.samples[TARGET]:  # The user's own DataModule may read any frame.
            return None
        datamodule = build_datamodule(without_training_parts(config))
        datamodule.frame_rate = datamodule.frame_rate or frame_rate
        parts.append(datamodule.scored_frames([config.evaluation]))
    return _Union(tuple(parts))
