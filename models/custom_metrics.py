"""The torchmetrics `Metric` objects that a user adds, as the `metrics` setting or an argument of `ScoreCollector`."""

import copy
import math
from collections.abc import Mapping
from typing import Literal, get_args

import numpy as np
import torch
from torchmetrics import Metric
from torchmetrics.classification import BinaryPrecisionRecallCurve
from torchmetrics.regression import KendallRankCorrCoef, SpearmanCorrCoef

from models.errors import ModelError
from models.metrics import Calibration, LabelledLogits, validate_metric_name
from models.torch_metrics import evaluate_metric

InputType = Literal["ranks", "predictions", "scores", "logits"]
DEFAULT_THRESHOLD = 0.5  # torchmetrics' default


class MetricAdapter:
    """Wraps a torchmetrics `Metric` as a function of `LabelledLogits`. Label 1 is fake.

    Args:
        metric: A metric with `update(preds, target)` and a scalar result.
        input_type: What `preds` holds. `ranks` are the logits' ranks in [0, 1], `predictions` are 0 or 1 at the fitted
            threshold, `scores` are calibrated probabilities, and `logits` are the model's outputs. The default is
            inferred from `metric`.
    """

    def __init__(self, metric: Metric, input_type: InputType | None = None) -> None:
        self.metric, self.input_type = metric, input_type or _infer_input_type(metric)

    def __call__(self, rows: LabelledLogits) -> float | None:
        if self.input_type == "ranks" and not rows.has_both_classes:
            return None
        metric = copy.deepcopy(self.metric).cpu()
        is_regression = any(type(part).__module__.startswith("torchmetrics.regression") for part in metric.modules())
        result = evaluate_metric(metric, self._get_inputs(rows), rows.fake.astype(float if is_regression else int))
        if isinstance(self.metric, BinaryPrecisionRecallCurve) and isinstance(result, tuple) and len(result) == 2:
            result = result[0]  # BinaryRecallAtFixedPrecision and its relatives return (value, threshold).
        is_tensor = isinstance(result, torch.Tensor)
        if not (result.numel() == 1 if is_tensor else isinstance(result, int | float | np.number)):
            description = f"a tensor of shape {list(result.shape)}" if is_tensor else f"a {type(result).__name__}"
            raise ModelError(f"compute() must return a scalar; got {description}")
        return float(result) if math.isfinite(result) else None

    def _get_inputs(self, rows: LabelledLogits) -> np.ndarray:
        match self.input_type:
            case "ranks":
                return rows.ranks
            case "predictions":
                return rows.predictions.astype(float)
            case "scores":
                return rows.calibration.score(rows.logits)
            case "logits":
                return rows.logits


def _infer_input_type(metric: Metric) -> InputType:
    modules = list(metric.modules())
    if any(map(_is_ranking_metric, modules)):
        return "ranks"
    # With the default threshold, a metric uses the same predictions as the built-in accuracy and F1.
    has_default_threshold = any(getattr(module, "threshold", None) == DEFAULT_THRESHOLD for module in modules)
    return "predictions" if has_default_threshold else "scores"


def _is_ranking_metric(module: torch.nn.Module) -> bool:
    if isinstance(module, BinaryPrecisionRecallCurve):
        return module.thresholds is None  # Explicit thresholds are probabilities.
    return isinstance(module, SpearmanCorrCoef | KendallRankCorrCoef)


def adapt_metrics(metrics: Mapping[str, Metric | MetricAdapter]) -> dict[str, MetricAdapter]:
    """Wrap each metric and evaluate it on example data, so that an invalid one raises before training."""
    example = LabelledLogits(np.linspace(-3, 3, 12), np.arange(12) % 3 > 0, Calibration())
    adapters = {}
    for name, metric in metrics.items():
        validate_metric_name(name)
        wrapped = metric.metric if isinstance(metric, MetricAdapter) else metric
        if not isinstance(wrapped, Metric):
            raise ModelError(f"metrics.{name} must be a torchmetrics Metric; got {type(wrapped).__name__}.")
        adapter = adapters[name] = metric if isinstance(metric, MetricAdapter) else MetricAdapter(metric)
        if adapter.input_type not in get_args(InputType):
            choices = ", ".join(get_args(InputType))
            raise ModelError(f"the input type of metrics.{name} must be one of {choices}; got {adapter.input_type!r}.")
        try:
            adapter(example)
        except Exception as error:
            raise ModelError(
                f"metrics.{name} ({type(wrapped).__name__}) failed on {adapter.input_type} and binary labels of shape "
                f"[N]: {' '.join(str(error).split()).rstrip('.')}."
            ) from error
    return adapters
