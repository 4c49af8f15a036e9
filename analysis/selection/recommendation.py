"""Recommend a candidate, and find those that are statistically tied with it."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from itertools import combinations
from math import comb

from analysis.formatting.text import describe_limits
from analysis.ranking.rule import Goal, rank_cells
from analysis.ranking.timings import select_comparable
from analysis.results.candidates import Candidate, format_candidates_html
from analysis.results.cells import CellResult
from analysis.results.comparisons import Comparison
from analysis.results.pooling import PooledPredictions
from analysis.statistics.intervals import ALPHA, Difference, Estimate, apply_holm_correction

MAX_PAIRWISE_CANDIDATES = 6
"""This many top candidates are tested pairwise. The rest are tested only against the winner."""


@dataclass(frozen=True)
class PairedTest:
    """A paired test of `a` minus `b`, with its p-value after Holm's correction."""

    a: Candidate
    b: Candidate
    difference: Difference
    adjusted_p: float

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p < ALPHA


@dataclass(frozen=True, repr=False)
class Recommendation:
    """The choices made on validation. Only `pairs` and `nested_score` use the test split.

    A candidate outside the goal's limits is never the winner, tied, ahead, smallest or fastest.
    """

    comparison: Comparison
    tied: Sequence[Candidate]  # not significantly different from the winner on validation
    ahead: Sequence[Candidate]  # better on validation, but ranked lower by loss or fold count
    smallest: Candidate | None  # of the winner and `tied`, as is `fastest`
    fastest: Candidate | None  # by latency; None if they were not all timed in one measurement
    pairs: Sequence[PairedTest]
    nested_score: Estimate | None  # under folds: the test score of each fold's own choice

    @property
    def winner(self) -> Candidate | None:
        """None if no candidate is within the goal's limits."""
        return self.comparison.winner

    def get_test_against_winner(self, candidate: Candidate) -> PairedTest | None:
        return next((p for p in self.pairs if p.a is self.winner and p.b is candidate), None)

    def __repr__(self) -> str:
        return f"<Recommendation for {self._headline_text}>"

    def _repr_html_(self) -> str:
        candidates = [self.winner, *self.tied] if self.winner else self.comparison.candidates
        return f"<p>{escape(self._headline_text)}</p>{format_candidates_html(candidates)}"

    @property
    def _headline_text(self) -> str:
        title, winner = self.comparison.title, self.winner
        if winner is None:
            return f"{title}: no model has {describe_limits(self.comparison.goal)}"
        tied = f", tied with {len(self.tied)} more" if self.tied else ""
        return f"{title}: {winner.name}, {winner.score_text}{winner.baseline_suffix}{tied}"


def build_recommendation(comparison: Comparison) -> Recommendation:
    """Build the recommendation for `comparison`, which must have a finished cell."""
    leader, *others = candidates = comparison.candidates
    against_leader = [(leader, other) for other in others]
    # If the scored images influenced the ranking, correct for every pair that could be tested.
    independent = comparison.split == "test" and not comparison.has_folds
    pairs = _run_paired_tests(
        [*against_leader, *combinations(candidates[1:MAX_PAIRWISE_CANDIDATES], 2)],
        comparison.split,
        family_size=None if independent else comb(len(candidates), 2),
    )
    validation_pairs = (
        pairs if comparison.split == "val" else _run_paired_tests(against_leader, "val")
    )
    significant_differences = {
        p.b: p.difference.estimate for p in validation_pairs if p.a is leader and p.is_significant
    }
    eligible = [candidate for candidate in candidates if candidate.within_limits]
    contenders = [candidate for candidate in eligible if candidate not in significant_differences]

    return Recommendation(
        comparison=comparison,
        tied=contenders[1:],
        ahead=[
            candidate for candidate in eligible if significant_differences.get(candidate, 0) < 0
        ],
        smallest=_find_smallest(contenders),
        fastest=_find_fastest(contenders),
        pairs=pairs,
        nested_score=_compute_nested_score(comparison)
        if comparison.has_folds and len(eligible) > 1
        else None,
    )


def rank_within_folds(comparison: Comparison) -> list[list[CellResult]]:
    """For each fold, rank the best cell of each candidate within the limits, on that fold only."""
    folds: defaultdict[str, dict[str, CellResult]] = defaultdict(dict)
    for candidate in comparison.candidates:
        for cell in candidate.cells if candidate.within_limits else ():
            folds[cell.row["partition"]][cell.row["cell"]] = cell
    unconstrained_goal = Goal(comparison.goal.metric)
    return [
        [
            cells[rows[0]["cell"]]
            for rows in rank_cells([c.row for c in cells.values()], unconstrained_goal)
        ]
        for _, cells in sorted(folds.items())
    ]


def _compute_nested_score(comparison: Comparison) -> Estimate:
    selected = [cells[0].predictions[comparison.split] for cells in rank_within_folds(comparison)]
    return PooledPredictions.from_seeds([selected]).compute_score(comparison.goal.score_metric)


def _run_paired_tests(
    pairs: list[tuple[Candidate, Candidate]], split: str, family_size: int | None = None
) -> list[PairedTest]:
    tests = [
        (a, b, difference)
        for a, b in pairs
        if (difference := a.compute_difference(b, split)) is not None
    ]
    adjusted = apply_holm_correction(
        [difference.p_value for _, _, difference in tests], family_size
    )
    return [PairedTest(*test, p) for test, p in zip(tests, adjusted, strict=True)]


def _find_smallest(candidates: Sequence[Candidate]) -> Candidate | None:
    sizes = {c: size for c in candidates if (size := c.get_mean_cost("parameters")) is not None}
    return min(sizes, key=sizes.__getitem__, default=None)


def _find_fastest(candidates: Sequence[Candidate]) -> Candidate | None:
    """Return the candidate with the lowest latency, or None if the latencies are not comparable."""
    if len(candidates) == 1:
        return candidates[0]
    timings = select_comparable({c: [cell.row for cell in c.cells] for c in candidates})
    if len(timings) < len(candidates):
        return None
    return min(timings, key=lambda c: timings[c]["latency_ms"], default=None)
