"""Recognize resized, re-encoded or slightly edited images by their miniatures."""

import numpy as np
import pyarrow as pa

from datasets_bd.duplicates.signatures import get_miniatures
from datasets_bd.store.manifest import Rows

MAX_RESIZE_RMS, MAX_EDIT_RMS = 5, 20
"""Between the miniatures of an image and of its resized or edited version, from 0 to 255."""
MAX_DISTANCE_RATIO = 0.5

_BATCH_SIZE = 256


def match_miniatures(
    earlier: pa.Table, categories: Rows, current: pa.Table, max_rms: float
) -> Rows:
    """For each row of `current`, the nearest row of `earlier`, or -1 if that is ambiguous.

    A match is unambiguous if every earlier image of another category is at least twice as far.
    This needs no texture, so it also works for the small and plain images that SIFT misses.
    """
    references = get_miniatures(earlier).astype(np.float32) - 128
    norms = np.square(references).sum(axis=1)
    queries, matches = get_miniatures(current), np.full(len(current), -1)
    for start in range(0, len(queries) if len(references) else 0, _BATCH_SIZE):
        batch = queries[start : start + _BATCH_SIZE].astype(np.float32) - 128
        squared = norms - 2 * batch @ references.T + np.square(batch).sum(axis=1, keepdims=True)
        nearest, distance = squared.argmin(axis=1), squared.min(axis=1).clip(0)
        squared[categories == categories[nearest, None]] = np.inf
        is_match = (distance <= max_rms**2 * references.shape[1]) & (
            distance < MAX_DISTANCE_RATIO**2 * squared.min(axis=1)
        )
        matches[start : start + _BATCH_SIZE] = np.where(is_match, nearest, -1)
    return matches
