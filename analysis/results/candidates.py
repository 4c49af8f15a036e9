"""A candidate is one model, regime and variant on one dataset, over all its seeds and folds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean, mean, stdev
from typing import Any

import numpy as np

from analysis.formatting.tabular import format_html_table
from analysis.ranking.names import (
    CUSTOM_MODEL_PATTERN,
    SPLIT_NAMES,
    format_model_spec,
    get_metric_name,
)
from analysis.ranking.rule import Goal, Row, compute_mean_score
from analysis.results.cells import CellResult, SplitPredictions
from analysis.results.pooling import PooledPredictions
from analysis.statistics.baseline import BASELINE_NAME, MajorityBaseline
from analysis.statistics.intervals import Difference, Estimate
from analysis.statistics.labels import is_constant
from analysis.statistics.metrics import (
    ClassScores,
    FloatArray,
    IntArray,
    ReliabilityCurve,
    compute_class_scores,
    compute_confusion_matrix,
    compute_reliability_curve,
)
from trainables.metrics import Metric, compute_score

_LIMIT_NAMES = {"parameters": "size", "latency_ms": "latency"}
_TOLERANCE = 1e-12
"""A mean over seeds of equal scores can differ from that score by rounding."""


@dataclass(frozen=True, eq=False, repr=False)
class Candidate:
    """A model's cells in one comparison, scored on test, or on validation if there is no test."""

    name: str
    cells: Sequence[CellResult]  # best first
    goal: Goal
    baseline: MajorityBaseline

    @property
    def row(self) -> Row:
        """The best cell's row of `results`."""
        return self.cells[0].row

    @property
    def spec(self) -> str:
        return format_model_spec(self.row)

    @property
    def settings(self) -> dict[str, Any]:
        return self.cells[0].settings

    @property
    def is_custom(self) -> bool:
        return bool(CUSTOM_MODEL_PATTERN.fullmatch(self.row["model"]))

    @property
    def is_multilabel(self) -> bool:
        return self.cells[0].task.kind == "multilabel"

    @property
    def split(self) -> str:
        return "test" if "test" in self.cells[0].predictions else "val"

    @property
    def within_limits(self) -> bool:
        return self.goal.is_within_limits(self.row)

    @property
    def val_score(self) -> float | None:
        """The mean validation score, in the same metric as `score`."""
        return self.get_validation_score(f"val_{self.goal.score_metric}")

    def get_validation_score(self, column: str) -> float | None:
        """Return a validation column of `results`, averaged as in the ranking."""
        return compute_mean_score((cell.row for cell in self.cells), column)

    @property
    def has_shared_device(self) -> bool:
        return any((cell.row["sharing"] or 1) > 1 for cell in self.cells)

    def get_mean_cost(self, column: str) -> float | None:
        """Return the mean of a size or time column of `results`, or None if no cell has a value."""
        values = [cell.row[column] for cell in self.cells if cell.row[column] is not None]
        return mean(values) if values else None

    @cached_property
    def replicates(self) -> list[dict[str, CellResult]]:
        """For each seed that has finished the most folds, its cell by partition."""
        seeds: defaultdict[tuple[int, int], dict[str, CellResult]] = defaultdict(dict)
        repeats: Counter[tuple[int, str]] = Counter()
        for cell in sorted(self.cells, key=lambda cell: (cell.row["seed"], cell.row["cell"])):
            seed, partition = cell.row["seed"], cell.row["partition"]
            seeds[seed, repeats[seed, partition]][partition] = cell
            repeats[seed, partition] += 1
        most_complete = max(seeds.values(), key=len)
        return [folds for folds in seeds.values() if folds.keys() == most_complete.keys()]

    @property
    def partition_ids(self) -> list[str]:
        return sorted(self.replicates[0])

    def get_predictions(
        self, split: str, partitions: Sequence[str] = ()
    ) -> list[list[SplitPredictions]]:
        """Return the predictions on `split`, indexed by seed and then by fold."""
        partitions = partitions or self.partition_ids
        return [[folds[p].predictions[split] for p in partitions] for folds in self.replicates]

    @cached_property
    def pooled_predictions(self) -> PooledPredictions:
        return PooledPredictions.from_seeds(self.get_predictions(self.split))

    @cached_property
    def score(self) -> Estimate:
        """The score in the goal's metric, or the accuracy if that metric is a loss."""
        return self.pooled_predictions.compute_score(self.goal.score_metric)

    @cached_property
    def accuracy(self) -> Estimate:
        return self.pooled_predictions.compute_score("accuracy")

    @property
    def score_text(self) -> str:
        """The score as text, such as "test accuracy 93.1% [90.0, 95.2]"."""
        metric_name = get_metric_name(self.goal.score_metric, self.is_multilabel)
        return f"{SPLIT_NAMES[self.split]} {metric_name} {self.score}"

    @cached_property
    def majority_score(self) -> float | None:
        """The majority-class baseline on the images of `score`, in the same metric."""
        return self.baseline.compute_score(self.goal.score_metric, self.split, self.partition_ids)

    @property
    def baseline_suffix(self) -> str:
        """The text that follows `score_text`, as in " (majority-class baseline 89.3%)"."""
        baseline = self.majority_score
        return "" if baseline is None else f" ({BASELINE_NAME} {baseline:.1%})"

    @property
    def baseline_flags(self) -> list[str]:
        """One flag if the interval of `score` reaches down to the baseline, and else none."""
        baseline = self.majority_score
        if baseline is None or self.score.low > baseline + _TOLERANCE:
            return []
        if self.score.estimate > baseline + _TOLERANCE:
            return [f"is not clearly better than the {BASELINE_NAME} ({baseline:.1%})"]
        return [f"does not beat the {BASELINE_NAME} ({baseline:.1%})"]

    @property
    def seed_scores(self) -> list[float]:
        pooled, metric = self.pooled_predictions, self.goal.score_metric
        return [compute_score(metric, pooled.truth, seed) for seed in pooled.get_outputs(metric)]

    @cached_property
    def is_widened_by_seeds(self) -> bool:
        """Whether 2 to 4 seeds disagree enough to make the interval 1.5 times one seed's width."""
        if not 1 < len(self.replicates) < 5:
            return False
        single_seed = self.pooled_predictions.repeat_first_seed(1).compute_score(
            self.goal.score_metric
        )
        return self.score.high - self.score.low > 1.5 * (single_seed.high - single_seed.low)

    @property
    def seed_spread(self) -> float | None:
        """The standard deviation of `score` between seeds."""
        return stdev(self.seed_scores) if len(self.replicates) > 1 else None

    @property
    def confusion_matrix(self) -> IntArray:
        """Counts with a row per true class, or a 2 x 2 matrix per label, summed over seeds."""
        return compute_confusion_matrix(
            self.pooled_predictions.truth,
            self.pooled_predictions.predicted,
            len(self.row["classes"]),
        )

    @cached_property
    def class_means(self) -> dict[str, list[float | None]]:
        """Precision, recall and F1 by class, each over the seeds for which it is defined."""
        return {
            name: np.ma.masked_invalid([getattr(seed, name) for seed in self.class_scores])
            .mean(axis=0)
            .tolist()
            for name in ("precision", "recall", "f1")
        }

    @cached_property
    def class_scores(self) -> list[ClassScores]:
        """The per-class scores of each seed."""
        class_count = len(self.row["classes"])
        return [
            compute_class_scores(self.pooled_predictions.truth, row, class_count)
            for row in self.pooled_predictions.predicted
        ]

    @cached_property
    def mean_metrics(self) -> dict[str, float]:
        """The means over seeds of `ClassScores.compute_averages`."""
        seeds = [scores.compute_averages() for scores in self.class_scores]
        return {name: fmean(seed[name] for seed in seeds) for name in seeds[0]}

    @cached_property
    def reliability_curve(self) -> ReliabilityCurve:
        """The reliability curve of all seeds' predictions together.

        If multi-label, it compares every label's probability with whether the image has the label.
        """
        folds = [fold for seed in self.get_predictions(self.split) for fold in seed]
        if self.is_multilabel:
            return compute_reliability_curve(
                np.concatenate([fold.probabilities.ravel() for fold in folds]),
                np.concatenate([fold.images.truth.ravel() == 1 for fold in folds]),
            )
        confidence: FloatArray = np.concatenate([fold.probabilities.max(axis=1) for fold in folds])
        return compute_reliability_curve(
            confidence, (self.pooled_predictions.predicted == self.pooled_predictions.truth).ravel()
        )

    @cached_property
    def flags(self) -> list[str]:
        """Warnings about this candidate, each phrased to follow the words "this model"."""
        flags = [
            f"is over the {_LIMIT_NAMES[column]} limit"
            if self.row[column] is not None
            else f"has no measured {_LIMIT_NAMES[column]}"
            for column in self.goal.get_exceeded_limits(self.row)
        ]
        predictions = [cell.predictions[self.split] for cell in self.cells]
        if constant_count := sum(
            is_constant(p.predicted) and not is_constant(p.images.truth) for p in predictions
        ):
            suffix = (
                ""
                if constant_count == len(predictions)
                else f" in {constant_count} of {len(predictions)} cells"
            )
            prediction = "one set of labels" if self.is_multilabel else "one class"
            flags.append(f"predicts {prediction}{suffix}")
        return flags

    def pair_predictions(
        self, other: "Candidate", split: str
    ) -> tuple[PooledPredictions, PooledPredictions] | None:
        """Return both candidates' predictions on the folds that both finished, or None if none."""
        shared_partitions = sorted(set(self.partition_ids) & set(other.partition_ids))
        if not shared_partitions:
            return None
        first, second = (
            PooledPredictions.from_seeds(candidate.get_predictions(split, shared_partitions))
            for candidate in (self, other)
        )
        return first, second

    def compute_difference(
        self, other: "Candidate", split: str, metric: Metric | None = None
    ) -> Difference | None:
        """Return this score minus `other`'s on the folds that both finished, or None if none."""
        if (paired := self.pair_predictions(other, split)) is None:
            return None
        return paired[0].compute_difference(paired[1], split, metric or self.goal.score_metric)

    def __repr__(self) -> str:
        return f"<Candidate {self.name}: {self.score_text}{self.baseline_suffix}>"

    def _repr_html_(self) -> str:
        return format_candidates_html([self])


def format_candidates_html(candidates: Sequence[Candidate]) -> str:
    """Return an HTML table with one row per candidate."""
    rows = [
        (
            c.name,
            c.score_text + c.baseline_suffix,
            len(c.replicates),
            c.row["parameters"],
            ", ".join([*c.flags, *c.baseline_flags]),
        )
        for c in candidates
    ]
    return format_html_table(("Model", "Score", "Seeds", "Parameters", "Note"), rows)
