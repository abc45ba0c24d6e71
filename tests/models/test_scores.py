import numpy as np
import pytest
import torch
from lightning import Trainer
from scipy.special import expit, logit
from sklearn.metrics import f1_score, roc_auc_score

from models.detector import Detector
from models.pooling import pool
from models.scores import ScoreCollector, Scores, merge_ranks


class Echo(Detector):
    def forward(self, batch):
        return batch["logit"]


def samples():
    """Six videos of two tracks of five frames. All logits are above 0, and the fakes' are higher."""
    video, track, frame = torch.cartesian_prod(torch.arange(6), torch.arange(2), torch.arange(5)).T
    logits = 5 + 3 * (video % 2) + torch.rand(60, generator=torch.Generator().manual_seed(0))
    return {
        "video": video,
        "track": track,
        "frame": frame,
        "evaluation": 0 * video,
        "label": video % 2,
        "logit": logits,
    }


def validate(batches, collector):
    trainer = Trainer(accelerator="cpu", callbacks=[collector], logger=False, enable_progress_bar=False)
    return trainer.validate(Echo(), torch.utils.data.DataLoader(batches, batch_size=None), verbose=False)[0]


@pytest.mark.parametrize("order", [torch.arange(60), torch.randperm(60, generator=torch.Generator().manual_seed(0))])
def test_loader_that_splits_or_mixes_tracks_loses_no_sample(order):
    columns, collector = samples(), ScoreCollector()
    validate([{name: column[rows] for name, column in columns.items()} for rows in order.split(3)], collector)
    assert all(torch.equal(getattr(collector.scores, name), column) for name, column in columns.items())


def test_sample_that_two_ranks_scored_counts_once():
    columns = samples()
    ranks = [{name: column[rows].tolist() for name, column in columns.items()} for rows in (slice(7, 60), slice(12))]
    assert torch.equal(merge_ranks(ranks).logit, columns["logit"])


def test_validation_logs_f1_at_the_fitted_threshold_as_evaluation_does_and_any_monitored_metric():
    columns = samples()
    logged = validate([columns], ScoreCollector(monitor="val_video_eer"))
    assert f1_score(columns["label"], columns["logit"] > 0, pos_label=0) == 0
    assert (logged["val_frame_f1_real"], logged["val_video_eer"]) == (1, 0)


def pooled(*tracks, pooling="tracks"):
    """Pool tracks given as (frames, logit)."""
    lengths, logits = np.array(tracks, float).T
    return pool(logits, np.arange(len(tracks)), lengths, pooling)[0]


def test_video_with_one_track_has_its_mean_logit():
    video, label = torch.tensor([[7, 2, 7, 7, 2], [1, 0, 1, 1, 0]])
    videos = Scores(video, video + 1, 0 * video, 0 * video, label, torch.tensor([9.0, -1, 2, -2, -2])).by_video()
    assert (videos.video.tolist(), videos.track.tolist()) == ([2, 7], [3, 8])
    assert (videos.label.tolist(), videos.logit.tolist()) == ([0, 1], [-1.5, 3])


def test_short_fake_shot_decides_a_video_but_a_flicker_does_not():
    assert pooled((300, -6), (60, 6)) > 0
    assert pooled((300, -6), (5, 12)) < 0


def test_cutting_real_footage_into_many_shots_does_not_make_it_fake():
    shots = np.random.default_rng(0).normal(-3, 1.5, 120)
    assert shots.max() > 0 > pooled(*((30, shot) for shot in shots))


def test_mean_probability_averages_all_samples_and_keeps_confident_videos_apart():
    random = np.random.default_rng(0)
    video = torch.arange(40).repeat_interleave(8)
    logits = torch.from_numpy(random.normal(video % 2, 4))
    videos = Scores(video, torch.arange(320) % 3, video, 0 * video, video % 2, logits).by_video("mean_probability")
    means = expit(logits.numpy()).reshape(40, 8).mean(axis=1)
    assert videos.logit.numpy() == pytest.approx(logit(means))
    assert roc_auc_score(videos.label, videos.logit) == roc_auc_score(videos.label, means)
    assert pooled((1, 900), (1, 900), pooling="mean_probability") == pytest.approx(900)
