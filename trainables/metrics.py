"""The metrics that select an epoch and a winner, as scikit-learn defines them.

They are written in NumPy, because importing scikit-learn would cost each worker a second.
"""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from torch import Tensor

Metric = Literal["accuracy", "macro_f1", "balanced_accuracy", "roc_auc", "average_precision"]
METRICS: tuple[Metric, ...] = get_args(Metric)
PROBABILITY_METRICS: tuple[Metric, ...] = ("roc_auc", "average_precision")
"""These rank the images by each class's probability, so no decision threshold affects them."""
DECISION_METRICS = tuple(metric for metric in METRICS if metric not in PROBABILITY_METRICS)

NO_CLASS = -1
"""The prediction of a model that answers with none of the classes. It is always an error."""

DEFAULT_THRESHOLD = 0.5
MIN_THRESHOLD_POSITIVES = 5
"""A label with fewer held-out positives than this keeps `DEFAULT_THRESHOLD`."""

Labels = NDArray[np.integer[Any]]
"""Class indices, or for multi-label data a 0/1 matrix, [images, classes]."""
Probabilities = NDArray[np.floating[Any]]


def compute_score(metric: Metric, labels: Labels, predicted: NDArray[Any]) -> float:
    """`predicted` holds class indices, or [images, classes] probabilities for those metrics.

    For one of `PROBABILITY_METRICS`, a class index counts as a probability of 1. The result is the
    mean over the classes in `labels` of each class's score against the rest.

    With multi-label `labels`, `predicted` is a matrix of decisions or of probabilities.
    """
    if labels.ndim == 2:
        return _compute_multilabel_score(metric, labels.astype(bool), predicted)
    if metric in PROBABILITY_METRICS:
        scores = [
            compute_binary_score(
                metric,
                labels == label,
                predicted[:, label] if predicted.ndim == 2 else predicted == label,
            )
            for label in np.unique(labels)
        ]
        return float(np.mean(scores))
    is_correct = labels == predicted
    if metric == "accuracy":
        return float(is_correct.mean())
    class_count = max(labels.max(), predicted.max()) + 1
    correct_counts, label_counts, predicted_counts = (
        np.bincount(values, minlength=class_count)
        for values in (labels[is_correct], labels, predicted[predicted != NO_CLASS])
    )
    denominators = (
        label_counts if metric == "balanced_accuracy" else (label_counts + predicted_counts) / 2
    )
    return float(np.mean(correct_counts[denominators > 0] / denominators[denominators > 0]))


def _compute_multilabel_score(
    metric: Metric, is_positive: NDArray[np.bool_], predicted: NDArray[Any]
) -> float:
    """Accuracy is the fraction of exact matches. The other metrics are means over the labels.

    AUROC and average precision omit the labels without a positive, and are 0 if that leaves none.
    F1 counts a label with neither a positive nor a prediction as 0.
    """
    if metric in PROBABILITY_METRICS:
        scores = [
            compute_binary_score(metric, is_positive[:, label], predicted[:, label])
            for label in np.flatnonzero(is_positive.any(0))
        ]
        return float(np.mean(scores)) if scores else 0.0
    is_correct = is_positive == predicted
    if metric == "accuracy":
        return float(is_correct.all(1).mean())
    if metric == "macro_f1":
        denominators = (is_positive.sum(0) + predicted.sum(0)).clip(min=1)
        return float(np.mean(2 * (is_correct & is_positive).sum(0) / denominators))
    masks = np.stack([is_positive, ~is_positive])
    counts = masks.sum(1)
    recalls = (masks & is_correct).sum(1) / counts.clip(min=1)
    return float(np.mean(recalls.sum(0) / (counts > 0).sum(0)))


def compute_binary_score(
    metric: Metric, is_positive: NDArray[np.bool_], scores: NDArray[Any]
) -> float:
    """Return AUROC or average precision. It needs a positive. Without negatives, AUROC is 0.5."""
    positives, negatives = np.sort(scores[is_positive]), np.sort(scores[~is_positive])
    lower_negatives = negatives.searchsorted(positives)
    if metric == "roc_auc":
        ranks = (lower_negatives + negatives.searchsorted(positives, "right")) / 2
        return float(ranks.mean() / len(negatives)) if len(negatives) else 0.5
    true_positives = len(positives) - positives.searchsorted(positives)
    return float(np.mean(true_positives / (true_positives + len(negatives) - lower_negatives)))


def compute_log_loss(labels: Labels, probabilities: Probabilities) -> float:
    """Return the mean of -ln p(truth), with p clipped to at least float32's epsilon.

    For multi-label `labels`, the mean is over images and labels.
    """
    if labels.ndim == 2:
        likelihoods = np.where(labels, probabilities, 1 - probabilities.astype(float))
    else:
        likelihoods = probabilities[np.arange(len(labels)), labels].astype(float)
    return float(-np.log(likelihoods.clip(min=np.finfo(np.float32).eps)).mean())


def fit_f1_thresholds(labels: Labels, probabilities: Probabilities) -> tuple[float, ...]:
    """Return the float32 threshold that maximises each label's F1 on held-out predictions.

    It lies midway between two observed probabilities, so that rounding changes no decision. Of
    several with the same F1, the nearest to `DEFAULT_THRESHOLD` is returned.
    """
    columns = zip(labels.T.astype(bool), probabilities.T.astype(np.float32), strict=True)
    return tuple(_fit_f1_threshold(is_positive, scores) for is_positive, scores in columns)


def _fit_f1_threshold(is_positive: NDArray[np.bool_], scores: Probabilities) -> float:
    positives = np.sort(scores[is_positive])
    if len(positives) < MIN_THRESHOLD_POSITIVES:
        return DEFAULT_THRESHOLD
    sorted_scores, cutoffs = np.sort(scores), np.unique(positives)
    rejected_counts = sorted_scores.searchsorted(cutoffs)
    true_positives = len(positives) - positives.searchsorted(cutoffs)
    f1_scores = 2 * true_positives / (len(positives) + len(scores) - rejected_counts)
    lower_scores = np.where(rejected_counts > 0, sorted_scores[rejected_counts - 1], 0)
    midpoints = (lower_scores + cutoffs) / 2
    # The midpoint of two adjacent floats can round down to the lower one.
    thresholds = np.where(midpoints > lower_scores, midpoints, cutoffs)
    best_thresholds = thresholds[f1_scores == f1_scores.max()]
    return float(best_thresholds[np.abs(best_thresholds - DEFAULT_THRESHOLD).argmin()])


def average_probabilities[T: "Probabilities | Tensor"](member_probabilities: Sequence[T]) -> T:
    """An ensemble's probabilities are the mean of its members'."""
    total: Any = reduce(operator.add, member_probabilities)
    mean: T = total / len(member_probabilities) if member_probabilities[1:] else total
    return mean
