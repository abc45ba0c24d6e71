import numpy as np
import pytest
import torch
from lightning import Trainer
from scipy.special import expit
from sklearn import metrics as sklearn_metrics
from torchmetrics import MeanSquaredError, classification

from models.custom_metrics import MetricAdapter, adapt_metrics
from models.detector import Detector
from models.errors import ModelError
from models.metrics import Calibration, LabelledLogits
from models.scores import ScoreCollector

LOGITS = np.arange(50.0, 60)  # Their sigmoid is 1 even in float64.
LABELS = np.array([0, 0, 1, 0, 0, 1, 1, 0, 1, 1], bool)
SCORES = expit(LOGITS - 52.5)


@pytest.mark.parametrize(
    ("metric", "input_type", "expected"),
    [
        (classification.BinaryMatthewsCorrCoef(), None, sklearn_metrics.matthews_corrcoef(LABELS, LOGITS > 54.5)),
        (classification.BinaryAccuracy(threshold=0.99), None, np.mean((SCORES > 0.99) == LABELS)),
        (classification.BinaryAccuracy(), "scores", np.mean((SCORES > 0.5) == LABELS)),
        (MeanSquaredError(), None, sklearn_metrics.brier_score_loss(LABELS, SCORES)),
        (MeanSquaredError(), "logits", np.mean((LOGITS - LABELS) ** 2)),
    ],
)
def test_metric_receives_its_input_type(metric, input_type, expected):
    rows = LabelledLogits(LOGITS, LABELS, Calibration(1, -52.5, 54.5))
    assert MetricAdapter(metric, input_type)(rows) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("metric", "expected"),
    [
        (classification.BinaryAUROC(max_fpr=0.3), sklearn_metrics.roc_auc_score(LABELS, LOGITS, max_fpr=0.3)),
        (1 - classification.BinaryAUROC(), 1 - sklearn_metrics.roc_auc_score(LABELS, LOGITS)),
        (classification.BinaryRecallAtFixedPrecision(min_precision=0.9), 0.4),
    ],
)
def test_ranking_metric_is_correct_on_saturated_scores(metric, expected):
    assert MetricAdapter(metric)(LabelledLogits(LOGITS, LABELS, Calibration())) == pytest.approx(expected)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("metric", [classification.BinaryAUROC(), classification.BinaryCohenKappa()])
def test_undefined_result_is_none(metric):
    assert MetricAdapter(metric)(LabelledLogits(LOGITS, np.ones(10, bool), Calibration())) is None


def test_metric_state_is_neither_used_nor_modified():
    metric = classification.BinaryAccuracy()
    metric.update(torch.zeros(5), torch.ones(5))
    assert MetricAdapter(metric)(LabelledLogits(LOGITS, LABELS, Calibration())) == 0.5
    assert metric.compute() == 0


@pytest.mark.parametrize(
    ("name", "metric", "message"),
    [
        ("eer", classification.BinaryEER(), "name of a built-in metric"),
        ("confusion", classification.BinaryEER(), "name of a built-in metric"),
        ("auc_partial", classification.BinaryAUROC(), "prefix auc_"),
        ("a b", classification.BinaryAUROC(), "letters, digits or underscores"),
        ("matrix", classification.BinaryConfusionMatrix(), r"must return a scalar; got a tensor of shape \[2, 2\]"),
        ("curve", classification.BinaryROC(), "must return a scalar; got a tuple"),
        ("fairness", classification.BinaryFairness(2), "missing 1 required positional argument"),
        ("loss", torch.nn.BCELoss(), "must be a torchmetrics Metric; got BCELoss"),
        ("partial", MetricAdapter(classification.BinaryAUROC(), "rank"), "must be one of ranks, predictions"),
    ],
)
def test_invalid_metric_is_rejected_on_construction(name, metric, message):
    with pytest.raises(ModelError, match=message):
        adapt_metrics({name: metric})


class PassThroughDetector(Detector):
    def forward(self, batch):
        return batch["logit"]


def test_users_trainer_logs_custom_metrics():
    zeros = torch.zeros(10, dtype=torch.long)
    batch = {"video": torch.arange(10), "track": zeros, "frame": zeros, "evaluation": zeros}
    batch |= {"label": torch.tensor(LABELS).long(), "logit": torch.tensor(LOGITS).float()}
    metrics = {"mcc": classification.BinaryMatthewsCorrCoef(), "roc": classification.BinaryAUROC()}
    trainer = Trainer(accelerator="cpu", callbacks=[ScoreCollector(metrics=metrics)], logger=False)
    loader = torch.utils.data.DataLoader([batch], batch_size=None)
    (logged,) = trainer.validate(PassThroughDetector(), loader, verbose=False)
    assert logged["val_video_mcc"] == logged["val_frame_mcc"] == pytest.approx(0.6)
    (logged,) = trainer.test(PassThroughDetector(), loader, verbose=False)
    assert logged["test_video_roc"] == pytest.approx(0.8)
    assert "test_video_mcc" not in logged  # It would need a threshold fitted on test data.
