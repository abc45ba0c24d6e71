import numpy as np
import pyarrow as pa
import pytest

from experiments.evaluation.verdict import TrackScores, VerdictRule
from models.metrics import Calibration
from models.pooling import pool

SAMPLES = 8


def table(reals, fakes, fakes_per_original=1):
    """Make a validation table from [videos, samples] logits. Each video is one track, with a sample a second."""
    rows = [
        {"path": f"{label}{n}", "label": label, "footage": str(n // shared), "track": 0}
        | {"track_seconds": float(len(logits)), "logit": float(logit)}
        for label, videos, shared in (("real", reals, 1), ("fake", fakes, fakes_per_original))
        for n, logits in enumerate(videos)
        for logit in logits
    ]
    return pa.Table.from_pylist(rows)


def decide(rule, *tracks, **doubts):
    """Give the verdict on tracks that are given as their logits, one a second."""
    scores = [TrackScores(np.array(one), np.mean(one), len(one), np.array(one)) for one in tracks]
    numbers = np.repeat(np.arange(len(tracks)), [len(logits) for logits in tracks])
    logit, _ = pool(np.concatenate(tracks), numbers, 30.0 * np.bincount(numbers)[numbers], "tracks")
    return rule.decide(logit, scores, **doubts)


def spread_out(count, low, high):
    return np.linspace(low, high, count)[:, None] + np.zeros(SAMPLES)


def overlapping(count=100, **options):
    """Real videos score from -6 to 2, and fakes from -2 to 6."""
    return VerdictRule(Calibration(), table(spread_out(count, -6, 2), spread_out(count, -2, 6), **options))


def false_alarms(videos, tracks, random, validations, tests):
    """Simulate how often real videos are called fake. Scores have heavy tails, and the threshold is of no help."""

    def draw(count, samples):
        return random.standard_t(3, (count, 1)) + random.normal(0, 1.5, (count, samples))

    calls = []
    for _ in range(validations):
        rule = VerdictRule(Calibration(threshold=-99), table(draw(videos, SAMPLES), draw(5, SAMPLES) + 3))
        for _ in range(tests):
            shots = [logits[: random.integers(1, SAMPLES + 1)] for logits in draw(tracks, SAMPLES)]
            calls.append(decide(rule, *shots).call == "fake")
    return np.mean(calls)


@pytest.mark.parametrize(("videos", "tracks"), [(5, 1), (30, 1), (30, 10), (100, 10), (500, 100)])
def test_real_videos_are_called_fake_at_most_one_time_in_twenty(videos, tracks):
    validations = 4 if videos == 500 else 30
    assert false_alarms(videos, tracks, np.random.default_rng(0), validations, 10) <= 0.05


def test_one_track_is_fake_past_the_third_highest_of_100_real_videos_and_real_likewise():
    # (1 + 2 + sqrt(2)) / 101 is below 5%, and (1 + 3 + sqrt(3)) / 101 is not. The third highest is 2 - 2 * 8 / 99.
    calls = [decide(overlapping(), [logit] * SAMPLES).call for logit in (1.84, 1.83, 0.1, -1.83, -1.84)]
    assert calls == ["fake", "unsure", "unsure", "unsure", "real"]


def test_verdict_needs_19_independent_validation_videos():
    assert [decide(overlapping(19), [logit]).call for logit in (9, -9)] == ["fake", "real"]
    assert all("(18, where a verdict needs 19)" in decide(overlapping(18), [logit]).reason for logit in (9, -9))
    assert "fake videos to rely on that (10," in decide(overlapping(40, fakes_per_original=4), [-9]).reason


def test_the_less_of_a_video_is_suspect_the_more_validation_it_takes():
    real, fake = [-9] * 8, [9] * 2
    assert [decide(overlapping(count), real, fake).call for count in (98, 99)] == ["unsure", "fake"]
    assert decide(overlapping(19), *[fake] * 60).call == "fake"
    assert decide(overlapping(), *[real] * 99, fake).call == "unsure"


def test_short_track_is_compared_with_equally_short_stretches():
    flickering = np.tile([-6.0, 4.0], (100, SAMPLES // 2))
    rule = VerdictRule(Calibration(), table(flickering, spread_out(100, 3, 6)))
    assert [decide(rule, [3] * seconds).call for seconds in (SAMPLES, 1)] == ["fake", "unsure"]


def test_suspect_stretch_inside_one_track_is_marked_and_rules_out_real():
    logits = np.array([-9.0] * 20 + [9] * 4 + [-9] * 8)
    assert np.flatnonzero(overlapping().suspect_samples(TrackScores(logits, -6.75, 8, logits))).tolist() == [
        20,
        21,
        22,
        23,
    ]
    assert "a part of it scores like a fake" in decide(overlapping(), logits).reason


def test_what_was_not_seen_rules_out_real_and_unlike_footage_rules_out_both():
    assert [decide(overlapping(), [logit], not_seen="Cut.").call for logit in (9, -9)] == ["fake", "unsure"]
    assert {decide(overlapping(), [logit], unlike_validation="Slow.").reason for logit in (9, -9)} == {"Slow."}


def test_flat_calibration_or_no_validation_gives_no_call():
    flat = VerdictRule(Calibration(slope=0.01), table(spread_out(100, -6, 2), spread_out(100, -2, 6)))
    assert (flat.is_flat, overlapping().is_flat, decide(flat, [9]).call) == (True, False, "unsure")
    assert "validate it again" in decide(VerdictRule(Calibration(), None), [9]).reason
