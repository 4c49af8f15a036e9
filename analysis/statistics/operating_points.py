"""Fit a temperature, a threshold or class weights to held-out predictions.

The thresholds have a finite-sample guarantee. Images of one group are not independent, so each
group contributes one random image. The error count among those is binomial, and exact
(Clopper-Pearson) bounds apply to it.
"""

from math import ceil, log

import numpy as np
from numpy.typing import NDArray

from analysis.statistics.metrics import FloatArray, IntArray
from trainables.metrics import Metric, compute_score

BoolArray = NDArray[np.bool_]

_LOG_WEIGHT_STEPS = np.array(sorted(np.arange(-40, 41) / 10, key=abs))
_MAX_PASSES, _MAX_LOG_WEIGHT = 5, 20


def fit_temperature(
    truth: IntArray, probabilities: FloatArray, bounds: tuple[float, float]
) -> float:
    """Return the temperature with the lowest log loss.

    As in Platt scaling, the targets are smoothed by one pseudo-error. Otherwise a sample without
    errors would drive the temperature to its lower bound.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    logits = np.log(probabilities.clip(min=np.finfo(np.float32).tiny), dtype=float)
    true_logits, smoothing = logits[np.arange(len(truth)), truth], 1 / (len(truth) + 2)
    other_logits = (logits.sum(axis=1) - true_logits) / (logits.shape[1] - 1)
    target_logit = np.mean((1 - smoothing) * true_logits + smoothing * other_logits)

    def compute_loss(log_temperature: float) -> float:
        scale = np.exp(-log_temperature)
        return float(np.mean(logsumexp(scale * logits, axis=1)) - scale * target_logit)

    result = minimize_scalar(compute_loss, bounds=(log(bounds[0]), log(bounds[1])))
    return float(np.clip(np.exp(result.x), *bounds))


def count_required_groups(rate: float, confidence: float) -> int:
    """Return the fewest groups that can show `rate` with `confidence`, if none has an error."""
    return ceil(log(1 - confidence) / log(rate) - 1e-9)


def find_recall_threshold(
    is_positive: BoolArray, scores: FloatArray, groups: IntArray, recall: float, confidence: float
) -> float | None:
    """Return a threshold whose true recall is at least `recall` with probability `confidence`.

    Return None if the positives are in fewer than `count_required_groups` groups.
    """
    sampled = np.sort(scores[is_positive][_sample_one_per_group(groups[is_positive])])
    miss_counts = np.arange(len(sampled))
    allowed = _compute_p_values(miss_counts, len(sampled), recall) <= 1 - confidence
    if not allowed.any():
        return None
    # A lower threshold keeps the guarantee, so it also takes the positives that cost no precision.
    highest = sampled[miss_counts[allowed][-1]]
    next_negative = scores[~is_positive & (scores < highest)].max(initial=0)
    return _find_midpoint(scores, scores[scores > next_negative].min(initial=highest))


def find_precision_threshold(
    is_positive: BoolArray,
    scores: FloatArray,
    groups: IntArray,
    precision: float,
    confidence: float,
) -> float | None:
    """Return a threshold whose true precision is at least `precision` with `confidence`, or None.

    This assumes that the true precision does not fall as the threshold rises. Thresholds are tested
    from high to low until one fails, which needs no correction for multiple tests. One early error
    would end that sequence, so there are several sequences, which share the error probability.
    """
    sample = _sample_one_per_group(groups)
    sample = sample[np.argsort(-scores[sample], kind="stable")]
    sampled, is_hit = scores[sample], is_positive[sample]
    counts = np.flatnonzero(np.append(sampled[:-1] > sampled[1:], True)) + 1  # ties stay together
    p_values = _compute_p_values(np.cumsum(~is_hit)[counts - 1], counts, precision)

    def list_starts(sequence_count: int) -> list[int]:
        first = count_required_groups(precision, 1 - (1 - confidence) / sequence_count)
        return [first * 2**index for index in range(sequence_count)]

    sequence_count = 1
    while list_starts(sequence_count + 1)[-1] <= is_hit.sum():
        sequence_count += 1
    selected_count = 0
    for start in counts.searchsorted(list_starts(sequence_count)):
        passed = np.logical_and.accumulate(p_values[start:] <= (1 - confidence) / sequence_count)
        selected_count = int(counts[start:][passed].max(initial=selected_count))
    if not selected_count:
        return None
    # A higher threshold keeps the guarantee, so it omits the negatives that add no recall.
    lowest = sampled[selected_count - 1]
    lowest_positive = scores[is_positive & (scores >= lowest)].min()
    return max(_find_midpoint(scores, lowest_positive), float(lowest))


def fit_class_weights(metric: Metric, truth: IntArray, probabilities: FloatArray) -> FloatArray:
    """Return factors in (0, 1] for the probabilities that maximise `metric` of their argmax.

    This is coordinate ascent on a grid. Of equally good steps, it takes the smallest.
    """
    logits = np.log(probabilities.clip(min=np.finfo(np.float32).tiny), dtype=float)
    offsets, predicted = np.zeros(logits.shape[1]), logits.argmax(axis=1)
    images = np.arange(len(truth))
    for _ in range(_MAX_PASSES):
        previous_offsets = offsets.copy()
        for label in np.unique(truth):
            rivals, is_current = predicted.copy(), predicted == label
            others = logits[is_current] + offsets
            others[:, label] = -np.inf
            rivals[is_current] = others.argmax(axis=1)
            margins = logits[:, label] - logits[images, rivals] - offsets[rivals]
            options = (offsets[label] + _LOG_WEIGHT_STEPS).clip(-_MAX_LOG_WEIGHT, _MAX_LOG_WEIGHT)
            scores = [
                compute_score(metric, truth, np.where(margins + offset > 0, label, rivals))
                for offset in options
            ]
            offsets[label] = options[np.round(scores, 12).argmax()]
            predicted = np.where(margins + offsets[label] > 0, label, rivals)
        if (offsets == previous_offsets).all():
            break
    return np.asarray(np.exp(offsets - offsets.max()))


def _sample_one_per_group(groups: IntArray) -> IntArray:
    """Return one index per group. The seed is fixed, so that a threshold is reproducible."""
    order = np.random.default_rng(0).permutation(len(groups))
    return np.asarray(order[np.unique(groups[order], return_index=True)[1]])


def _compute_p_values(error_counts: IntArray, counts: IntArray | int, rate: float) -> FloatArray:
    """Return the probability of at most `error_counts` errors if the success rate is `rate`."""
    from scipy.special import bdtr

    return np.asarray(bdtr(error_counts, counts, 1 - rate))


def _find_midpoint(scores: FloatArray, lowest_selected: float) -> float:
    """Return a float32 threshold halfway between `lowest_selected` and the next lower score."""
    next_lower = scores[scores < lowest_selected].max(initial=0)
    midpoint = np.float32((lowest_selected + next_lower) / 2)
    return float(midpoint if midpoint > next_lower else lowest_selected)
