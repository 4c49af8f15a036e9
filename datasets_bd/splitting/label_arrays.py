"""Operations on either array form of labels: class indices, or a 0/1 [images, classes] matrix."""

import numpy as np
from numpy.typing import NDArray

from datasets_bd.store.manifest import Rows


def list_memberships(labels: Rows) -> tuple[Rows, Rows]:
    """Return parallel arrays of rows and class indices: one entry for each class of each image."""
    if labels.ndim == 1:
        return np.arange(len(labels)), labels
    rows, class_indices = np.nonzero(labels)
    return rows, class_indices


def count_images_per_class(labels: Rows, class_count: int = 0) -> Rows:
    return np.bincount(list_memberships(labels)[1], minlength=class_count)


def has_class(labels: Rows, class_index: int) -> NDArray[np.bool_]:
    """Return whether each image has the class `class_index`."""
    return np.asarray(labels == class_index if labels.ndim == 1 else labels[:, class_index] == 1)


def compute_label_ids(labels: Rows) -> Rows:
    """Return one integer for each image, which is equal for images with the same classes."""
    return labels if labels.ndim == 1 else np.unique(labels, axis=0, return_inverse=True)[1]
