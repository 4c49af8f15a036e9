"""The leave-one-group-out jackknife of a mean over the labels of a multi-label dataset.

A rare label's positives are often in a few groups. The effect of such a group is far from the sum
of its images' effects, so the score is recomputed without the group.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.statistics.labels import BoolArray, IntArray
from analysis.statistics.metrics import FloatArray, ScoreInfluence, compute_binary_influence
from trainables.metrics import Metric, compute_score

MAX_EXACT_TERMS = 100_000
"""For one label's average precision, the limit on recomputed groups times positive images."""
POSITIVE_WEIGHT = 2 / 3
"""The positives' share of a label's weight, however few they are. With a half, the interval of a
label with three positives covered its average precision in only 87% of simulated samples."""


def compute_group_influence(
    metric: Metric, truth: IntArray, outputs: NDArray[Any], groups: IntArray
) -> ScoreInfluence:
    """Return one effect and weight for each group. `groups` are consecutive indices from 0."""
    score, group_count = compute_score(metric, truth, outputs), int(groups.max()) + 1
    score_sums, label_counts, weight = np.zeros((3, group_count))
    for is_positive, column in zip(truth.T == 1, outputs.T, strict=True):
        scores = LEAVE_OUT_FUNCTIONS[metric](is_positive, column, groups)
        score_sums += np.nan_to_num(scores)
        label_counts += ~np.isnan(scores)
        side_counts = np.where(is_positive, is_positive.sum(), (~is_positive).sum())
        side_weights = np.where(is_positive, POSITIVE_WEIGHT, 1 - POSITIVE_WEIGHT)
        weight += np.bincount(groups, side_weights / side_counts)
    effect = np.nan_to_num(score - _divide(score_sums, label_counts))
    return ScoreInfluence(score, effect, weight / weight.sum())


def _compute_f1_scores(is_positive: BoolArray, predicted: IntArray, groups: IntArray) -> FloatArray:
    hits, occurrences = 2 * is_positive * predicted, is_positive + predicted
    return np.nan_to_num(_compute_ratios(hits, occurrences, groups))


def _compute_balanced_accuracies(
    is_positive: BoolArray, predicted: IntArray, groups: IntArray
) -> FloatArray:
    is_correct = is_positive == predicted
    sides = (is_positive, ~is_positive)
    recalls = np.stack([_compute_ratios(is_correct & side, side, groups) for side in sides])
    return _divide(np.nansum(recalls, axis=0), np.asarray(np.isfinite(recalls).sum(axis=0)))


def _compute_average_precisions(
    is_positive: BoolArray, scores: FloatArray, groups: IntArray
) -> FloatArray:
    """Beyond `MAX_EXACT_TERMS`, the least influential groups take the sum of their effects."""
    sizes = np.bincount(groups)
    if not is_positive.any():
        return np.full(len(sizes), np.nan)
    influence = compute_binary_influence("average_precision", is_positive, scores)
    results = influence.score - np.bincount(groups, influence.effect)
    inexact = np.flatnonzero(sizes > 1)  # the effect of a single image is already exact
    order = np.argsort(-np.bincount(groups, abs(influence.effect))[inexact], kind="stable")
    selected = inexact[order[: MAX_EXACT_TERMS // is_positive.sum()]]
    if len(selected):
        results[selected] = _recompute_average_precisions(is_positive, scores, groups, selected)
    results[np.bincount(groups, is_positive) == is_positive.sum()] = np.nan
    return results


def _recompute_average_precisions(
    is_positive: BoolArray, scores: FloatArray, groups: IntArray, selected: IntArray
) -> FloatArray:
    positives = np.flatnonzero(is_positive)[np.argsort(scores[is_positive])]
    ranks = scores[positives].searchsorted(scores, "right")
    # A row for each selected group, and a last row for all the other groups.
    group_rows = np.full(groups.max() + 1, len(selected))
    group_rows[selected] = np.arange(len(selected))
    shape = (len(selected) + 1, len(positives) + 1)
    bins = group_rows[groups] * shape[1] + ranks

    def count_outside_group(image_bins: IntArray) -> IntArray:
        """Count the other groups' images that score at least as high as each positive."""
        histogram = np.bincount(image_bins, minlength=shape[0] * shape[1]).reshape(shape)
        counts = histogram[:, :0:-1].cumsum(axis=1)[:, ::-1]
        return np.asarray(counts.sum(axis=0) - counts[:-1])

    precisions = count_outside_group(bins[is_positive]) / count_outside_group(bins).clip(1)
    is_kept = groups[positives] != selected[:, None]
    return _divide((precisions * is_kept).sum(axis=1), is_kept.sum(axis=1))


def _compute_ratios(
    numerators: NDArray[Any], denominators: NDArray[Any], groups: IntArray
) -> FloatArray:
    """Return the ratio of the two sums without each group."""
    return _divide(*(x.sum() - np.bincount(groups, x) for x in (numerators, denominators)))


def _divide(numerators: NDArray[Any], denominators: NDArray[Any]) -> FloatArray:
    return np.asarray(numerators / np.where(denominators > 0, denominators, np.nan))


LEAVE_OUT_FUNCTIONS: dict[Metric, Callable[[BoolArray, NDArray[Any], IntArray], FloatArray]] = {
    "average_precision": _compute_average_precisions,
    "macro_f1": _compute_f1_scores,
    "balanced_accuracy": _compute_balanced_accuracies,
}
"""Each returns a label's score without each group, or NaN where the mean would omit the label."""
