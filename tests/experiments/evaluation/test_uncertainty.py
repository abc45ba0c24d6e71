"""Simulations in which the truth is known. A group's videos share an effect, and a seed shifts all its fakes."""

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from experiments.evaluation import uncertainty
from experiments.evaluation.uncertainty import VideoScores, compare, interval


class World:
    def __init__(self, random, groups, fakes):
        self.random = random
        self.group, self.fake = np.repeat(np.arange(groups), 1 + fakes), np.tile(np.arange(1 + fakes) > 0, groups)
        self.effect = random.normal(0, 0.6, groups)[self.group] + self.fake * random.normal(0, 0.5, groups)[self.group]

    def cell(self, shift, seeds=1, seed_noise=0.0):
        shifts = self.random.normal(shift, seed_noise, (seeds, 1))
        logits = self.effect + self.fake * shifts + self.random.normal(0, 0.6, (seeds, len(self.fake)))
        return VideoScores(np.arange(len(self.fake)), self.fake, self.group, logits)


@pytest.mark.parametrize(
    ("groups", "fakes", "shift", "seeds", "noise"), [(20, 1, 0.7, 1, 0), (70, 4, 1.8, 1, 0), (30, 4, 1.8, 3, 0.3)]
)
def test_intervals_cover_the_truth_95_times_in_100(groups, fakes, shift, seeds, noise):
    random, truth = np.random.default_rng(0), ndtr(shift / np.sqrt(4 * 0.6**2 + 0.5**2 + noise**2))
    found = np.array([interval(World(random, groups, fakes).cell(shift, seeds, noise)) for _ in range(400)])
    assert 0.92 <= np.mean((found[:, 0] <= truth) & (truth <= found[:, 1])) <= 0.98


@pytest.mark.parametrize(("cells", "noise", "sweeps"), [(1, 0.15, 300), (1, 0.5, 300), (6, 0.5, 100)])
def test_equal_cells_with_seed_noise_are_seldom_called_different(cells, noise, sweeps):
    random, wrong = np.random.default_rng(1), 0
    for _ in range(sweeps):
        world = World(random, 40, 2)
        reference, *others = (world.cell(1.5, 3, noise) for _ in range(cells + 1))
        wrong += any(compare(cell, reference, False, cells).verdict != "not distinguishable" for cell in others)
    assert wrong / sweeps <= 0.06


def test_real_difference_is_found_with_its_sign_but_not_from_one_seed_each():
    world = World(np.random.default_rng(2), 100, 2)
    weak, strong = world.cell(0.8, 3, 0.05), world.cell(1.6, 3, 0.05)
    assert [compare(*pair, False, 5).verdict for pair in ((strong, weak), (weak, strong))] == ["better", "worse"]
    weak, strong = world.cell(0.8), world.cell(1.6)
    assert compare(strong, weak, False, 1).verdict is None
    assert compare(strong, weak, True, 1).verdict == "better"


def test_few_groups_give_no_certainty_even_if_every_resample_agrees():
    world = World(np.random.default_rng(3), 4, 1)
    perfect, reversed_ = world.cell(50), world.cell(-50)
    assert interval(perfect)[0] < 0.5
    assert compare(perfect, reversed_, True, 1).verdict == "not distinguishable"
    assert interval(World(np.random.default_rng(3), 1, 4).cell(1)) is None


def test_a_slip_never_narrows_the_interval_and_two_perfect_cells_are_not_known_to_be_equal():
    world = World(np.random.default_rng(5), 20, 1)
    perfect, nearly = world.cell(50), world.cell(50)
    nearly.logits[0, 1] = np.sort(nearly.logits[0, ::2])[-2:].mean()  # One fake falls below one real video.
    assert (nearly.aucs[0], interval(nearly)[0]) == (399 / 400, interval(perfect)[0])
    assert compare(perfect, world.cell(50), True, 1).high > 0.05


def test_bounds_of_a_difference_do_not_jump_when_one_video_slips():
    world = World(np.random.default_rng(5), 20, 1)
    perfect, nearly = world.cell(50), world.cell(50)
    nearly.logits[0, 1] = np.sort(nearly.logits[0, ::2])[-2:].mean()
    same, slipped = compare(perfect, perfect, True, 29), compare(nearly, perfect, True, 29)
    assert (same.value, slipped.value) == (0, -1 / 400)
    assert (slipped.low, slipped.high) == pytest.approx((same.low, same.high), abs=2.1 / 400)


@pytest.mark.parametrize(("groups", "fakes", "shifts"), [(20, 1, (3, 2.5)), (70, 4, (4, 3)), (20, 1, (1.5, 1))])
def test_bounds_of_a_difference_cover_the_truth_also_near_a_perfect_auc(groups, fakes, shifts):
    random, covered = np.random.default_rng(0), 0
    truth = np.subtract(*ndtr(np.array(shifts) / np.sqrt(4 * 0.6**2 + 0.5**2)))
    for _ in range(200):
        found = compare(*map(World(random, groups, fakes).cell, shifts), True, 1)
        covered += found.low <= truth <= found.high
    assert covered / 200 >= 0.93


def test_a_resample_is_the_auc_of_whole_groups_drawn_again():
    scored = World(np.random.default_rng(4), 12, 2).cell(1)
    scored.logits[:] = scored.logits.round()
    draws = uncertainty._draws(12)[0].T[:5]
    expected = [roc_auc_score(scored.fake, scored.logits[0], sample_weight=counts[scored.groups]) for counts in draws]
    assert scored.resampled[:5] == pytest.approx(expected)


def test_cells_are_compared_on_the_videos_that_both_scored():
    def rows(*logits):
        labels = ("real", "fake", "real", "fake")
        return [{"path": str(n), "label": labels[n], "group": str(n // 2), "logit": x} for n, x in enumerate(logits)]

    everything, without_the_hard_one = VideoScores.of([rows(0, 1, 0, -1)]), VideoScores.of([rows(0, 1, 0, None)])
    assert (everything.aucs, without_the_hard_one.aucs) == (0.5, 1)
    assert compare(without_the_hard_one, everything, True, 1).value == 0
