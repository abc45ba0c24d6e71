"""Building a config's model, DataModule and metrics."""

import warnings
from typing import Any

from torchmetrics import Metric

from datamodules.samples.base import FaceDataModule, Videos
from experiments.config.components import TARGET, build, build_nested
from experiments.config.registry import MODULES
from experiments.config.schema import Config
from experiments.errors import ConfigError
from models.custom_metrics import MetricAdapter, adapt_metrics
from models.detector import Detector
from models.metrics import METRICS
from models.weights import without_starting_weights

SHARED_WITH_SAMPLES = ("faces", "evaluation", "cache", "seed")
INPUT_TYPE_KEY = "_input_"


def input_shape(config: Config) -> dict[str, Any]:
    return {name: config.samples[name] for name in ("size", "frames") if name in config.samples}


def build_model(config: Config, **given: Any) -> Detector:
    return build(config.model, "model", Detector, input_shape(config), **given)


def build_blank_model(config: Config) -> Detector:
    """Build a model without its starting weights, which needs no download."""
    # A user's own model may fetch weights itself, and then has only this argument to be told not to.
    blank = {"pretrained": False} if config.model.get("pretrained") is True else {}
    with without_starting_weights():
        return build_model(config, **blank)


def build_datamodule(config: Config, videos: Videos = ()) -> FaceDataModule:
    """Build the DataModule on corpora or prepared clips. Without any, it can only score the clips that it is handed."""
    shared = {name: getattr(config, name) for name in SHARED_WITH_SAMPLES}
    return build(config.samples, "samples", FaceDataModule, corpus=videos, **shared)


def build_metrics(config: Config) -> dict[str, MetricAdapter]:
    """Build and validate `config.metrics`. The config of a stored run must have passed `require_trusted`."""
    metrics = {}
    for name, component in config.metrics.items():
        arguments = {key: value for key, value in component.items() if key != INPUT_TYPE_KEY}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Metric .* will save all targets and predictions")
            metric = build_nested(arguments, f"metrics.{name}")
        metrics[name] = MetricAdapter(metric, component.get(INPUT_TYPE_KEY)) if isinstance(metric, Metric) else metric
    return adapt_metrics(metrics)


def check_monitor(config: Config) -> None:
    """Reject a `monitor` that names an unknown video or frame metric, unless the user's code may log it."""
    if config.model.get(TARGET) not in MODULES or config.trainer.get("callbacks"):
        return
    names = [*METRICS, *config.metrics]
    for prefix in ("val_video_", "val_frame_"):
        if config.monitor.startswith(prefix) and config.monitor.removeprefix(prefix) not in names:
            raise ConfigError(
                f"monitor={config.monitor} is not logged. After {prefix}, use one of: {', '.join(names)}."
            )
