"""Metrics and calibration, for training and evaluation alike.

To add a metric, write a function of `LabelledLogits` and put `@metric` on it. It is then reported for videos and for
frames, and can be a run's `monitor`.

torchmetrics computes the standard metrics. It is imported on first use, so that reports load without torch. `roc` and
`area` serve the code that must run without torch: the bootstrap, the plots, and metrics added to stored results.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from models.errors import ModelError

BINS = 10
# Calibration never reverses or flattens the ranking, however poor the model was on validation.
MIN_SLOPE = 1e-3
# A normal prior on the slope. Without it, a tiny gap between two videos would make every other score 0 or 1.
SLOPE_DEVIATION = 3.0


def roc(logits: np.ndarray, fake: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the distinct logits from the highest down, and the ROC curve as counts of real and fake rows.

    Both counts start at 0, and then give the rows whose logit is at least each distinct logit.
    """
    values, places = np.unique(-logits, return_inverse=True)
    reals, fakes = (np.r_[0, np.bincount(places[own], minlength=len(values)).cumsum()] for own in (~fake, fake))
    return -values, reals, fakes


def area(reals: np.ndarray, fakes: np.ndarray) -> float:
    """Return the area under a curve from `roc`."""
    return float(np.trapezoid(fakes, reals) / (reals[-1] * fakes[-1]))


def class_weights(fake: np.ndarray) -> np.ndarray:
    """Weigh samples so that both classes count equally, and all add up to 1."""
    weights = 1 / np.bincount(fake)[fake.astype(int)]
    return weights / weights.sum()


@dataclass(frozen=True)
class Calibration:
    """Turns a logit into the probability of fake, where real and fake are equally likely beforehand.

    Attributes:
        threshold: The threshold metrics count a logit above this as fake.
    """

    slope: float = 1.0
    offset: float = 0.0
    threshold: float = 0.0

    @classmethod
    def fit(cls, logits: np.ndarray, fake: np.ndarray) -> "Calibration":
        """Fit Platt's scaling and the threshold with the best balanced accuracy. Both classes are needed."""
        from scipy.optimize import minimize

        if fake.all() or not fake.any():
            return cls()
        # Platt's targets stop short of 0 and 1, so that a few well-separated videos do not give certainty.
        smoothing = 1 / (min(fake.sum(), (~fake).sum()) + 2)
        targets, weights = np.where(fake, 1 - smoothing, smoothing), class_weights(fake)
        centre, spread = logits.mean(), max(logits.std(), 1e-3)
        inputs = np.stack([(logits - centre) / spread, np.ones_like(logits)])
        prior = np.array([1 / (len(logits) * (SLOPE_DEVIATION * spread) ** 2), 0])

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            odds = parameters @ inputs
            value = weights @ (np.logaddexp(0, odds) - targets * odds) + prior @ parameters**2 / 2
            return value, inputs @ (weights * (_sigmoid(odds) - targets)) + prior * parameters

        min_slope = MIN_SLOPE * spread
        bounds = [(min_slope, None), (None, None)]
        slope, offset = minimize(loss, [min_slope, 0.0], jac=True, bounds=bounds, tol=1e-12).x
        even = centre - offset * spread / slope
        return cls(float(slope / spread), float(offset - slope * centre / spread), _best_threshold(logits, fake, even))

    def score(self, logits: Any) -> Any:
        return _sigmoid(self.slope * logits + self.offset)


def _sigmoid(odds: Any) -> Any:
    return np.exp(-np.logaddexp(0, -odds))


def _best_threshold(logits: np.ndarray, fake: np.ndarray, even: float) -> float:
    """Try the middle of each gap between logits. Among equally good thresholds, take the nearest to a score of 0.5."""
    values, reals, fakes = roc(logits, fake)
    if len(values) < 2:
        return float(values[0])
    gains = (fakes * reals[-1] - reals * fakes[-1])[1:-1]
    middles = ((values[:-1] + values[1:]) / 2)[gains == gains.max()]
    return float(middles[np.abs(middles - even).argmin()])


@dataclass(frozen=True)
class LabelledLogits:
    """What a metric is given: a row for each video, or for each frame."""

    logits: np.ndarray
    fake: np.ndarray
    calibration: Calibration

    @cached_property
    def has_both_classes(self) -> bool:
        return bool(self.fake.any() and not self.fake.all())

    @cached_property
    def ranks(self) -> np.ndarray:
        """The logits' dense ranks, scaled to [0, 1] in float64. Equal logits have equal ranks.

        torchmetrics applies a sigmoid to inputs outside [0, 1], which ties large logits.
        """
        distinct_logits, indices = np.unique(self.logits, return_inverse=True)
        return indices / len(distinct_logits)

    @cached_property
    def predictions(self) -> np.ndarray:
        """True for each row that is classified as fake at the threshold."""
        return self.logits > self.calibration.threshold

    @cached_property
    def curve(self) -> tuple[np.ndarray, np.ndarray]:
        """The ROC curve, as counts of false and of true positives."""
        return roc(self.logits, self.fake)[1:]

    @cached_property
    def confusion(self) -> dict[str, dict[str, int]]:
        """For each true label, how many rows fall on the real and on the fake side of the threshold."""
        counts = np.bincount(2 * self.fake + self.predictions, minlength=4).tolist()
        return {"real": {"real": counts[0], "fake": counts[1]}, "fake": {"real": counts[2], "fake": counts[3]}}


type Metric = Callable[[LabelledLogits], float | None]
METRICS: dict[str, Metric] = {}
METRIC_NAMES = METRICS.keys()


def metric(function: Metric) -> Metric:
    """Register a metric under its function's name. It gets at least one row, and returns None if it is undefined."""
    METRICS[function.__name__] = function
    return function


def validate_metric_name(name: str) -> None:
    """Raise ModelError if `name` is malformed, or if its columns would collide with those of a built-in metric."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ModelError(f"a metric name must be a letter followed by letters, digits or underscores; got {name!r}.")
    if name in METRICS or name == "confusion":
        raise ModelError(f"metrics.{name} has the name of a built-in metric. Choose another name.")
    if name.startswith("auc_"):
        raise ModelError(f"metrics.{name} has the prefix auc_, which is reserved for per-method AUCs. Rename it.")


def compute_metrics(
    logits: np.ndarray, fake: np.ndarray, calibration: Calibration, metrics: Mapping[str, Metric] = METRICS
) -> dict[str, Any]:
    """Return each of `metrics` by name, and the `confusion` matrix. The default is every registered metric."""
    rows = LabelledLogits(logits, fake, calibration)
    values = {name: function(rows) if len(logits) else None for name, function in metrics.items()}
    rounded = {name: None if value is None else round(float(value), 6) for name, value in values.items()}
    return rounded | {"confusion": rows.confusion}


@metric
def auc(rows: LabelledLogits) -> float | None:
    if not rows.has_both_classes:
        return None
    # Summation error must not decide how a value such as 0.9984375 is rounded to six decimals.
    return round(float(_compute_on_ranks("BinaryAUROC", rows)), 12)


@metric
def accuracy(rows: LabelledLogits) -> float:
    return _compute_on_predictions("BinaryAccuracy", rows, "fake")


@metric
def balanced_accuracy(rows: LabelledLogits) -> float | None:
    real, fake = _recall(rows, "real"), _recall(rows, "fake")
    return None if real is None or fake is None else (real + fake) / 2


@metric
def average_precision(rows: LabelledLogits) -> float | None:
    return float(_compute_on_ranks("BinaryAveragePrecision", rows)) if rows.has_both_classes else None


@metric
def eer(rows: LabelledLogits) -> float | None:
    """Interpolate the ROC curve. `BinaryEER` averages FPR and FNR at the nearest point, which differs on ties."""
    if not rows.has_both_classes:
        return None
    false_rate, true_rate, _ = (values.numpy() for values in _compute_on_ranks("BinaryROC", rows))
    return float(np.interp(1, false_rate + true_rate, false_rate))


@metric
def tpr_at_1_fpr(rows: LabelledLogits) -> float | None:
    return _true_positive_rate(rows, percent=1)


@metric
def tpr_at_5_fpr(rows: LabelledLogits) -> float | None:
    return _true_positive_rate(rows, percent=5)


@metric
def log_loss(rows: LabelledLogits) -> float:
    odds = rows.calibration.slope * rows.logits + rows.calibration.offset
    return float(class_weights(rows.fake) @ np.logaddexp(0, np.where(rows.fake, -odds, odds)))


@metric
def calibration_error(rows: LabelledLogits) -> float:
    scores = rows.calibration.score(rows.logits)
    bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], scores)
    return np.abs(np.bincount(bins, class_weights(rows.fake) * (scores - rows.fake))).sum()


@metric
def precision_real(rows: LabelledLogits) -> float | None:
    return _precision(rows, "real")


@metric
def precision_fake(rows: LabelledLogits) -> float | None:
    return _precision(rows, "fake")


@metric
def recall_real(rows: LabelledLogits) -> float | None:
    return _recall(rows, "real")


@metric
def recall_fake(rows: LabelledLogits) -> float | None:
    return _recall(rows, "fake")


@metric
def f1_real(rows: LabelledLogits) -> float | None:
    return _f1(rows, "real")


@metric
def f1_fake(rows: LabelledLogits) -> float | None:
    return _f1(rows, "fake")


def _true_positive_rate(rows: LabelledLogits, percent: int) -> float | None:
    """Return the best true-positive rate at a false-positive rate of at most `percent`."""
    if not rows.has_both_classes:
        return None
    reals, fakes = rows.curve
    return fakes[100 * reals <= percent * reals[-1]].max() / fakes[-1]


def _precision(rows: LabelledLogits, label: str) -> float | None:
    is_predicted = any(counts[label] for counts in rows.confusion.values())
    return _compute_on_predictions("BinaryPrecision", rows, label) if is_predicted and _has_label(rows, label) else None


def _recall(rows: LabelledLogits, label: str) -> float | None:
    return _compute_on_predictions("BinaryRecall", rows, label) if _has_label(rows, label) else None


def _f1(rows: LabelledLogits, label: str) -> float | None:
    return _compute_on_predictions("BinaryF1Score", rows, label) if _has_label(rows, label) else None


def _has_label(rows: LabelledLogits, label: str) -> bool:
    return any(rows.confusion[label].values())


def _compute_on_ranks(class_name: str, rows: LabelledLogits) -> Any:
    from models.torch_metrics import evaluate_standard_metric

    return evaluate_standard_metric(class_name, rows.ranks, rows.fake)


def _compute_on_predictions(class_name: str, rows: LabelledLogits, positive_label: str) -> float:
    from models.torch_metrics import evaluate_standard_metric

    is_fake = positive_label == "fake"
    return float(evaluate_standard_metric(class_name, rows.predictions == is_fake, rows.fake == is_fake))
