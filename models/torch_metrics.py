"""Evaluating a torchmetrics `Metric` on NumPy arrays, in float64 and without distributed synchronisation."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torchmetrics import Metric, classification

_DEFAULT_DTYPE_LOCK = threading.RLock()


def evaluate_standard_metric(class_name: str, inputs: np.ndarray, labels: np.ndarray) -> Any:
    """Evaluate the class `class_name` of `torchmetrics.classification` on boolean `labels`."""
    # torchmetrics divides integer counts in float32, but keeps the dtype of floating-point counts.
    metric = getattr(classification, class_name)(validate_args=False).set_dtype(torch.float64)
    return evaluate_metric(metric, inputs, labels)


def evaluate_metric(metric: Metric, inputs: np.ndarray, labels: np.ndarray) -> Any:
    """Return `metric.compute()` after one update with `inputs` and `labels`. This resets and modifies `metric`."""
    for module in metric.modules():
        if isinstance(module, Metric):
            # The inputs are already gathered, and only rank 0 computes test metrics, so a sync would deadlock.
            module.distributed_available_fn = lambda: False
            module.reset()
    with _use_float64(), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        metric.update(torch.tensor(inputs), torch.tensor(labels))
        return metric.compute()


@contextmanager
def _use_float64() -> Iterator[None]:
    """torchmetrics accumulates curves in the default dtype, and float32 would change the sixth decimal."""
    with _DEFAULT_DTYPE_LOCK:
        previous_dtype = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            yield
        finally:
            torch.set_default_dtype(previous_dtype)
