"""The majority-class baseline: the score of predicting the most frequent training class.

For a multi-label dataset it predicts the most frequent set of labels, which may be empty.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from analysis.statistics.labels import IntArray, find_most_frequent, is_constant
from trainables.metrics import Metric, compute_score
from trainables.tasks import TaskKind, get_task

BASELINE_NAME = "majority-class baseline"


@dataclass(frozen=True, eq=False, repr=False)
class MajorityBaseline:
    """Each partition's majority class, and the held-out labels that it is scored on."""

    majority_classes: Mapping[str, IntArray]  # by partition, as one image's label in array form
    labels: Mapping[tuple[str, str], IntArray]  # by partition and split

    @classmethod
    def from_labels(
        cls,
        classes: Sequence[str],
        labels: Mapping[tuple[str, str], Sequence[str]],
        task_kind: TaskKind = "multiclass",
    ) -> "MajorityBaseline":
        """`labels` is text, keyed by partition and split. A tie goes to the first of `classes`."""
        task, majority_classes, held_out = get_task(len(classes), task_kind), {}, {}
        for (partition, split), texts in labels.items():
            encoded = task.encode_labels(texts, classes)
            if split == "train":
                majority_classes[partition] = find_most_frequent(encoded)
            else:
                held_out[partition, split] = encoded
        return cls(majority_classes, held_out)

    def compute_score(
        self, metric: Metric, split: str, partitions: Collection[str] | None = None
    ) -> float | None:
        """Pooled over `partitions`, by default all. None if they have no images in `split`."""
        folds = [
            (self.labels[partition, split], majority_class)
            for partition, majority_class in self.majority_classes.items()
            if (partition, split) in self.labels and (partitions is None or partition in partitions)
        ]
        if not folds:
            return None
        truth = np.concatenate([labels for labels, _ in folds])
        return compute_score(metric, truth, np.concatenate([np.full_like(*fold) for fold in folds]))


def compute_source_baseline(metric: Metric, truth: IntArray) -> float | None:
    """The score of predicting the most frequent class of `truth`. None if it has only one."""
    if is_constant(truth):
        return None
    return compute_score(metric, truth, np.full_like(truth, find_most_frequent(truth)))
