"""Run with ``pytest -s`` to print the simulated rates that docs/statistics.md gives."""

from dataclasses import dataclass

import numpy as np
import pytest
from scipy import stats
from scipy.special import ndtri

from analysis.statistics.intervals import (
    apply_holm_correction,
    compute_paired_difference,
    compute_score_interval,
)

pytestmark = pytest.mark.slow

TRIALS = 1500


@dataclass(frozen=True)
class Simulation:
    """Simulated models of a known accuracy, whose errors correlate across images and groups."""

    groups: int
    size: int  # of the average group
    accuracy: float
    seeds: int = 1
    seed_noise: float = 0  # in probits: 0.2 is about 4.5 points at 85%

    def sample_predictions(self, rng, models=2, gap=0):
        """The last model is `gap` less accurate."""
        groups = np.repeat(np.arange(self.groups), rng.integers(1, 2 * self.size, self.groups))
        truth = (rng.random(self.groups) < 0.3).astype(int)[groups]

        def sample_noise(*shape):
            shared = rng.normal(size=(*shape, self.groups))[..., groups]
            return 0.7**0.5 * shared + 0.3**0.5 * rng.normal(size=(*shape, len(groups)))

        difficulty = 0.6**0.5 * sample_noise() + 0.2**0.5 * (
            sample_noise(models, 1) + sample_noise(models, self.seeds)
        )
        difficulty += self.seed_noise * rng.normal(size=(models, self.seeds, 1))
        accuracy = self.accuracy - gap * (np.arange(models) == models - 1)[:, None, None]
        is_error = difficulty > ndtri(accuracy) * np.hypot(1, self.seed_noise)
        return truth, truth ^ is_error, groups


@pytest.mark.parametrize(
    "simulation",
    [
        Simulation(68, 1, 0.9),
        Simulation(300, 1, 0.8),
        Simulation(60, 5, 0.85),
        Simulation(200, 1, 0.85, seeds=3),
        Simulation(200, 1, 0.85, seeds=3, seed_noise=0.25),
        Simulation(60, 5, 0.85, seeds=5, seed_noise=0.2),
        Simulation(1000, 1, 0.85, seeds=3, seed_noise=0.15),
        Simulation(200, 1, 0.85, seeds=2, seed_noise=0.2),
    ],
    ids=repr,
)
def test_intervals_cover_about_95_percent_and_about_5_percent_of_ties_are_rejected(simulation):
    coverage, rejections = simulate_rates(simulation)
    assert 0.915 <= coverage <= 0.985
    assert 0.02 <= rejections <= 0.065


@pytest.mark.parametrize("simulation", [Simulation(68, 1, 0.98), Simulation(60, 5, 0.97)], ids=repr)
def test_intervals_and_tests_are_conservative_with_few_errors(simulation):
    coverage, rejections = simulate_rates(simulation)
    assert coverage >= 0.93
    assert rejections <= 0.05


def simulate_rates(simulation):
    rng, covered, rejected = np.random.default_rng(0), 0, 0
    for _ in range(TRIALS):
        truth, (a, b), groups = simulation.sample_predictions(rng)
        interval = compute_score_interval(truth, a, groups)
        covered += interval.low <= simulation.accuracy <= interval.high
        rejected += compute_paired_difference(truth, a, b, groups, "test").p_value < 0.05
    print(f"\n{simulation}: covers {covered / TRIALS:.1%}, rejects {rejected / TRIALS:.1%}")
    return covered / TRIALS, rejected / TRIALS


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_paired_difference_rejects_about_5_percent_of_ties_for_other_metrics(metric):
    rng, simulation = np.random.default_rng(0), Simulation(100, 3, 0.8, seeds=3, seed_noise=0.15)
    draws = (simulation.sample_predictions(rng) for _ in range(TRIALS))
    p = [
        compute_paired_difference(t, a, b, groups, "test", metric).p_value
        for t, (a, b), groups in draws
    ]
    rate = np.mean(np.less(p, 0.05))
    print(f"\n{simulation}, {metric}: rejects {rate:.1%}")
    assert 0.02 <= rate <= 0.065


@pytest.mark.parametrize("metric", ["macro_f1", "balanced_accuracy"])
def test_score_interval_covers_about_95_percent_for_other_metrics(metric):
    rng, simulation = np.random.default_rng(0), Simulation(100, 3, 0.8, seeds=3, seed_noise=0.15)
    # Each class is 80% right and 30% of the images are of class 1, so the F1s are known.
    true = {"balanced_accuracy": 0.8, "macro_f1": (0.56 / 0.66 + 0.24 / 0.34) / 2}[metric]
    draws = (simulation.sample_predictions(rng, 1) for _ in range(TRIALS))
    intervals = [compute_score_interval(truth, a, groups, metric) for truth, (a,), groups in draws]
    coverage = np.mean([interval.low <= true <= interval.high for interval in intervals])
    print(f"\n{simulation}, {metric}: covers {coverage:.1%}")
    assert 0.915 <= coverage <= 0.985


def test_score_interval_undercovers_if_groups_are_ignored():
    rng, simulation = np.random.default_rng(0), Simulation(60, 5, 0.85)
    draws = (simulation.sample_predictions(rng, 1) for _ in range(TRIALS))
    intervals = [
        compute_score_interval(truth, a, np.arange(len(truth))) for truth, (a,), _ in draws
    ]
    coverage = np.mean(
        [interval.low <= simulation.accuracy <= interval.high for interval in intervals]
    )
    print(f"\n{simulation}, by image: covers {coverage:.1%}")
    assert coverage < 0.85


def make_predictions(indices, images):
    """Return one seed's predictions, wrong at `indices`, for images that are all of class 0."""
    return np.isin(np.arange(images), indices).astype(int)[None]


@pytest.mark.parametrize(("correct", "images"), [(68, 68), (0, 68), (61, 68), (240, 300)])
def test_score_interval_matches_wilson_for_independent_images(correct, images):
    predicted = make_predictions(range(images - correct), images)
    actual = compute_score_interval(np.zeros(images, int), predicted, np.arange(images))
    expected = stats.binomtest(correct, images).proportion_ci(method="wilson")
    assert (actual.low, actual.high) == pytest.approx(expected, abs=0.004)


def test_score_interval_is_not_narrowed_by_duplicates():
    truth = np.zeros(340, int)
    duplicated = compute_score_interval(truth, truth[None], np.arange(340) // 5)
    assert duplicated.low == pytest.approx(
        compute_score_interval(truth[:68], truth[None, :68], np.arange(68)).low
    )


def test_intervals_and_tests_are_uninformative_with_one_group():
    truth, a, b = np.zeros(9, int), make_predictions([], 9), make_predictions(range(9), 9)
    assert compute_score_interval(truth, a, truth).low == 0
    assert compute_paired_difference(truth, a, b, truth, "test").p_value == 1


def test_paired_difference_matches_scipy():
    truth, a, b = (
        np.zeros(500, int),
        make_predictions(range(60), 500),
        make_predictions(range(30, 110), 500),
    )
    actual = compute_paired_difference(truth, a, b, np.arange(500), "test")
    expected = stats.ttest_rel(1 - a[0], 1 - b[0])
    assert actual.estimate == pytest.approx(0.04)
    assert actual.p_value == pytest.approx(expected.pvalue, abs=0.002)
    assert (actual.low, actual.high) == pytest.approx(expected.confidence_interval(), abs=0.001)


def test_paired_difference_matches_welch_if_only_seeds_vary():
    rng, truth = np.random.default_rng(0), np.zeros(50_000, int)
    a, b = (
        (rng.random(50_000) > np.array(accuracies)[:, None]).astype(int)
        for accuracies in ([0.9, 0.8, 0.84], [0.7, 0.8, 0.74])
    )
    expected = stats.ttest_ind(1 - a.mean(axis=1), 1 - b.mean(axis=1), equal_var=False)
    actual = compute_paired_difference(truth, a, b, np.arange(50_000), "test")
    assert actual.p_value == pytest.approx(expected.pvalue, rel=0.05)


def test_paired_difference_has_a_nonzero_width_for_identical_predictions():
    truth = np.zeros(68, int)
    actual = compute_paired_difference(truth, truth[None], truth[None], np.arange(68), "test")
    assert (actual.estimate, actual.p_value) == (0, 1)
    assert actual.high > 1 / 68


@pytest.mark.parametrize("group_size", [1, 5])
def test_paired_difference_of_four_duplicated_images_is_not_significant(group_size):
    images = 68 * group_size
    truth, b = np.zeros(images, int), make_predictions(range(4 * group_size), images)
    actual = compute_paired_difference(
        truth, truth[None], b, np.arange(images) // group_size, "test"
    )
    assert actual.p_value > 0.05


def test_apply_holm_correction_adjusts_p_values():
    assert apply_holm_correction([0.01, 0.04, 0.03, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.9])
    assert apply_holm_correction([0.2, 0.01], family_size=10) == pytest.approx([1, 0.1])
    assert apply_holm_correction([]) == []
