"""Scores of one model's predictions. Labels have the array forms that `labels` describes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from analysis.statistics.labels import (
    BoolArray,
    get_class_mask,
    is_multilabel,
    list_present_classes,
    match_labels,
)
from analysis.statistics.labels import IntArray as IntArray
from trainables.metrics import (
    DECISION_METRICS,
    NO_CLASS,
    PROBABILITY_METRICS,
    Metric,
    compute_binary_score,
    compute_score,
)

FloatArray = NDArray[np.floating[Any]]

CALIBRATION_BINS = 10
_SIDES: tuple[Literal["left", "right"], ...] = ("left", "right")


@dataclass(frozen=True)
class ClassScores:
    """One value per class. A class that is neither present nor predicted has NaN."""

    precision: FloatArray
    recall: FloatArray  # NaN too where the class has no images
    f1: FloatArray
    support: IntArray
    overall_scores: dict[str, float]  # the value of each of `DECISION_METRICS`
    macro_class_count: int  # the divisor of a macro average

    def compute_weighted_mean(self, values: FloatArray) -> float:
        return float(np.nansum(values * self.support) / max(self.support.sum(), 1))

    def compute_averages(self) -> dict[str, float]:
        """Return the macro and weighted averages, as scikit-learn's with ``zero_division=0``."""
        macro = {
            f"macro_{name}": float(np.nansum(getattr(self, name)) / self.macro_class_count)
            for name in ("precision", "recall")
        }
        weighted = {
            f"weighted_{name}": self.compute_weighted_mean(getattr(self, name))
            for name in ("precision", "recall", "f1")
        }
        return self.overall_scores | macro | weighted


def compute_class_scores(truth: IntArray, predicted: IntArray, class_count: int) -> ClassScores:
    # Imported lazily: it takes a second, and the processes that draw figures do not need it.
    from sklearn.metrics import precision_recall_fscore_support

    precision, recall, f1, support = precision_recall_fscore_support(
        truth, predicted, labels=np.arange(class_count), average=None, zero_division=np.nan
    )
    precision[np.isnan(precision) & (support > 0)] = 0
    overall: dict[str, float] = {
        metric: compute_score(metric, truth, predicted) for metric in DECISION_METRICS
    }
    # scikit-learn averages over every column of a matrix, but only over the indices that occur.
    macro_class_count = class_count if is_multilabel(truth) else int((~np.isnan(f1)).sum())
    return ClassScores(precision, recall, f1, support.astype(int), overall, macro_class_count)


def compute_confusion_matrix(truth: IntArray, predicted: IntArray, class_count: int) -> IntArray:
    """Return counts with one row per true class, summed over the seeds of `predicted`.

    For multi-label `truth` there is a 2 x 2 matrix for each label, as [classes, true, predicted].
    """
    if is_multilabel(truth):
        outcomes = 4 * np.arange(class_count) + 2 * truth + predicted
        return np.bincount(outcomes.ravel(), minlength=4 * class_count).reshape(-1, 2, 2)
    pairs = (truth * class_count + predicted)[predicted != NO_CLASS]
    return np.bincount(pairs, minlength=class_count**2).reshape(class_count, class_count)


@dataclass(frozen=True)
class ReliabilityCurve:
    """Mean confidence and accuracy in each non-empty, equal-width confidence bin."""

    confidence: FloatArray
    accuracy: FloatArray
    image_counts: IntArray

    @property
    def mean_confidence(self) -> float:
        return float(np.average(self.confidence, weights=self.image_counts))

    @property
    def mean_accuracy(self) -> float:
        return float(np.average(self.accuracy, weights=self.image_counts))

    @property
    def calibration_error(self) -> float:
        """The expected calibration error."""
        return float(np.average(np.abs(self.confidence - self.accuracy), weights=self.image_counts))


def compute_reliability_curve(
    confidence: FloatArray, correct: NDArray[np.bool_]
) -> ReliabilityCurve:
    bins = np.searchsorted(np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1], confidence)
    image_counts = np.bincount(bins)
    non_empty = image_counts > 0
    return ReliabilityCurve(
        confidence=np.bincount(bins, confidence)[non_empty] / image_counts[non_empty],
        accuracy=np.bincount(bins, correct)[non_empty] / image_counts[non_empty],
        image_counts=image_counts[non_empty],
    )


@dataclass(frozen=True)
class ScoreInfluence:
    """A score, and each image's effect on it. Intervals are computed from these."""

    score: float
    effect: FloatArray  # the approximate drop in the score when the image is left out
    weight: FloatArray  # the image's weight in the score


def compute_influence(metric: Metric, truth: IntArray, predicted: NDArray[Any]) -> ScoreInfluence:
    """`predicted` holds decisions, or probabilities for one of `PROBABILITY_METRICS`.

    For multi-label `truth` it covers accuracy and AUROC, and `label_jackknife` covers the rest.
    """
    uniform_weight = np.full(len(truth), 1 / len(truth))
    if metric in PROBABILITY_METRICS:
        if not (present_classes := list_present_classes(truth)):
            return ScoreInfluence(0, np.zeros(len(truth)), uniform_weight)
        return _average_influences(
            compute_binary_influence(metric, get_class_mask(truth, index), predicted[:, index])
            for index in present_classes
        )
    correct, value = match_labels(truth, predicted), compute_score(metric, truth, predicted)
    if metric == "accuracy":
        return ScoreInfluence(value, (correct - value) * uniform_weight, uniform_weight)

    counts = compute_confusion_matrix(truth, predicted, int(max(truth.max(), predicted.max())) + 1)
    support = np.bincount(truth, minlength=len(counts))
    weight = 1 / (np.count_nonzero(support) * support[truth])
    if metric == "balanced_accuracy":
        recall = counts.diagonal() / support.clip(1)
        effect = (
            (correct - recall[truth]) / (support[truth] - 1).clip(1) / np.count_nonzero(support)
        )
        return ScoreInfluence(value, effect, weight)

    occurrences = support + counts.sum(axis=0)
    f1 = 2 * counts.diagonal() / occurrences.clip(1)
    correct_effect, error_effect = (
        2 * (1 - f1) / (occurrences - 2).clip(1),
        -f1 / (occurrences - 1).clip(1),
    )
    false_positive_effect = error_effect[predicted] * (predicted != NO_CLASS)
    effect = np.where(
        correct, correct_effect[truth], error_effect[truth] + false_positive_effect
    ) / np.count_nonzero(occurrences)
    return ScoreInfluence(value, effect, weight)


def compute_binary_influence(
    metric: Metric, is_positive: NDArray[np.bool_], scores: FloatArray
) -> ScoreInfluence:
    """Return one class's AUROC or average precision, with exact leave-one-out effects."""
    value = compute_binary_score(metric, is_positive, scores)
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    class_sizes = np.where(is_positive, len(positives), len(negatives))
    weight = 1 / class_sizes / (2 if len(negatives) else 1)
    lower_or_equal = positives.searchsorted(scores, "right")
    if metric == "roc_auc":
        # DeLong's placement: the fraction of its pairs with the other side that are in order.
        placements = 1 - (positives.searchsorted(scores) + lower_or_equal) / 2 / len(positives)
        if len(negatives):
            ranks = sum(negatives.searchsorted(scores[is_positive], side) for side in _SIDES)
            placements[is_positive] = ranks / 2 / len(negatives)
        effect = (placements - value) / (class_sizes - 1).clip(1) * bool(len(negatives))
        return ScoreInfluence(value, effect, weight)

    # Leaving an image out changes the precision at each positive with a lower or equal score.
    hits = len(positives) - positives.searchsorted(positives)
    selected = hits + len(negatives) - negatives.searchsorted(positives)
    precision, remaining = hits / selected, (selected - 1).clip(1)
    without_negative, without_positive = hits / remaining, (hits - 1) / remaining
    negative_change, positive_change = (
        np.append(0, np.cumsum(changed - precision))[lower_or_equal]
        for changed in (without_negative, without_positive)
    )
    other_positives = precision.sum() + positive_change - without_positive[lower_or_equal - 1]
    positive_effect = value - other_positives / (len(positives) - 1) if positives[1:].size else 0
    effect = np.where(is_positive, positive_effect, -negative_change / len(positives))
    return ScoreInfluence(value, effect, weight)


def compute_fraction_influence(counts: BoolArray | IntArray, is_hit: BoolArray) -> ScoreInfluence:
    """Return the fraction of hits when each image counts `counts` times, or 0 if none counts."""
    total = max(int(counts.sum()), 1)
    value, weight = int(counts[is_hit].sum()) / total, counts / total
    return ScoreInfluence(value, (is_hit - value) * weight, weight)


def _average_influences(influences: Iterable[ScoreInfluence]) -> ScoreInfluence:
    """Consume `influences` one at a time, so that memory does not grow with the class count."""
    first, scores = next(iterator := iter(influences)), []
    effect, weight = first.effect, first.weight
    for influence in iterator:
        scores.append(influence.score)
        effect, weight = effect + influence.effect, weight + influence.weight
    count = len(scores) + 1
    return ScoreInfluence(float(np.mean([first.score, *scores])), effect / count, weight / count)
