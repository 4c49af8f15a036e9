"""Run with ``pytest -s`` to print the simulated rates that docs/statistics.md gives."""

import numpy as np
import pytest
from scipy.special import expit, ndtr
from sklearn import metrics as reference

from analysis.statistics.class_intervals import (
    compute_binary_interval,
    compute_precision,
    compute_recall,
)
from analysis.statistics.intervals import compute_paired_difference, compute_score_interval
from trainables.metrics import PROBABILITY_METRICS, compute_score

TRIALS = 1000


def draw_models(rng, group_count, mean_size):
    """Return two equally good models' probabilities, as [models, 1, images, 2]."""
    groups = np.repeat(np.arange(group_count), rng.integers(1, 2 * mean_size, group_count))
    truth = (rng.random(group_count) < 0.3).astype(int)[groups]
    noise = 0.7**0.5 * rng.normal(size=(3, group_count))[:, groups]
    noise += 0.3**0.5 * rng.normal(size=(3, len(groups)))
    scores = expit(0.6**0.5 * noise[0] + 0.4**0.5 * noise[1:] + 2 * truth - 1)
    return truth, np.stack([1 - scores, scores], axis=-1)[:, None], groups


@pytest.mark.slow
@pytest.mark.parametrize(("group_count", "mean_size"), [(60, 1), (300, 1), (60, 5)])
def test_intervals_cover_and_paired_tests_keep_their_level(group_count, mean_size):
    rng = np.random.default_rng(0)
    truth, (population, _), _ = draw_models(rng, 500_000, 1)
    expected = [compute_score(metric, truth, population[0]) for metric in PROBABILITY_METRICS]
    expected += [0.3 * ndtr(1) / (0.3 * ndtr(1) + 0.7 * ndtr(-1)), ndtr(1)]
    covered, rejected = [], []
    for _ in range(TRIALS):
        truth, (a, b), groups = draw_models(rng, group_count, mean_size)
        scores = [compute_score_interval(truth, a, groups, name) for name in PROBABILITY_METRICS]
        scores += [
            compute(truth, a.argmax(axis=-1), groups, 1).score
            for compute in (compute_precision, compute_recall)
        ]
        covered.append([s.low <= x <= s.high for s, x in zip(scores, expected, strict=True)])
        rejected.append(
            [
                compute_paired_difference(truth, a, b, groups, "test", metric).p_value < 0.05
                for metric in PROBABILITY_METRICS
            ]
        )
    coverage, rejections = np.mean(covered, axis=0), np.mean(rejected, axis=0)
    print(f"\n{group_count} groups of {mean_size}: covers {coverage}, rejects {rejections}")
    assert (coverage >= 0.925).all()
    assert (rejections <= 0.065).all()


def test_estimates_are_the_means_over_seeds_of_scikit_learns():
    truth, models, groups = draw_models(np.random.default_rng(1), 50, 3)
    scores, predicted = models[:, 0, :, 1], models[:, 0].argmax(axis=-1)
    predicted = np.vstack([predicted, np.zeros_like(truth)])
    for compute, score in (
        (compute_precision, reference.precision_score),
        (compute_recall, reference.recall_score),
    ):
        expected = np.mean([score(truth, seed, zero_division=0) for seed in predicted])
        assert compute(truth, predicted, groups, 1).score.estimate == pytest.approx(expected)
    for metric in PROBABILITY_METRICS:
        expected = np.mean([getattr(reference, f"{metric}_score")(truth, seed) for seed in scores])
        actual = compute_binary_interval(metric, truth == 1, scores, groups)
        assert actual.estimate == pytest.approx(expected)


def test_six_images_of_one_object_give_an_uninformative_precision():
    truth, groups = np.repeat([1, 0], [6, 30]), np.arange(36).clip(min=5)
    precision = compute_precision(truth, truth[None], groups, 1)
    assert (precision.image_count, precision.group_count) == (6, 1)
    assert (precision.score.estimate, precision.score.low) == (1, 0)
    assert compute_recall(truth, truth[None], groups, 2).score is None
