"""Group-aware intervals for the scores of one class against the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from analysis.statistics.intervals import Estimate, VarianceComponents, compute_interval
from analysis.statistics.labels import BoolArray, get_class_masks
from analysis.statistics.metrics import (
    FloatArray,
    IntArray,
    compute_binary_influence,
    compute_fraction_influence,
)
from trainables.metrics import Metric


@dataclass(frozen=True)
class Proportion:
    """A class's precision, recall or F1, and the size of its denominator, as a mean over seeds."""

    score: Estimate | None  # None if the denominator is 0
    image_count: int
    group_count: int


def compute_recall(
    truth: IntArray, predicted: IntArray, groups: IntArray, class_index: int
) -> Proportion:
    """`predicted` has one row per seed."""
    is_positive, is_selected = np.broadcast_arrays(*get_class_masks(truth, predicted, class_index))
    return _compute_proportion(is_positive, is_selected, groups)


def compute_precision(
    truth: IntArray, predicted: IntArray, groups: IntArray, class_index: int
) -> Proportion:
    """`predicted` has one row per seed. A seed that never predicts the class counts as 0."""
    is_positive, is_selected = np.broadcast_arrays(*get_class_masks(truth, predicted, class_index))
    return _compute_proportion(is_selected, is_positive, groups)


def compute_f1(
    truth: IntArray, predicted: IntArray, groups: IntArray, class_index: int
) -> Proportion:
    """F1 is the fraction of true positives, if each counts twice and each error counts once."""
    is_positive, is_selected = get_class_masks(truth, predicted, class_index)
    counts = is_positive.astype(int) + is_selected
    return _compute_proportion(counts, is_positive & is_selected, groups)


def compute_binary_interval(
    metric: Metric, is_positive: BoolArray, scores: Sequence[FloatArray], groups: IntArray
) -> Estimate | None:
    """Return AUROC or average precision, or None without both positives and negatives.

    `scores` has one item per seed.
    """
    if is_positive.all() or not is_positive.any():
        return None
    influences = [compute_binary_influence(metric, is_positive, seed) for seed in scores]
    return compute_interval(VarianceComponents.from_influences(influences, groups))


def _compute_proportion(
    counts: BoolArray | IntArray, is_hit: BoolArray, groups: IntArray
) -> Proportion:
    images = np.flatnonzero(counts.any(axis=0))
    if not len(images):
        return Proportion(None, 0, 0)
    counts, is_hit, groups = counts[:, images], is_hit[:, images], groups[images]
    influences, is_counted = list(map(compute_fraction_influence, counts, is_hit)), counts > 0
    return Proportion(
        compute_interval(VarianceComponents.from_influences(influences, groups)),
        round(float(is_counted.sum(axis=1).mean())),
        round(float(np.mean([len(np.unique(groups[seed])) for seed in is_counted]))),
    )
