"""A comparison covers one dataset and one split scheme. Comparisons are never pooled."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from analysis.errors import RunError
from analysis.formatting.text import format_count, format_list, format_truncated_list
from analysis.ranking.names import SPLIT_NAMES, format_candidate_name, get_metric_name
from analysis.ranking.rule import Goal, Row
from analysis.ranking.timings import select_comparable
from analysis.results.candidates import Candidate, format_candidates_html
from analysis.results.cells import get_task_kind
from analysis.results.versions import DatasetVersion
from analysis.statistics.baseline import MajorityBaseline
from trainables.tasks import TaskKind

_MAX_NAMED_LABELS = 6


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """The candidates that share the same images and splits, best on validation first."""

    title: str  # unique in a run; says if the data is synthetic or the split leaks
    partitions: Sequence[Row]  # rows of `partitions`: one, or one per fold
    samples: dict[str, list[pa.Table]]  # by split, then by fold
    candidates: Sequence[Candidate]
    unfinished: Sequence[Row]  # "failed" or "missing" cells, with `name` and rows of `epochs`
    goal: Goal
    baseline: MajorityBaseline
    is_current: bool  # the scheme that the dataset's last command used
    is_earlier: bool = False  # on another version of the dataset than the current scheme

    @property
    def partition_row(self) -> Row:
        """The first row of `partitions`, for the columns that all folds share."""
        return self.partitions[0]

    @property
    def dataset(self) -> str:
        return str(self.partition_row["dataset"])

    @property
    def classes(self) -> list[str]:
        return list(self.partition_row["classes"])

    @property
    def task_kind(self) -> TaskKind:
        return get_task_kind(self.partition_row)

    @property
    def is_multilabel(self) -> bool:
        return self.task_kind == "multilabel"

    @property
    def is_leaky(self) -> bool:
        return bool(self.partition_row["split_by"] == "file")

    @property
    def has_folds(self) -> bool:
        return self.partition_row["fold"] is not None

    @property
    def split(self) -> str:
        """The split that is scored: "test", or "val" if there is no test split."""
        return "test" if self.samples["test"] else "val"

    @property
    def split_name(self) -> str:
        return SPLIT_NAMES[self.split]

    @property
    def metric_name(self) -> str:
        """The name of the metric that is displayed and tested."""
        return get_metric_name(self.goal.score_metric, self.is_multilabel)

    @cached_property
    def dataset_version(self) -> DatasetVersion:
        return DatasetVersion(
            self.partition_row, [table for folds in self.samples.values() for table in folds]
        )

    @property
    def leader(self) -> Candidate:
        """The first candidate, even if it is outside the goal's limits."""
        return self.candidates[0]

    @property
    def winner(self) -> Candidate | None:
        """None if no finished candidate is within the goal's limits."""
        return self.leader if self.candidates and self.leader.within_limits else None

    @property
    def best_custom(self) -> Candidate | None:
        """The custom CNN that is best on validation."""
        return next((candidate for candidate in self.candidates if candidate.is_custom), None)

    @cached_property
    def majority_score(self) -> float | None:
        """The majority-class baseline on `split`, in the metric that is shown."""
        return self.baseline.compute_score(self.goal.score_metric, self.split)

    @property
    def winner_warnings(self) -> list[str]:
        """The reasons to distrust the winner's score, as sentences."""
        warnings = []
        if corrected := self.count_corrected_labels(self.split):
            warnings.append(
                f"Corrected {self.split_name} labels: {corrected:,}. Where a model's advice "
                "chose them, they flatter that model and those like it."
            )
        if (winner := self.winner) is None:
            return warnings
        if self.split == "val":
            warnings.append(
                "There is no test split. The scores are from validation, which also chose the "
                "winner, so expect somewhat less on new images."
            )
        warnings += [f"The winner {flag}." for flag in winner.flags + winner.baseline_flags]
        return warnings + (self._list_label_warnings(winner) if self.is_multilabel else [])

    def _list_label_warnings(self, winner: Candidate) -> list[str]:
        """Name the labels that a macro mean hides: unscored ones, and ones that are never found."""
        counts, classes = winner.confusion_matrix, np.array(self.classes, dtype=object)
        is_absent, warnings = counts[:, 1].sum(axis=1) == 0, []
        if absent := classes[is_absent].tolist():
            warnings.append(
                f"No {self.split_name} image has {_format_label_names(absent)}. The mean average "
                "precision omits such a label, and macro F1 counts it as 0."
            )
        if undetected := classes[~is_absent & (counts[:, 1, 1] == 0)].tolist():
            warnings.append(
                f"The winner has a {self.split_name} recall of 0 for "
                f"{_format_label_names(undetected)}."
            )
        return warnings

    @cached_property
    def timings(self) -> dict[Candidate, Row]:
        """A row of `results` for each candidate that was timed in the largest measurement."""
        return select_comparable({c: [cell.row for cell in c.cells] for c in self.candidates})

    def count_images(self, split: str) -> int | None:
        """Return the number of images in `split`, averaged over folds."""
        sizes = [len(table) for table in self.samples[split]]
        return round(float(np.mean(sizes))) if sizes else None

    def count_corrected_labels(self, split: str) -> int:
        """Count the images in `split` of any fold whose label `data correct` has changed."""
        changed = (t.filter(t["source_label"].is_valid())["sample"] for t in self.samples[split])
        return len({sample for column in changed for sample in column.to_pylist()})

    def get_flags(self, candidate: Candidate) -> list[str]:
        """Return the candidate's flags, plus notes on unfinished cells and a wide interval."""
        status_counts = Counter(
            row["status"] for row in self.unfinished if row["name"] == candidate.name
        )
        flags = [
            *candidate.flags,
            *(f"{count} {status}" for status, count in status_counts.items()),
        ]
        if len(candidate.partition_ids) < len(self.partitions):
            flags.append(f"only {len(candidate.partition_ids)} of {len(self.partitions)} folds")
        if candidate.is_widened_by_seeds:
            scores = [f"{100 * score:.1f}" for score in sorted(candidate.seed_scores)]
            flags.append(f"wide interval: its seeds score {format_list(scores)}")
        return flags

    def filter_candidates(self, cell_ids: Collection[str]) -> list[Candidate]:
        """Return the candidates that have a cell in `cell_ids`, each with only those cells."""
        subsets = (
            replace(
                candidate, cells=[cell for cell in candidate.cells if cell.row["cell"] in cell_ids]
            )
            for candidate in self.candidates
        )
        return [subset for subset in subsets if subset.cells]

    def __repr__(self) -> str:
        return f"<Comparison of {format_count(len(self.candidates), 'model')} on {self.title}>"

    def _repr_html_(self) -> str:
        return format_candidates_html(self.candidates)


def _format_label_names(names: list[str]) -> str:
    noun = "the label" if len(names) == 1 else "the labels"
    return f"{noun} {format_truncated_list(names, _MAX_NAMED_LABELS)}"


def find_comparison(comparisons: Sequence[Comparison], dataset: str | None) -> Comparison:
    """Find a comparison by its title, or a dataset's current comparison by the dataset's name.

    If `dataset` is None, the run must have exactly one dataset.
    """
    matches = [c for c in comparisons if c.title == dataset]
    matches = matches or [c for c in comparisons if c.is_current and dataset in (None, c.dataset)]
    if len(matches) != 1:
        titles = "; ".join(comparison.title for comparison in comparisons)
        raise RunError(f"Name one of: {titles}." if titles else "No cell has finished yet.")
    return matches[0]


def find_candidate(comparison: Comparison, model: str | None) -> Candidate:
    """Find a candidate by its name, or by its spec or model if that is unambiguous.

    If `model` is None, return the winner.
    """
    candidates = comparison.candidates
    if not candidates:
        raise RunError(f"No cell of {comparison.title} has finished yet.")
    if model is None and comparison.winner:
        return comparison.winner
    matches = [c for c in candidates if model in (c.name, format_candidate_name(c.row))]
    matches = matches or [c for c in candidates if model in (c.spec, c.row["model"])]
    if len(matches) == 1:
        return matches[0]
    cause = f"has {'several models' if matches else 'no finished model'} called {model!r}"
    if model is None:
        cause = "has no model within its limits"
    names = "; ".join(candidate.name for candidate in matches or candidates)
    raise RunError(f"{comparison.title} {cause}. Name one of: {names}.")
