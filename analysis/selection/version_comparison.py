"""Compare one model on two versions of a dataset, on the images that both hold out."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.results.pooling import PooledPredictions
from analysis.statistics.labels import BoolArray, IntArray, match_labels


@dataclass(frozen=True, eq=False)
class VersionPredictions:
    before_with_old_labels: PooledPredictions
    """The earlier model's predictions, with the earlier labels."""
    before: PooledPredictions
    """The earlier model's predictions, with the current labels."""
    after: PooledPredictions
    is_relabelled: BoolArray


def align_version_predictions(
    earlier: Comparison, old: Candidate, current: Comparison, new: Candidate
) -> VersionPredictions | None:
    """Pair both models' predictions.

    Return None if no scored image is known to be shared, or if only one version is multi-label.
    """
    indices: defaultdict[object, list[int]] = defaultdict(list)
    for index, digest in _list_digests(earlier, old):
        indices[digest].append(index)
    pairs = [
        (indices[d].pop(0), index) for index, d in _list_digests(current, new) if d and indices[d]
    ]
    if not pairs or earlier.task_kind != current.task_kind:
        return None
    old_indices, new_indices = np.array(pairs).T
    after, before = (
        new.pooled_predictions.select_images(new_indices),
        old.pooled_predictions.select_images(old_indices),
    )
    class_mapping = _map_class_indices(earlier.classes, current.classes)
    # The earlier model gives a probability of 0 to the classes that it lacks.
    projection = np.eye(max(class_mapping.max() + 1, len(current.classes)))[class_mapping]
    if current.is_multilabel:
        projection = projection[:, : len(current.classes)]  # a removed label is no longer scored
        old_truth, predicted = (
            (labels @ projection).astype(int) for labels in (before.truth, before.predicted)
        )
        lost_label = old_truth.sum(axis=1) < before.truth.sum(axis=1)
        is_relabelled = lost_label | ~match_labels(after.truth, old_truth)
    else:
        predicted = class_mapping[before.predicted]
        is_relabelled = class_mapping[before.truth] != after.truth
    probabilities = [[fold @ projection for fold in folds] for folds in before.probabilities]
    return VersionPredictions(
        before_with_old_labels=replace(before, groups=after.groups),
        before=PooledPredictions(after.truth, after.groups, predicted, probabilities),
        after=after,
        is_relabelled=is_relabelled,
    )


def _list_digests(comparison: Comparison, candidate: Candidate) -> list[tuple[int, bytes | None]]:
    """Return (index, digest) for each image in `candidate.pooled_predictions`.

    The list is sorted by path, so that identical files are paired in that order.
    """
    folds = {table["partition"][0].as_py(): table for table in comparison.samples[comparison.split]}
    rows = [row for p in candidate.partition_ids for row in folds[p].sort_by("sample").to_pylist()]
    order = sorted(range(len(rows)), key=lambda index: rows[index]["path"])
    return [(index, rows[index]["digest"]) for index in order]


def _map_class_indices(old: Sequence[str], new: Sequence[str]) -> IntArray:
    """Return each `old` class's index in `new`. Removed classes get the indices after those."""
    class_indices = {name: index for index, name in enumerate(dict.fromkeys([*new, *old]))}
    return np.array([class_indices[name] for name in old])
