"""The score columns that several tables share, in the goal's metric."""

from collections.abc import Iterable
from dataclasses import replace

from analysis.formatting.text import describe_ranking_metric
from analysis.report.blocks import MODEL_COLUMN, Column, Value
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.results.pooling import PooledPredictions
from analysis.statistics.baseline import BASELINE_NAME
from analysis.statistics.class_intervals import (
    Proportion,
    compute_f1,
    compute_precision,
    compute_recall,
)
from analysis.statistics.intervals import Estimate

METRIC_COLUMN = Column("Metric")
GROUP_COUNT_NOTE = (
    "Precision and recall have 95% intervals. They depend on the groups that were predicted as the "
    "class, and on those that belong to it, since related images count once."
)
LABEL_NOTE = (
    '"Images" and "Groups" count those that have the label. The 95% intervals count related images '
    "once. Precision, recall and F1 are at the label's threshold, which has no effect on average "
    "precision."
)


def get_shared_metric_name(comparisons: Iterable[Comparison]) -> str | None:
    """Return the name of the metric that all `comparisons` use, or None if they differ."""
    names = {comparison.metric_name for comparison in comparisons}
    return names.pop() if len(names) == 1 else None


def make_score_column(comparison: Comparison) -> Column:
    title = f"{comparison.split_name.capitalize()} {comparison.metric_name}"
    return Column(title, "percent", interval=True)


def build_score_fields(comparison: Comparison, candidate: Candidate) -> dict[Column, Value]:
    """Return the ranking metric if it is not the validation score, that score and the test's."""
    goal, fields = comparison.goal, dict[Column, Value]()
    if goal.is_loss or goal.is_cross_validated:
        title = describe_ranking_metric(goal).capitalize()
        column = Column(title, "score" if goal.is_loss else "percent")
        fields[column] = candidate.get_validation_score(goal.ranking_column)
    return fields | _build_split_fields(comparison, candidate.val_score, candidate.score)


def build_baseline_row(comparison: Comparison) -> dict[Column, Value]:
    """The majority-class baseline, in the columns of `build_score_fields`."""
    val_score = comparison.baseline.compute_score(comparison.goal.score_metric, "val")
    scores = _build_split_fields(comparison, val_score, comparison.majority_score)
    return {MODEL_COLUMN: BASELINE_NAME, **scores}


def build_proportion_fields(precision: Proportion, recall: Proportion) -> dict[Column, Value]:
    """Return a class's precision and recall, each with the number of groups that it is from."""
    return {
        Column("Precision", "score", interval=True): precision.score,
        Column("Groups predicted", "count"): precision.group_count,
        Column("Recall", "score", interval=True): recall.score,
        Column("Groups", "count"): recall.group_count,
    }


def build_class_fields(
    pooled: PooledPredictions, class_index: int, f1: float | None
) -> dict[Column, Value]:
    """Return the columns of a "Scores by class" table."""
    precision, recall = _compute_proportions(pooled, class_index)
    return {
        Column("Images", "count"): recall.image_count,
        **build_proportion_fields(precision, recall),
        Column("F1", "score"): f1,
    }


def build_label_fields(pooled: PooledPredictions, class_index: int) -> dict[Column, Value]:
    """Return the columns of a "Scores by label" table."""
    precision, recall = _compute_proportions(pooled, class_index)
    scores = {
        "Average precision": pooled.compute_class_score("average_precision", class_index),
        "Precision": precision.score,
        "Recall": recall.score,
        "F1": compute_f1(pooled.truth, pooled.predicted, pooled.groups, class_index).score,
    }
    return {
        Column("Images", "count"): recall.image_count,
        Column("Groups", "count"): recall.group_count,
        **{Column(title, "percent", interval=True): score for title, score in scores.items()},
    }


def _compute_proportions(
    pooled: PooledPredictions, class_index: int
) -> tuple[Proportion, Proportion]:
    """Return a class's precision and recall."""
    arguments = (pooled.truth, pooled.predicted, pooled.groups, class_index)
    precision, recall = compute_precision(*arguments), compute_recall(*arguments)
    if recall.score and not precision.score:  # as in F1, a class that is never predicted has 0
        precision = replace(precision, score=Estimate(0, 0, 1))
    return precision, recall


def _build_split_fields(comparison: Comparison, val: Value, scored: Value) -> dict[Column, Value]:
    fields = {make_score_column(comparison): scored}
    if comparison.split == "val":
        return fields
    return {Column(f"Validation {comparison.metric_name}", "percent"): val, **fields}
