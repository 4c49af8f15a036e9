"""Pool the predictions of a model's seeds and folds, so that they are scored together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from analysis.ranking.rule import Row
from analysis.results.cells import SplitPredictions, get_task_kind
from analysis.statistics.class_intervals import compute_binary_interval
from analysis.statistics.intervals import (
    Difference,
    Estimate,
    SeedOutputs,
    compute_paired_difference,
    compute_score_interval,
)
from analysis.statistics.labels import get_class_mask, is_constant, is_multilabel
from analysis.statistics.metrics import FloatArray, IntArray
from trainables.metrics import PROBABILITY_METRICS, Metric


@dataclass(frozen=True, eq=False, repr=False)
class PooledPredictions:
    """Predictions on one split, with the folds concatenated and one row per seed."""

    truth: IntArray
    groups: IntArray
    predicted: IntArray
    probabilities: Sequence[Sequence[FloatArray]] = ()
    """By seed and then by fold. They are not concatenated until a metric needs them."""

    @classmethod
    def from_seeds(cls, seeds: Sequence[Sequence[SplitPredictions]]) -> "PooledPredictions":
        return cls(
            truth=np.concatenate([fold.images.truth for fold in seeds[0]]),
            groups=np.concatenate([fold.images.groups for fold in seeds[0]]),
            predicted=np.stack([np.concatenate([f.predicted for f in folds]) for folds in seeds]),
            probabilities=[[fold.probabilities for fold in folds] for folds in seeds],
        )

    @classmethod
    def from_row(cls, row: Row, predicted_column: str = "predicted") -> "PooledPredictions":
        """Read one model's predictions from a row of `evaluations` or `calibrations`."""
        shape = (-1, len(row["classes"])) if get_task_kind(row) == "multilabel" else (-1,)
        truth, predicted = (np.reshape(row[name], shape) for name in ("truth", predicted_column))
        probabilities = [[np.array(row["probabilities"])]] if row.get("probabilities") else []
        return cls(truth, np.array(row["groups"]), predicted[None], probabilities)

    def select_label(self, class_index: int) -> "PooledPredictions":
        """Keep one label of multi-label predictions, so that a macro mean is that label's score."""
        column = slice(class_index, class_index + 1)
        return PooledPredictions(
            self.truth[:, column],
            self.groups,
            self.predicted[:, :, column],
            [[fold[:, column] for fold in folds] for folds in self.probabilities],
        )

    def select_images(self, indices: IntArray) -> "PooledPredictions":
        return PooledPredictions(
            self.truth[indices],
            self.groups[indices],
            self.predicted[:, indices],
            [[np.concatenate(folds)[indices]] for folds in self.probabilities],
        )

    def repeat_first_seed(self, seed_count: int) -> "PooledPredictions":
        """Return the first seed's predictions, repeated `seed_count` times."""
        probabilities = [*self.probabilities[:1]] * seed_count
        return replace(
            self, predicted=self.predicted[[0] * seed_count], probabilities=probabilities
        )

    def get_outputs(self, metric: Metric) -> SeedOutputs:
        """Return what `metric` scores: the predicted classes or the probabilities."""
        if metric in PROBABILITY_METRICS:
            return np.stack([np.concatenate(folds) for folds in self.probabilities])
        return self.predicted

    def compute_class_score(self, metric: Metric, class_index: int) -> Estimate | None:
        """Return one class's AUROC or average precision, if it has positives and negatives."""
        is_positive = get_class_mask(self.truth, class_index)
        if not self.probabilities or is_constant(is_positive):
            return None
        if is_multilabel(self.truth):
            score = self.select_label(class_index).compute_score(metric)
            # One group of positives gives no estimate of the variance between them.
            is_one_group = is_constant(self.groups[is_positive])
            return replace(score, low=0, high=1) if is_one_group else score
        scores = [
            np.concatenate([f[:, class_index] for f in folds]) for folds in self.probabilities
        ]
        return compute_binary_interval(metric, is_positive, scores, self.groups)

    def compute_score(self, metric: Metric) -> Estimate:
        return compute_score_interval(self.truth, self.get_outputs(metric), self.groups, metric)

    def compute_difference(
        self, other: "PooledPredictions", split: str, metric: Metric
    ) -> Difference:
        return compute_paired_difference(
            self.truth,
            self.get_outputs(metric),
            other.get_outputs(metric),
            self.groups,
            split,
            metric,
        )
