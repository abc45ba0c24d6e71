import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight
from torchmetrics.functional.classification import binary_roc

from models.metrics import Calibration, LabelledLogits, area, auc, compute_metrics

# Few distinct values, so that most examples have ties.
LOGITS = st.one_of(st.integers(-3, 3).map(float), st.floats(-9, 9, width=32))
SAMPLES = st.lists(st.tuples(LOGITS, st.booleans()), min_size=2, max_size=120).filter(
    lambda rows: len({fake for _, fake in rows}) == 2
)


def columns(samples):
    return np.array([logit for logit, _ in samples]), np.array([fake for _, fake in samples])


@given(SAMPLES, st.floats(-2, 2))
def test_metrics_equal_scikit_learns(samples, threshold):
    logits, fake = columns(samples)
    found = compute_metrics(logits, fake, Calibration(0.7, 0.2, threshold))
    called, scores = logits > threshold, expit(0.7 * logits + 0.2)
    fpr, tpr, _ = sk.roc_curve(fake, logits, drop_intermediate=False)
    # Slanting the curve's upright steps by a hair makes it a function.
    eer = brentq(lambda x: 1 - x - np.interp(x, fpr + 1e-10 * np.arange(len(fpr)), tpr), -1e-9, 1 + 1e-6)
    expected = {
        "auc": sk.roc_auc_score(fake, logits),
        "average_precision": sk.average_precision_score(fake, logits),
        "accuracy": sk.accuracy_score(fake, called),
        "balanced_accuracy": sk.balanced_accuracy_score(fake, called),
        "log_loss": sk.log_loss(fake, scores, sample_weight=compute_sample_weight("balanced", fake)),
        "tpr_at_1_fpr": tpr[fpr <= 0.01].max(),
        "tpr_at_5_fpr": tpr[fpr <= 0.05].max(),
        "eer": eer,
    }
    by_class = sk.precision_recall_fscore_support(fake, called, average=None, zero_division=np.nan)
    for name, values in zip(("precision", "recall", "f1"), by_class, strict=False):
        expected |= {
            f"{name}_{label}": None if np.isnan(v) else v for label, v in zip(("real", "fake"), values, strict=True)
        }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-6)
    assert [list(row.values()) for row in found["confusion"].values()] == sk.confusion_matrix(fake, called).tolist()


@given(st.lists(st.tuples(LOGITS, LOGITS), min_size=1, max_size=60))
def test_calibration_error_is_the_gap_of_scikit_learns_curve(pairs):
    logits, fake = np.ravel(pairs), np.tile([False, True], len(pairs))
    scores = expit(logits + 0.1)
    truth, claimed = calibration_curve(fake, scores, n_bins=10, strategy="uniform")
    counts = np.histogram(scores, np.linspace(0, 1, 11))[0]
    expected = np.average(abs(truth - claimed), weights=counts[counts > 0])
    assert compute_metrics(logits, fake, Calibration(1, 0.1))["calibration_error"] == pytest.approx(expected, abs=2e-6)


@given(SAMPLES)
def test_threshold_has_the_best_balanced_accuracy_and_scores_keep_their_order(samples):
    logits, fake = columns(samples)
    fitted = Calibration.fit(logits, fake)
    cuts = np.unique(logits)[:-1] if len(set(logits)) > 1 else logits
    best = max(sk.balanced_accuracy_score(fake, logits > cut) for cut in cuts)
    assert sk.balanced_accuracy_score(fake, logits > fitted.threshold) == pytest.approx(best)
    assert fitted.slope > 0


def test_calibration_undoes_overconfidence_whatever_the_share_of_fakes():
    random = np.random.default_rng(0)
    fake = random.random(20_000) < 0.8
    logits = 10 * random.normal(fake * 2.0, 1) + 5  # The true log odds are 2x - 2, where the logit is 10x + 5.
    fitted, reference = Calibration.fit(logits, fake), LogisticRegression(alpha=0, class_weight="balanced")
    reference.fit(logits[:, None], fake)
    assert (fitted.slope, fitted.offset) == pytest.approx((reference.coef_[0, 0], reference.intercept_[0]), rel=0.01)
    assert (fitted.slope, fitted.offset) == pytest.approx((0.2, -3), rel=0.05)


def test_two_separated_videos_a_class_do_not_give_certainty():
    fitted = Calibration.fit(np.array([-30.0, -30, 30, 30]), np.array([False, False, True, True]))
    assert fitted.score(30.0) == pytest.approx(0.75, abs=1e-3)
    hair = Calibration.fit(np.array([0.10, 0.11]), np.array([False, True]))
    assert 0.45 < hair.score(-2.0) < hair.score(2.0) < 0.55


def test_one_class_is_undefined_and_not_zero():
    found = compute_metrics(np.array([-1.0, 2.0]), np.array([False, False]), Calibration())
    undefined = {name for name, value in found.items() if value is None}
    assert {
        "auc",
        "average_precision",
        "balanced_accuracy",
        "eer",
        "tpr_at_1_fpr",
        "recall_fake",
        "f1_fake",
    } <= undefined
    assert found["accuracy"] == found["recall_real"] == 0.5


def test_very_confident_logits_keep_their_ranking():
    logits = np.array([50.0, 51, 900, 901])
    assert set(expit(logits)) == {1}
    assert compute_metrics(logits, logits > 100, Calibration())["auc"] == 1


def make_logits(row_count, step):
    """Return logits in [20, 34), where a float32 sigmoid is 1, rounded down to a multiple of `step`."""
    indices = np.arange(row_count)
    fake = indices % 5 > 1
    logits = 20 + 10 * (indices * 7919 % 1_000_003 / 1_000_003 * 997 % 1) + 4 * fake
    return np.floor(logits / step) * step, fake


# The expected values are those of feb39aa, the last commit that computed these metrics in NumPy.
@pytest.mark.parametrize(
    ("row_count", "step", "ranking_values", "fake_values", "real_values"),
    [
        (40, 4, (0.739583, 0.754785, 0.351562), (0.625, 0.736842, 0.583333, 0.651163), (0.52381, 0.6875, 0.594595)),
        (
            640,
            0.5,
            (0.804245, 0.862788, 0.316211),
            (0.676562, 0.782748, 0.638021, 0.703013),
            (0.574924, 0.734375, 0.64494),
        ),
        (
            3_000_000,
            2**-30,
            (0.819998, 0.880264, 0.300003),
            (0.697998, 0.781131, 0.689997, 0.732741),
            (0.604252, 0.709999, 0.652872),
        ),
    ],
)
def test_standard_metrics_equal_stored_values(row_count, step, ranking_values, fake_values, real_values):
    results = compute_metrics(*make_logits(row_count, step), Calibration(1, -27, 27.1))
    assert tuple(results[name] for name in ("auc", "average_precision", "eer")) == ranking_values
    assert tuple(results[name] for name in ("accuracy", "precision_fake", "recall_fake", "f1_fake")) == fake_values
    assert tuple(results[name] for name in ("precision_real", "recall_real", "f1_real")) == real_values


@given(SAMPLES)
def test_numpy_roc_equals_torchmetrics_roc(samples):
    rows = LabelledLogits(*columns(samples), Calibration())
    false_rate, true_rate, _ = binary_roc(torch.tensor(rows.ranks), torch.tensor(rows.fake))
    real_counts, fake_counts = rows.curve
    assert real_counts / real_counts[-1] == pytest.approx(false_rate.numpy(), abs=1e-7)
    assert fake_counts / fake_counts[-1] == pytest.approx(true_rate.numpy(), abs=1e-7)
    assert area(real_counts, fake_counts) == pytest.approx(auc(rows), abs=1e-11)


def test_logits_that_tie_in_float32_have_distinct_ranks():
    logits = 20 + 1e-12 * np.arange(4)
    assert compute_metrics(logits, np.arange(4) > 1, Calibration())["auc"] == 1


def test_default_dtype_neither_affects_metrics_nor_changes():
    logits, fake = make_logits(640, 0.5)
    expected = compute_metrics(logits, fake, Calibration(1, -27, 27.1))
    assert torch.get_default_dtype() == torch.float32
    torch.set_default_dtype(torch.bfloat16)
    try:
        assert compute_metrics(logits, fake, Calibration(1, -27, 27.1)) == expected
        assert torch.get_default_dtype() == torch.bfloat16
    finally:
        torch.set_default_dtype(torch.float32)
