"""Multi-label scores against scikit-learn, on inputs with ties and labels that no image has."""

from itertools import combinations

import numpy as np
import pytest
from sklearn import metrics as reference

from analysis.results.pooling import PooledPredictions
from analysis.statistics import label_jackknife
from analysis.statistics.baseline import MajorityBaseline, compute_source_baseline
from analysis.statistics.class_intervals import compute_f1, compute_precision, compute_recall
from analysis.statistics.error_pairs import LabelError, find_error_pairs
from analysis.statistics.intervals import Estimate
from analysis.statistics.metrics import compute_class_scores, compute_confusion_matrix
from trainables.metrics import METRICS, compute_score

LABEL_COUNT = 6


@pytest.fixture(params=range(8))
def pooled(request):
    """Two seeds. No image has label 4 or 5, and labels 3 and 5 are never predicted."""
    rng = np.random.default_rng(request.param)
    image_count = rng.integers(20, 80)
    truth = (rng.random((image_count, LABEL_COUNT)) < [0.6, 0.3, 0.03, 0.2, 0, 0]).astype(int)
    truth[0, :4], truth[1] = 1, 0
    probabilities = (0.3 * truth + 0.7 * rng.random((2, *truth.shape))).round(1)
    predicted = (probabilities >= [0.4, 0.5, 0.6, 2, 0.5, 2]).astype(int)
    groups = 7 * rng.integers(0, image_count // 2, image_count)
    return PooledPredictions(truth, groups, predicted, [[seed] for seed in probabilities])


def compute_reference_score(metric, truth, outputs):
    if metric == "accuracy":
        return reference.accuracy_score(truth, outputs)
    if metric == "macro_f1":
        return reference.f1_score(truth, outputs, average="macro", zero_division=0)
    if metric == "balanced_accuracy":
        columns = zip(truth.T, outputs.T, strict=True)
        return np.mean([reference.balanced_accuracy_score(*pair) for pair in columns])
    present = truth.any(axis=0)
    return getattr(reference, f"{metric}_score")(truth[:, present], outputs[:, present])


@pytest.mark.filterwarnings("ignore:y_pred contains classes", "ignore:A single label was found")
@pytest.mark.parametrize("metric", METRICS)
def test_macro_scores_and_differences_match_scikit_learn(pooled, metric):
    seeds = [compute_reference_score(metric, pooled.truth, s) for s in pooled.get_outputs(metric)]
    score = pooled.compute_score(metric)
    assert score.estimate == pytest.approx(np.mean(seeds))
    assert 0 <= score.low <= score.estimate <= score.high <= 1
    difference = pooled.compute_difference(pooled.repeat_first_seed(1), "test", metric)
    assert difference.estimate == pytest.approx(np.mean(seeds) - seeds[0])
    assert difference.low < difference.estimate < difference.high


@pytest.mark.parametrize("metric", ["average_precision", "roc_auc"])
def test_ranking_scores_of_each_label_match_scikit_learn(pooled, metric):
    compute_reference = getattr(reference, f"{metric}_score")
    for index in range(4):
        seeds = pooled.get_outputs(metric)[:, :, index]
        expected = np.mean([compute_reference(pooled.truth[:, index], seed) for seed in seeds])
        assert pooled.compute_class_score(metric, index).estimate == pytest.approx(expected)
    assert pooled.compute_class_score(metric, 4) is None


def test_precision_recall_and_f1_of_each_label_match_scikit_learn(pooled):
    seeds = [
        reference.precision_recall_fscore_support(
            pooled.truth, seed, average=None, zero_division=0
        )[:3]
        for seed in pooled.predicted
    ]
    undefined_labels = {compute_precision: (3, 5), compute_recall: (4, 5), compute_f1: (5,)}
    for (compute, undefined), expected in zip(
        undefined_labels.items(), np.mean(seeds, axis=0), strict=True
    ):
        for index in range(LABEL_COUNT):
            score = compute(pooled.truth, pooled.predicted, pooled.groups, index).score
            assert (score is None) == (index in undefined)
            assert score is None or score.estimate == pytest.approx(expected[index])


@pytest.mark.parametrize("average", ["macro", "weighted"])
def test_averages_match_scikit_learn(pooled, average):
    actual = compute_class_scores(pooled.truth, pooled.predicted[0], LABEL_COUNT).compute_averages()
    expected = reference.precision_recall_fscore_support(
        pooled.truth, pooled.predicted[0], average=average, zero_division=0
    )
    names = (f"{average}_{name}" for name in ("precision", "recall", "f1"))
    assert [actual[name] for name in names] == pytest.approx(expected[:3])


def test_confusion_matrices_match_scikit_learn(pooled):
    expected = sum(reference.multilabel_confusion_matrix(pooled.truth, s) for s in pooled.predicted)
    actual = compute_confusion_matrix(pooled.truth, pooled.predicted, LABEL_COUNT)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("metric", label_jackknife.LEAVE_OUT_FUNCTIONS)
def test_group_effects_equal_the_change_when_the_group_is_left_out(pooled, metric):
    groups = np.unique(pooled.groups, return_inverse=True)[1]
    truth, outputs = pooled.truth, pooled.get_outputs(metric)[0]
    influence = label_jackknife.compute_group_influence(metric, truth, outputs, groups)
    expected = [
        influence.score - compute_score(metric, truth[groups != group], outputs[groups != group])
        for group in range(groups.max() + 1)
    ]
    np.testing.assert_allclose(influence.effect, expected, atol=1e-12)


def test_interval_changes_little_if_few_groups_are_recomputed(monkeypatch):
    rng = np.random.default_rng(0)
    groups = np.arange(3000) // 3
    truth = (rng.random((1000, 2)) < 0.2).astype(int)[groups]
    scores = truth + rng.normal(size=(1000, 2))[groups] + 0.3 * rng.normal(size=truth.shape)
    pooled, intervals = PooledPredictions(truth, groups, truth[None], [[scores]]), []
    for max_terms in (10**9, 10_000):
        monkeypatch.setattr(label_jackknife, "MAX_EXACT_TERMS", max_terms)
        score = pooled.compute_score("average_precision")
        intervals.append([score.low, score.high])
    assert intervals[0] != intervals[1]
    assert intervals[0] == pytest.approx(intervals[1], abs=0.003)


def test_label_in_one_group_has_an_uninformative_average_precision():
    truth, groups = np.repeat([[1, 0], [0, 1]], [6, 30], axis=0), np.arange(36).clip(min=5)
    pooled = PooledPredictions(truth, groups, truth[None], [[truth.astype(float)]])
    assert pooled.compute_class_score("average_precision", 0) == Estimate(1, 0, 1)


@pytest.mark.parametrize("metric", METRICS)
def test_split_without_any_label_has_finite_scores(metric):
    truth = np.zeros((10, 3), int)
    pooled = PooledPredictions(truth, np.arange(10), truth[None], [[np.full((10, 3), 0.1)]])
    score, difference = pooled.compute_score(metric), pooled.compute_difference(pooled, "", metric)
    assert np.isfinite([score.low, score.high, difference.low, difference.p_value]).all()


def test_baseline_predicts_the_most_frequent_set_of_labels():
    labels = {("p", "train"): ["a;b", "a;b", "a", "c", ""], ("p", "test"): ["a;b", "a", "", "a"]}
    baseline = MajorityBaseline.from_labels(["a", "b", "c"], labels, "multilabel")
    assert baseline.compute_score("accuracy", "test") == 0.25
    assert baseline.compute_score("average_precision", "test") == (0.75 + 0.25) / 2
    assert compute_source_baseline("accuracy", baseline.labels["p", "test"]) == 0.5
    assert compute_source_baseline("accuracy", np.array([[1, 0], [1, 0]])) is None


def test_error_pairs_match_a_count_by_image(pooled):
    expected = {}
    for seed in pooled.predicted:
        for truth, predicted in zip(pooled.truth, seed, strict=True):
            errors = [LabelError(i, truth[i] == 1) for i in np.flatnonzero(truth != predicted)]
            for pair in map(frozenset, combinations(errors, 2)):
                expected[pair] = expected.get(pair, 0) + 1
    pairs = find_error_pairs(pooled.truth, pooled.predicted, 1000)
    assert {frozenset((p.first, p.second)): p.image_count for p in pairs} == expected
    assert [p.image_count for p in pairs] == sorted(expected.values(), reverse=True)


def test_independent_errors_occur_together_as_often_as_expected():
    rng = np.random.default_rng(0)
    truth = (rng.random((20_000, 1)) < [0.3, 0.6]).astype(int)  # the labels are correlated
    predicted = truth ^ (rng.random((2, *truth.shape)) < 0.3)
    pairs = find_error_pairs(truth, predicted, 10)
    assert len(pairs) == 3
    assert [p.image_count for p in pairs] == pytest.approx([p.expected_count for p in pairs], 0.1)
