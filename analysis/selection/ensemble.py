"""Select an ensemble's members on validation, and score the ensemble once on test."""

from collections.abc import Sequence
from dataclasses import dataclass

from analysis.ranking.rule import Goal
from analysis.results.cells import CellResult, SplitPredictions
from analysis.results.comparisons import Comparison
from analysis.results.pooling import PooledPredictions
from analysis.selection.recommendation import rank_within_folds
from analysis.statistics.intervals import Difference, Estimate
from trainables.metrics import average_probabilities, compute_log_loss
from trainables.tasks import average_tasks

MAX_MEMBERS = 5


@dataclass(frozen=True)
class EnsembleResult:
    """The score of the members' mean probabilities, compared with the best single model."""

    members: Sequence[Sequence[CellResult]]  # by fold; the first is the best single model
    score: Estimate
    single_score: Estimate
    gain: Difference


def select_ensemble(comparison: Comparison) -> EnsembleResult | None:
    """Return the ensemble, or None without a test split or two candidates within the limits.

    One fold's validation images are another's test images, so each fold selects its own members.
    """
    eligible_count = sum(candidate.within_limits for candidate in comparison.candidates)
    if eligible_count < 2 or comparison.split != "test":
        return None
    members = [_select_members(cells, comparison.goal) for cells in rank_within_folds(comparison)]
    combined = PooledPredictions.from_seeds(
        [[average_predictions(cells, "test") for cells in members]]
    )
    single = PooledPredictions.from_seeds([[cells[0].predictions["test"] for cells in members]])
    metric = comparison.goal.score_metric
    gain = combined.compute_difference(single, "test", metric)
    return EnsembleResult(
        members, combined.compute_score(metric), single.compute_score(metric), gain
    )


def _select_members(ranked: Sequence[CellResult], goal: Goal) -> list[CellResult]:
    """Greedily add the cell that most improves the validation score, within the limits."""
    members = [ranked[0]]
    while len(members) < MAX_MEMBERS:
        extensions = [[*members, cell] for cell in ranked if cell not in members]
        options = [members, *(cells for cells in extensions if _is_within_limits(cells, goal))]
        best = max(options, key=lambda cells: _compute_validation_score(cells, goal))
        if best is members:
            break
        members = best
    return members


def _is_within_limits(members: Sequence[CellResult], goal: Goal) -> bool:
    """Return whether the members' total size and latency are within the limits of `goal`."""
    if not all(goal.is_within_limits(cell.row) for cell in members):
        return False
    return goal.is_within_limits(
        {name: sum(cell.row[name] for cell in members) for name in goal.limits}
    )


def _compute_validation_score(members: Sequence[CellResult], goal: Goal) -> float:
    """Return the ensemble's validation score, signed so that higher is better."""
    mean = average_predictions(members, "val")
    if goal.is_loss:
        return -compute_log_loss(mean.images.truth, mean.probabilities)
    return round(mean.compute_score(goal.score_metric), 12)


def average_predictions(members: Sequence[CellResult], split: str) -> SplitPredictions:
    predictions = [cell.predictions[split] for cell in members]
    if len(predictions) == 1:
        return predictions[0]
    probabilities = average_probabilities([member.probabilities for member in predictions])
    predicted = average_tasks([cell.task for cell in members]).predict_labels(probabilities)
    return SplitPredictions(predictions[0].images, predicted, probabilities)
