"""Operations on labels and predictions that depend on their array form.

Multiclass labels are class indices, [images]. Multi-label ones are 0/1, [images, classes].
Predictions have the form of their labels, and may have a leading axis of seeds.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.integer[Any]]
BoolArray = NDArray[np.bool_]


def is_multilabel(truth: IntArray) -> bool:
    return truth.ndim == 2


def get_class_mask(truth: IntArray, class_index: int) -> BoolArray:
    """Return which images have the class."""
    return get_class_masks(truth, truth, class_index)[0]


def get_class_masks(
    truth: IntArray, predicted: IntArray, class_index: int
) -> tuple[BoolArray, BoolArray]:
    """Return which images have the class, and which are predicted to have it."""
    if is_multilabel(truth):
        return truth[:, class_index] == 1, predicted[..., class_index] == 1
    return truth == class_index, predicted == class_index


def match_labels(truth: IntArray, predicted: IntArray) -> BoolArray:
    """Return whether each prediction is correct. A multi-label one must match in every label."""
    is_equal = np.asarray(truth == predicted)
    return np.asarray(is_equal.all(axis=-1)) if is_multilabel(truth) else is_equal


def list_present_classes(truth: IntArray) -> list[int]:
    """Return the indices of the classes that at least one image has."""
    indices = np.flatnonzero(truth.any(axis=0)) if is_multilabel(truth) else np.unique(truth)
    return [int(index) for index in indices]


def is_constant(labels: IntArray | BoolArray) -> bool:
    """Return whether all images have the same class, or the same set of labels."""
    return bool((labels == labels[:1]).all())


def find_most_frequent(labels: IntArray) -> IntArray:
    """Return the most frequent class, or set of labels. A tie goes to the first in sort order."""
    values, counts = np.unique(
        labels, axis=0 if is_multilabel(labels) else None, return_counts=True
    )
    return np.asarray(values[counts.argmax()])
