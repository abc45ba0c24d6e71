"""The best checkpoint's validation scores from training, so that calibration needs no second validation pass."""

from dataclasses import replace
from typing import Any, override

from lightning import Callback, LightningModule, Trainer
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from datamodules.cache import atomic, fingerprint
from datamodules.samples.base import FaceDataModule
from datamodules.samples.evaluation import Evaluation
from experiments.config.schema import Config
from experiments.storage.identity import digest, our_code
from experiments.storage.output import versions
from experiments.storage.run_folder import RunFolder
from models.detector import Detector
from models.scores import ScoreCollector, Scores


def get_sample_settings(evaluation: Evaluation) -> Evaluation:
    """Reset the settings that do not select samples. A degradation is in the prepared clips already."""
    return replace(evaluation.undegraded(), pooling="tracks", embeddings=False)


def compute_cache_key(
    checkpoint_digest: str | None, config: Config, evaluation: Evaluation, datamodule: FaceDataModule, trainer: Trainer
) -> str:
    """Hash what determines the validation logits, apart from the settings that identify the run's training."""
    clips = [(clip.digest, clip.video.label) for clip in datamodule.validation_clips()]
    samples = clips, get_sample_settings(evaluation), datamodule.frame_rate, datamodule.scoring_batch_size
    hardware = trainer.precision, trainer.strategy.root_device.type, trainer.world_size
    return fingerprint(checkpoint_digest, samples, hardware, versions(), our_code(config))


class ValidationCacheWriter(Callback):
    """Saves the scores of a validation pass, provided that it covered the same inputs as a scoring pass."""

    def __init__(self, config: Config, run: RunFolder, datamodule: FaceDataModule, collector: ScoreCollector) -> None:
        self._config, self._run, self._datamodule, self._collector = config, run, datamodule, collector
        self._used_cached_features = False

    @override
    def on_validation_batch_start(self, *arguments: Any, **_: Any) -> None:
        # Cached features were computed in batches of another size, which changes their rounding.
        self._used_cached_features = "features" in arguments[2]

    def save_scores(self, trainer: Trainer, module: LightningModule) -> None:
        """Save the latest validation's scores. `run.best` must hold the weights that produced them."""
        if not trainer.is_global_zero:
            return
        if not self._matches_scoring(trainer, module):
            self._run.validation_cache_file.unlink(missing_ok=True)
            return
        config = self._config
        cache_key = compute_cache_key(digest(self._run.best), config, config.evaluation, self._datamodule, trainer)
        columns = {name: column for name, column in vars(self._collector.scores).items() if column is not None}
        with atomic(self._run.validation_cache_file) as partial_file:
            partial_file.write_bytes(save(columns, {"cache_key": cache_key}))

    def _matches_scoring(self, trainer: Trainer, module: LightningModule) -> bool:
        # The integer 1 is a limit of one batch.
        is_complete = isinstance(trainer.limit_val_batches, float) and trainer.limit_val_batches == 1
        is_complete &= not self._config.trainer.get("overfit_batches")
        has_default_hooks = (
            type(module).validation_step is Detector.validation_step
            and type(module).test_step is Detector.test_step
            and type(self._datamodule).val_dataloader is FaceDataModule.val_dataloader
        )
        return is_complete and has_default_hooks and not self._used_cached_features


def load_cached_scores(run: RunFolder, cache_key: str) -> Scores | None:
    """Return the saved scores, or None if the file is missing, unreadable or has another `cache_key`."""
    try:
        with safe_open(run.validation_cache_file, "pt") as file:
            if file.metadata() != {"cache_key": cache_key}:
                return None
            return Scores(**{name: file.get_tensor(name).clone() for name in file.keys()})  # noqa: SIM118 (no dict)
    except (OSError, SafetensorError, TypeError):
        return None
