"""Compare the labels of a multi-label dataset, and two models on each label."""

from dataclasses import dataclass
from statistics import fmean

from analysis.results.candidates import Candidate
from analysis.statistics.intervals import Difference, apply_holm_correction
from analysis.statistics.labels import is_constant
from trainables.metrics import compute_binary_score


@dataclass(frozen=True)
class LabelTest:
    """A paired test of one label's average precision, with Holm's corrected p-value."""

    class_index: int
    difference: Difference
    adjusted_p: float


def rank_hardest_labels(candidate: Candidate) -> list[int]:
    """Return the indices of the labels that have an average precision, from the lowest."""
    truth = candidate.pooled_predictions.truth
    seeds = candidate.pooled_predictions.get_outputs("average_precision")
    scores = {
        index: fmean(
            compute_binary_score("average_precision", column == 1, seed[:, index]) for seed in seeds
        )
        for index, column in enumerate(truth.T)
        if not is_constant(column)
    }
    return sorted(scores, key=scores.__getitem__)


def compare_by_label(a: Candidate, b: Candidate) -> list[LabelTest]:
    """Test `a` minus `b` on each label that has negatives, and positives in several groups."""
    if (paired := a.pair_predictions(b, a.split)) is None:
        return []
    first, second = paired
    differences = {
        index: first.select_label(index).compute_difference(
            second.select_label(index), a.split, "average_precision"
        )
        for index, column in enumerate(first.truth.T)
        if not (is_constant(column) or is_constant(first.groups[column == 1]))
    }
    adjusted = apply_holm_correction([difference.p_value for difference in differences.values()])
    return [LabelTest(*item, p) for item, p in zip(differences.items(), adjusted, strict=True)]
