"""The files of a run folder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from datamodules.progress import say, some
from experiments.config.schema import Config
from experiments.config.stored import without_training_parts
from experiments.config.trust import require_trusted
from experiments.errors import ConfigError
from experiments.storage import migrations
from experiments.storage.folders import read_config, read_record, write_config
from experiments.storage.identity import digest, user_code
from models.metrics import Calibration


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def marker(self) -> Path:
        return self.path / "run.json"

    @property
    def config_file(self) -> Path:
        return self.path / "config.yaml"

    @property
    def logs(self) -> Path:
        """Where the user's own loggers and callbacks write."""
        return self.path / "logs"

    @property
    def best(self) -> Path:
        return self.path / "checkpoints" / "best.ckpt"

    @property
    def last(self) -> Path:
        return self.path / "checkpoints" / "last.ckpt"

    @property
    def sample_weights(self) -> Path:
        """A copy of the flow network's weights, where the run used one."""
        return self.path / "checkpoints" / "samples.pth"

    @property
    def validation_cache_file(self) -> Path:
        """The validation scores of `best`, as computed during training."""
        return self.path / "checkpoints" / "validation.safetensors"

    @property
    def calibration_file(self) -> Path:
        return self.path / "calibration.json"

    @property
    def error_file(self) -> Path:
        return self.path / "error.txt"

    @property
    def training_file(self) -> Path:
        """The record of a finished training. It is written last."""
        return self.path / "training.json"

    @property
    def seen_file(self) -> Path:
        """The sources and digests of the videos that the run trained and validated on."""
        return self.path / "seen.json"

    def write_config(self, config: Config) -> None:
        write_config(self.config_file, config)

    def stored_config(self) -> Config:
        """Read the config as it was trained. Nothing that it names may be built without `require_trusted`."""
        return read_config(self.config_file)

    def stored_files(self, files: dict[str, str]) -> dict[str, str]:
        """Return the digests that the run's files had in training. `files` holds those of today."""
        return dict(migrations.stored_files(read_record(self.marker), self.marker.stat().st_mtime, files))

    def is_started(self) -> bool:
        return self.marker.exists() and (self.config_file.exists() or self.best.exists() or self.last.exists())

    def forget_training(self) -> None:
        for file in (self.training_file, self.last, self.best, self.validation_cache_file, self.calibration_file):
            file.unlink(missing_ok=True)

    def is_trained(self) -> bool:
        """Say whether the training has ended and its checkpoint is still there."""
        return self.training_file.exists() and self.best.exists()

    def require_finished(self) -> None:
        if not self.marker.is_file():
            runs = sorted((self.path / "runs").glob("*/run.json"))
            hint = f"It is a sweep: name one of its runs, such as {runs[0].parent}." if runs else "It has no run.json."
            raise ConfigError(f"{self.path} is no run folder. {hint}")
        read_record(self.marker)
        if self.training_file.exists() and not self.best.exists():
            raise ConfigError(f"{self.best} is missing. Put it back, or run the command again to train it again.")
        if not (self.is_trained() and self.calibration_file.exists()):
            raise ConfigError(f"{self.path} has no finished training. Run its command again to resume it.")
        self.require_own_checkpoint(by_digest=True)

    def require_own_checkpoint(self, by_digest: bool) -> None:
        """Refuse a checkpoint that is not the one which was calibrated. Its size is the quick test."""
        training = self.training()
        if not training["checkpoint"]:
            return
        same_size = self.best.stat().st_size == training["checkpoint_bytes"]
        if not same_size or (by_digest and digest(self.best) != training["checkpoint"]):
            raise ConfigError(
                f"{self.best} is damaged, or is not this run's checkpoint. Put the right one back, or delete it and "
                "run the command again to train again."
            )

    def read_config(self) -> Config:
        """Read the config of a run that is ready to score, with a model and a DataModule that are safe to build."""
        self.require_finished()
        config = without_training_parts(self.framed(self.stored_config()))
        require_trusted([config.model, config.samples], self.path)
        code = user_code(config)
        if changed := [name for name, before in self.stored_files(code).items() if code.get(name, before) != before]:
            say(f"The code of {some(changed)} has changed since {self.path} was trained. Today's code scores it.")
        if self.sample_weights.exists():
            config.samples["weights"] = str(self.sample_weights)
        return config

    def framed(self, config: Config) -> Config:
        """Make a config cut faces as the training did. A run on face crops took its framing from those."""
        framing = self.training().get("framing") if self.training_file.exists() else None
        if not framing:
            return config
        faces = replace(config.faces, **framing | {"shift": tuple(framing["shift"])})
        return config.model_copy(update={"faces": faces})

    def failure(self) -> str | None:
        """Say why the last attempt failed, if it did."""
        lines = self.error_file.read_text(encoding="utf-8").splitlines() if self.error_file.exists() else []
        return lines[-1] if lines else None

    def calibrations(self) -> dict[str, Calibration]:
        record = read_record(self.calibration_file)
        return {level: Calibration(**record[level]) for level in ("video", "frame")}

    def trained_on(self) -> str:
        """Say in a sentence what the model is, and what it learnt from."""
        config, training, parts = self.stored_config(), self.training(), []
        for corpus in training["trained_on"]:
            name = (
                f"the synthetic {corpus['corpus']}, which tells nothing about real deepfakes"
                if corpus["synthetic"]
                else corpus["corpus"]
            )
            parts.append(f"{videos_text(corpus)} of {name}")
        data = " and ".join(parts) or "data that Frametell has no record of"
        model = f"The model is {config.experiment} at scale {config.scale}, trained on {data}."
        return f"{model} It was validated on {training['validated_on']:,} videos."

    def training(self) -> dict[str, Any]:
        return read_record(self.training_file)


def videos_text(corpus: dict[str, Any], join: Callable[[list[str]], str] = ", ".join) -> str:
    """Count the videos of one corpus that a run was trained on. A corpus without methods calls them all `fake`."""
    methods = f" ({join(corpus['methods'])})" if set(corpus["methods"]) - {"fake"} else ""
    return f"{corpus['real']:,} real and {corpus['fake']:,} fake videos{methods}"
