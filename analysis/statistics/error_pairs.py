"""Find the multi-label errors that occur together on one image."""

from dataclasses import dataclass

import numpy as np

from analysis.statistics.labels import IntArray


@dataclass(frozen=True)
class LabelError:
    class_index: int
    is_missed: bool  # a false negative; otherwise a false positive


@dataclass(frozen=True)
class ErrorPair:
    """Two errors on the same images. Counts are summed over seeds."""

    first: LabelError
    second: LabelError
    image_count: int
    expected_count: float
    """The count if each error had its own rate on all images where both are possible."""


def find_error_pairs(truth: IntArray, predicted: IntArray, max_count: int) -> list[ErrorPair]:
    """Return the most frequent pairs first. `predicted` is [seeds, images, classes]."""
    class_count = truth.shape[1]
    # A column for each label's false negative, followed by one for each label's false positive.
    is_possible = np.hstack([truth, 1 - truth]).astype(np.float32)
    errors = (np.tile(predicted != truth, 2) * is_possible).reshape(-1, 2 * class_count)
    pair_counts = np.triu(errors.T @ errors, 1)
    possible_counts = len(predicted) * (is_possible.T @ is_possible)
    rates = errors.sum(axis=0) / possible_counts.diagonal().clip(1)
    order = np.argsort(-pair_counts, axis=None, kind="stable")[:max_count]
    return [
        ErrorPair(
            LabelError(first % class_count, first < class_count),
            LabelError(second % class_count, second < class_count),
            int(pair_counts[first, second]),
            float(possible_counts[first, second] * rates[first] * rates[second]),
        )
        for first, second in (divmod(int(index), 2 * class_count) for index in order)
        if pair_counts[first, second]
    ]
