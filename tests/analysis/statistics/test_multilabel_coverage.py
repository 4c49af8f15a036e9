"""Run with ``pytest -s`` to print the simulated rates that docs/statistics.md gives."""

import numpy as np
import pytest
from scipy.special import expit, ndtri
from sklearn import metrics as reference

from analysis.results.pooling import PooledPredictions
from analysis.statistics.class_intervals import compute_f1, compute_precision, compute_recall
from trainables.metrics import compute_score

TRIALS = 1000
MACRO_METRICS = ("average_precision", "macro_f1")


def draw_models(rng, group_count, mean_size, frequencies, signal):
    """Return two equally good models. Labels are correlated, and the same within a group."""
    groups = np.repeat(np.arange(group_count), rng.integers(1, 2 * mean_size, group_count))
    shape = (group_count, len(frequencies))
    latent = 0.3**0.5 * rng.normal(size=(group_count, 1)) + 0.7**0.5 * rng.normal(size=shape)
    truth = (latent < ndtri(frequencies)).astype(int)[groups]
    noise = 0.7**0.5 * rng.normal(size=(3, *shape))[:, groups]
    noise += 0.3**0.5 * rng.normal(size=(3, *truth.shape))
    models = expit(0.6**0.5 * noise[0] + 0.4**0.5 * noise[1:] + signal * (truth - 0.75))
    return [PooledPredictions(truth, groups, (p >= 0.5).astype(int)[None], [[p]]) for p in models]


def compute_true_scores(population):
    """The macro scores, followed by the last label's average precision, precision, recall, F1."""
    truth, predicted = population.truth[:, -1], population.predicted[0, :, -1]
    return [
        *(compute_score(m, population.truth, population.get_outputs(m)[0]) for m in MACRO_METRICS),
        reference.average_precision_score(truth, population.probabilities[0][0][:, -1]),
        *reference.precision_recall_fscore_support(truth, predicted, average="binary")[:3],
    ]


def compute_intervals(model):
    """The estimates of `compute_true_scores`. One is None if the sample does not define it."""
    last = model.truth.shape[1] - 1
    return [
        *map(model.compute_score, MACRO_METRICS),
        model.compute_class_score("average_precision", last),
        *(
            compute(model.truth, model.predicted, model.groups, last).score
            for compute in (compute_precision, compute_recall, compute_f1)
        ),
    ]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("group_count", "mean_size", "label_count", "min_frequency", "signal"),
    [
        (60, 1, 5, 0.05, 2),
        (300, 1, 5, 0.02, 2),
        (100, 3, 5, 0.03, 2),
        (100, 3, 5, 0.03, 3.5),
        (300, 1, 20, 0.01, 2),
        (100, 1, 20, 0.03, 1),
    ],
)
def test_intervals_cover_and_paired_tests_keep_their_level(
    group_count, mean_size, label_count, min_frequency, signal
):
    rng, frequencies = np.random.default_rng(0), np.geomspace(0.4, min_frequency, label_count)
    expected = compute_true_scores(draw_models(rng, 300_000, 1, frequencies, signal)[0])
    covered, rejected = [], []
    for _ in range(TRIALS):
        a, b = draw_models(rng, group_count, mean_size, frequencies, signal)
        intervals = zip(compute_intervals(a), expected, strict=True)
        covered.append([s.low <= value <= s.high if s else np.nan for s, value in intervals])
        rarest = [model.select_label(label_count - 1) for model in (a, b)]
        rejected.append(
            [
                first.compute_difference(second, "test", "average_precision").p_value < 0.05
                for first, second in ((a, b), rarest)
            ]
        )
    coverage, rejections = np.nanmean(covered, axis=0), np.mean(rejected, axis=0)
    print(f"\nmacro AP {expected[0]:.3f}: covers {coverage.round(3)}, rejects {rejections}")
    assert (coverage >= 0.915).all()
    assert (rejections <= 0.065).all()
