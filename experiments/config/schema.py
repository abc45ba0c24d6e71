"""The typed form of a run's settings."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from datamodules.corpora.corpus import Corpus
from datamodules.faces.prepare import PrepareOptions
from datamodules.faces.settings import FaceSettings
from datamodules.samples.evaluation import Evaluation
from experiments.config.components import Component, build
from experiments.config.values import flatten

# Settings that cannot change a result.
HARMLESS = (
    *("prepare.", "wandb.", "cache", "output", "executor", "reuse", "face_size_key"),
    *("samples.workers", "samples.scoring_batch_size"),
    *("trainer.enable_progress_bar", "trainer.enable_model_summary", "trainer.logger", "trainer.log_every_n_steps"),
    *("trainer.profiler", "trainer.default_root_dir"),
)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Wandb(Section):
    mode: Literal["auto", "online", "offline", "disabled"]
    project: str = Field(coerce_numbers_to_str=True)
    entity: str | None


class Config(Section):
    """Everything about one run. `configs/config.yaml` explains the keys.

    `mix` and `test` hold further corpora by name, to train on and to test on. A key that is added later needs a
    default, under which stored runs behave as they did.
    """

    experiment: str
    scale: Literal["smoke", "small", "paper"]
    preprocess: Literal["fast", "paper"]
    protocol: str = "frametell"
    seed: int = Field(ge=0, lt=2**31)
    init: str | None = None
    data: Component
    mix: dict[str, Component]
    test: dict[str, Component]
    faces: FaceSettings
    face_size_key: str = "size"
    samples: Component
    model: Component
    evaluation: Evaluation
    metrics: dict[str, Component] = Field(default_factory=dict)
    monitor: str
    monitor_mode: Literal["min", "max"] | None = None
    patience: int = Field(ge=1)
    trainer: dict[str, Any]
    prepare: PrepareOptions
    executor: Literal["local", "ray"]
    wandb: Wandb
    reuse: bool = True
    cache: str | None
    output: str | None

    @property
    def test_faces(self) -> FaceSettings:
        return self.evaluation.faces(self.faces)

    @property
    def monitored_metrics(self) -> dict[str, Component]:
        """The entries of `metrics` that `monitor` refers to. They select the checkpoint, and so affect the weights."""
        return {
            name: component
            for name, component in self.metrics.items()
            if self.monitor in (f"val_video_{name}", f"val_frame_{name}")
        }

    def without_unmonitored_metrics(self) -> "Config":
        return self.model_copy(update={"metrics": self.monitored_metrics})

    def plain(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    def identity(self) -> dict[str, Any]:
        """Return the settings that can change a result, by dotted key."""
        return {key: value for key, value in flatten(self.plain()).items() if not key.startswith(HARMLESS)}

    def corpora(self) -> dict[str, Component]:
        """Give every corpus by its key: `data`, then `mix.NAME` and `test.NAME`."""
        mixed = {f"mix.{name}": data for name, data in self.mix.items()}
        return {"data": self.data} | mixed | {f"test.{name}": data for name, data in self.test.items()}

    def training_corpora(self) -> list[Corpus]:
        return [corpus(self.data), *(corpus(data, f"mix.{name}") for name, data in self.mix.items())]


def corpus(data: Component, key: str = "data") -> Corpus:
    return build({name: value for name, value in data.items() if name != "name"}, key, Corpus)  # type: ignore[type-abstract]
