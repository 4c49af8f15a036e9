"""Run with ``pytest -s`` to print the simulated rates that docs/decisions.md gives."""

import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit, ndtr, softmax
from sklearn.metrics import log_loss

from analysis.statistics.operating_points import (
    count_required_groups,
    find_precision_threshold,
    find_recall_threshold,
    fit_class_weights,
    fit_temperature,
)
from trainables.metrics import DECISION_METRICS, compute_score

TRIALS, PRECISION_TRIALS, SEPARATION = 2000, 500, 3.0


def draw_split(rng, positive_groups, mean_size, negative_ratio=4):
    """Scores are normal in logits, with 70% of their variance shared within a group."""
    group_count = (1 + negative_ratio) * positive_groups
    groups = np.repeat(np.arange(group_count), rng.integers(1, 2 * mean_size, group_count))
    noise = 0.7**0.5 * rng.normal(size=group_count)[groups]
    noise += 0.3**0.5 * rng.normal(size=len(groups))
    is_positive = groups < positive_groups
    return is_positive, expit(noise + SEPARATION * (is_positive - 0.5)).astype("f4"), groups


def compute_true_rates(threshold, negative_ratio=4):
    recall, false_positive_rate = ndtr(np.array([0.5, -0.5]) * SEPARATION - logit(threshold))
    return recall, recall / (recall + negative_ratio * false_positive_rate)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group_count", "mean_size"), [(29, 1), (100, 1), (500, 1), (30, 6), (100, 6)]
)
def test_recall_threshold_meets_its_guarantee(group_count, mean_size):
    rng, outcomes = np.random.default_rng(0), []
    for _ in range(TRIALS):
        is_positive, scores, groups = draw_split(rng, group_count, mean_size)
        threshold = find_recall_threshold(is_positive, scores, groups, 0.9, 0.95)
        exact = np.quantile(scores[is_positive], 0.1, method="inverted_cdf")
        test_scores = draw_split(rng, group_count, mean_size, negative_ratio=0)[1]
        recall = compute_true_rates(threshold)[0]
        test_recalls = [np.mean(test_scores >= value) for value in (threshold, exact)]
        outcomes.append([recall >= 0.9, *np.greater_equal(test_recalls, 0.9), recall])
    true_rate, test_rate, exact_rate, mean_recall = np.mean(outcomes, axis=0)
    print(
        f"\n{group_count} groups of {mean_size}: true {true_rate:.1%}, test {test_rate:.1%}, "
        f"test at the exact quantile {exact_rate:.1%}, mean recall {mean_recall:.1%}"
    )
    assert true_rate >= 0.94
    assert test_rate >= 0.85
    assert exact_rate < 0.65
    assert mean_recall < 0.975


@pytest.mark.slow
@pytest.mark.parametrize(("group_count", "mean_size"), [(100, 1), (500, 1), (100, 6)])
def test_precision_threshold_meets_its_guarantee(group_count, mean_size):
    rng = np.random.default_rng(0)
    thresholds = [
        find_precision_threshold(*draw_split(rng, group_count, mean_size), 0.9, 0.95)
        for _ in range(PRECISION_TRIALS)
    ]
    precisions = np.array([compute_true_rates(value)[1] for value in thresholds if value])
    found_rate, miss_rate = (
        count / PRECISION_TRIALS for count in (len(precisions), (precisions < 0.9).sum())
    )
    print(f"\n{group_count} groups of {mean_size}: found {found_rate:.1%}, below {miss_rate:.1%}")
    assert miss_rate <= 0.05
    assert found_rate > (0.95 if group_count == 500 else 0.5)


@pytest.mark.parametrize("group_count", [29, 46, 200])
def test_recall_threshold_allows_the_misses_of_the_clopper_pearson_bound(group_count):
    is_positive = np.arange(2 * group_count) % 2 == 1
    scores, groups = np.linspace(0.1, 0.9, 2 * group_count), np.arange(2 * group_count)
    threshold = find_recall_threshold(is_positive, scores, groups, 0.9, 0.95)
    hit_count = int((scores[is_positive] >= threshold).sum())
    bounds = [
        stats.binomtest(count, group_count, alternative="greater").proportion_ci().low
        for count in (hit_count - 1, hit_count)
    ]
    assert bounds[0] < 0.9 <= bounds[1]


@pytest.mark.parametrize("find_threshold", [find_recall_threshold, find_precision_threshold])
def test_duplicates_do_not_count_towards_the_required_groups(find_threshold):
    assert count_required_groups(0.9, 0.95) == 29
    for group_count, is_supported in ((28, False), (29, True)):
        groups = np.repeat(np.arange(2 * group_count), 6)
        is_positive = groups < group_count
        scores = np.where(is_positive, 0.9, 0.1)
        assert bool(find_threshold(is_positive, scores, groups, 0.9, 0.95)) == is_supported


@pytest.mark.parametrize("find_threshold", [find_recall_threshold, find_precision_threshold])
def test_threshold_of_separable_classes_is_between_them(find_threshold):
    scores = np.append(np.linspace(0, 0.2, 200), np.linspace(0.8, 1, 200))
    threshold = find_threshold(scores > 0.5, scores, np.arange(400), 0.9, 0.95)
    assert threshold == pytest.approx(0.5)


def test_constant_scores_support_a_recall_but_no_precision():
    is_positive, scores, groups = np.arange(200) < 100, np.full(200, 0.5), np.arange(200)
    assert find_recall_threshold(is_positive, scores, groups, 0.9, 0.95) <= 0.5
    assert find_precision_threshold(is_positive, scores, groups, 0.9, 0.95) is None


def draw_multiclass(seed, image_count, temperature=1.0):
    rng = np.random.default_rng(seed)
    logits = 1.5 * rng.normal(size=(image_count, 3)) + [2, 0, -1]
    truth = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    return truth, softmax(logits * temperature, axis=1)


@pytest.mark.parametrize("temperature", [0.4, 1, 3])
def test_temperature_minimises_scikit_learns_log_loss(temperature):
    truth, probabilities = draw_multiclass(0, 5000, temperature)
    fitted = fit_temperature(truth, probabilities, (0.1, 20))
    assert fitted == pytest.approx(temperature, rel=0.06)
    lower, best, higher = (
        log_loss(truth, softmax(np.log(probabilities) / (fitted * factor), axis=1))
        for factor in (0.99, 1, 1.01)
    )
    assert best < min(lower, higher)


def test_temperature_without_errors_keeps_probabilities_below_1():
    truth = np.arange(40) % 2
    temperature = fit_temperature(truth, 0.1 + 0.8 * np.eye(2)[truth], (0.1, 20))
    assert expit(logit(0.9) / temperature) == pytest.approx(41 / 42, abs=1e-4)


@pytest.mark.parametrize("metric", DECISION_METRICS)
def test_class_weights_approach_an_exhaustive_search(metric):
    truth, probabilities = draw_multiclass(1, 1000)

    def score_weights(weights):
        return compute_score(metric, truth, (probabilities * weights).argmax(axis=1))

    grid = np.exp(np.linspace(-3, 3, 25))
    best = max(score_weights([1, first, second]) for first in grid for second in grid)
    weights = fit_class_weights(metric, truth, probabilities)
    assert weights.max() == 1
    assert score_weights(weights) >= max(best - 0.01, score_weights(1))
