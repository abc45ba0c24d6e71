"""What names a training and its results, so that nothing stale is returned and nothing is trained twice.

A training is named by all that can change its weights: its settings, its training and validation videos, its starting
weights, and the user's code that it runs. Where it runs and what it is tested on are no part of that, and neither
are the metrics, except for the monitored one.
"""

import os
import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from datamodules.cache import file_digest, fingerprint
from datamodules.faces.collection import Collection, data_hash
from datamodules.faces.prepare import Clip
from experiments.config.components import TARGET, targets
from experiments.config.registry import MODULES
from experiments.config.schema import Config
from experiments.config.sources import module_digest, source_digests
from experiments.config.values import flatten
from experiments.errors import ConfigError

# Where the videos lie. Their content is hashed instead.
LOCATION = re.compile(r"(data|(mix|test)\.[^.]+)\.(root|file)")
# Names for the settings, which are compared themselves.
LABEL = re.compile(r"experiment|scale|preprocess|protocol|(data|(mix|test)\.[^.]+)\.name")
HARDWARE = re.compile(
    r"trainer\.(accelerator|devices|strategy(\..*)?|num_nodes)|model\.(compile|activation_checkpointing)"
)
TEST_ONLY = re.compile(r"test\..*|evaluation\.(degradation|level|embeddings)")


def _settings(config: Config, *left_out: re.Pattern[str]) -> dict[str, Any]:
    return {key: value for key, value in config.identity().items() if not any(one.fullmatch(key) for one in left_out)}


def command_settings(config: Config) -> dict[str, Any]:
    """Return all that tells one command's folder from another's."""
    return _settings(config, HARDWARE) | file_digests(config)


def training_settings(config: Config) -> dict[str, Any]:
    return _settings(config.without_unmonitored_metrics(), LOCATION, LABEL, HARDWARE, TEST_ONLY)


def scoring_settings(config: Config) -> dict[str, Any]:
    settings = _settings(config, LOCATION, LABEL, HARDWARE)
    parts = ("data.", "test.", "evaluation.", "faces.", "samples.", "model.", "trainer.precision")
    settings = {key: value for key, value in settings.items() if key.startswith(parts) and not key.endswith(".weights")}
    return settings | _get_metric_settings(config)


def _get_metric_settings(config: Config) -> dict[str, Any]:
    """Return the `metrics.*` settings, and the digests of the user's modules that define those metrics."""
    settings = flatten(config.metrics, "metrics.")
    for target in sorted(set(targets(config.metrics))):
        digests = source_digests(target, even_installed=False)
        settings |= {f"metrics._source_.{module}": source_digest for module, source_digest in digests.items()}
    return settings


def differences(before: Mapping[str, Any], now: Mapping[str, Any]) -> list[str]:
    absent = object()
    return sorted(key for key in {*before, *now} if before.get(key, absent) != now.get(key, absent))


def locations(config: Config) -> dict[str, str | None]:
    return {key: value for key, value in config.identity().items() if LOCATION.fullmatch(key)}


def is_same_place(before: Config, now: Config) -> bool:
    """Say whether each corpus lies where it did, or has left the place where it was."""
    places = locations(now)
    return all(path == places.get(key) or (path and not Path(path).exists()) for key, path in locations(before).items())


def file_digests(config: Config) -> dict[str, str]:
    """Hash the files that the settings name, by key, and the user's modules that training runs, by module name."""
    digests = {}
    for key, value in config.identity().items():
        if key.startswith(("model.", "samples.")) and isinstance(value, str) and os.path.isfile(value):  # noqa: PTH113 (Path raises on a long name)
            digests[key] = digest(Path(value))
    if config.init:
        start = Path(config.init)
        file = start / "checkpoints" / "best.ckpt" if start.is_dir() else start
        if not file.is_file():
            raise ConfigError(f"init needs a finished run or a checkpoint file, and there is no {file}.")
        digests["init"] = digest(file)
    return digests | user_code(config)


def user_code(config: Config) -> dict[str, str]:
    parts = [config.model, config.samples, config.trainer.get("callbacks"), config.monitored_metrics]
    classes = {part.get(TARGET) for part in (config.model, config.samples)}
    digests: dict[str, str] = {}
    for target in sorted(set(targets(parts)) - MODULES.keys()):
        digests |= source_digests(target, even_installed=target in classes)
    return digests


def our_code(config: Config) -> dict[str, str]:
    """Hash the modules of our own model and DataModule. An upgrade changes them, so they do not name the training."""
    modules = [MODULES[part[TARGET]] for part in (config.model, config.samples) if part.get(TARGET) in MODULES]
    return {module: module_digest(module) for module in modules}


def digest(file: Path) -> str:
    status = file.stat()
    return _digest(file, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(1024)
def _digest(file: Path, *_state: int) -> str:
    return file_digest(file)


def training_hash(collection: Collection, source_paired: object) -> str:
    clips = [*collection.clips["train"], *collection.clips["val"]]
    return fingerprint(data_hash(clips), [clip.video.sources for clip in clips] if source_paired else None)


def validation_hash(collection: Collection) -> str:
    return fingerprint(sorted((clip.digest, clip.video.label) for clip in collection.clips["val"]), collection.leaky)


def scored_hash(clips: Sequence[Clip]) -> str:
    return fingerprint(data_hash(clips), [(clip.video.method, clip.video.group) for clip in clips])
