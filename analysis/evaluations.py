"""The scores of a run's models on external images. They never affect model selection."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from analysis.formatting.text import format_count, format_list
from analysis.ranking.names import format_candidate_name, get_metric_name
from analysis.ranking.rule import Row
from analysis.results.calibrations import get_test_predictions
from analysis.results.cells import CellResult, get_task_kind
from analysis.results.comparisons import Comparison, find_comparison
from analysis.results.pooling import PooledPredictions
from analysis.run_results import RunResults
from analysis.selection.ensemble import average_predictions
from analysis.selection.recommendation import MAX_PAIRWISE_CANDIDATES
from analysis.statistics.baseline import compute_source_baseline
from analysis.statistics.class_intervals import Proportion, compute_precision, compute_recall
from analysis.statistics.intervals import (
    ALPHA,
    Difference,
    Estimate,
    apply_holm_correction,
    compute_score_interval,
)
from analysis.statistics.labels import is_constant, list_present_classes, match_labels
from analysis.statistics.metrics import (
    ClassScores,
    IntArray,
    compute_class_scores,
    compute_confusion_matrix,
)
from trainables.metrics import NO_CLASS, PROBABILITY_METRICS, Metric

DRIFT_FLAGGED_SHARE = 0.1
"""Twice the share of held-out images that a novelty threshold is set to flag."""

UNRELATED_IDS_ADVICE = (
    "If the two tables number their subjects independently, give --group-column none."
)


@dataclass(frozen=True, eq=False, repr=False)
class EvaluatedModel:
    """One trained model's predictions on one external source."""

    name: str
    row: Row  # of `evaluations`
    metric: Metric
    own_score: Estimate | None  # the same weights on the run's held-out images; a refit has none

    def get_predictions(self, samples: IntArray | None = None) -> PooledPredictions:
        """Return the predictions for `samples`, or for all images if it is None."""
        if samples is None:
            return self._predictions
        return self._predictions.select_images(
            np.flatnonzero(np.isin(self.row["samples"], samples))
        )

    @cached_property
    def _predictions(self) -> PooledPredictions:
        return PooledPredictions.from_row(self.row)

    @cached_property
    def score(self) -> Estimate:
        return self.get_predictions().compute_score(self.metric)

    @cached_property
    def class_scores(self) -> ClassScores:
        pooled = self.get_predictions()
        return compute_class_scores(pooled.truth, pooled.predicted[0], len(self.row["classes"]))

    @cached_property
    def class_proportions(self) -> dict[str, tuple[Proportion, Proportion]]:
        """Each class's precision and recall."""
        arrays = self._predictions.truth, self._predictions.predicted, self._predictions.groups
        return {
            name: (compute_precision(*arrays, index), compute_recall(*arrays, index))
            for index, name in enumerate(self.row["classes"])
        }

    @cached_property
    def flagged_share(self) -> Estimate | None:
        """The share of the images of its own classes that the model flagged as unknown."""
        flagged = (self.row["flagged"] or [])[: self.row["images"]]
        return _compute_share(flagged, self.row["groups"])

    @cached_property
    def unseen_flagged_share(self) -> Estimate | None:
        """The share of the images of other classes that the model flagged as unknown."""
        flagged = (self.row["flagged"] or [])[self.row["images"] :]
        return _compute_share(flagged, self.row["unknown_groups"])

    @cached_property
    def open_set_accuracy(self) -> Estimate | None:
        """Accuracy on all images, where "unknown" is the right answer only for other classes.

        None if the source has no other classes.
        """
        if not self.row["unknown_groups"]:
            return None
        groups, count = self.row["groups"] + self.row["unknown_groups"], self.row["images"]
        flagged = np.array(self.row["flagged"] or [False] * len(groups))
        is_correct = match_labels(self._predictions.truth, self._predictions.predicted[0])
        return _compute_share(np.append(is_correct & ~flagged[:count], flagged[count:]), groups)

    @property
    def confusion(self) -> IntArray:
        """Counts with a row per true class, or a 2 x 2 matrix per label."""
        pooled = self.get_predictions()
        return compute_confusion_matrix(pooled.truth, pooled.predicted, len(self.row["classes"]))

    def __repr__(self) -> str:
        return f"<Scored {self.name}: {self.score}>"


@dataclass(frozen=True)
class EvaluatedPair:
    """`a` minus `b` on the images that both were scored on, with Holm's corrected p-value."""

    a: EvaluatedModel
    b: EvaluatedModel
    difference: Difference
    adjusted_p: float

    @property
    def is_significant(self) -> bool:
        return self.adjusted_p < ALPHA


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    source: str
    models: Sequence[EvaluatedModel]  # in the order of the run's ranking, not of their scores here

    @property
    def classes(self) -> list[str]:
        return list(self.models[0].row["classes"])

    @property
    def is_multilabel(self) -> bool:
        return get_task_kind(self.models[0].row) == "multilabel"

    @property
    def metric_name(self) -> str:
        return get_metric_name(self.models[0].metric, self.is_multilabel)

    @property
    def own_score_label(self) -> str:
        return "on its own held-out images"

    @property
    def baseline_score(self) -> float | None:
        """Always predicting the majority class of the first model's images. None for one class."""
        return compute_source_baseline(
            self.models[0].metric, self.models[0].get_predictions().truth
        )

    @cached_property
    def pairs(self) -> list[EvaluatedPair]:
        first, *others = self.models
        tests = []
        for a, b in [
            *((first, b) for b in others),
            *combinations(others[: MAX_PAIRWISE_CANDIDATES - 1], 2),
        ]:
            if len(shared_samples := np.intersect1d(a.row["samples"], b.row["samples"])):
                tests.append(
                    (
                        a,
                        b,
                        a.get_predictions(shared_samples).compute_difference(
                            b.get_predictions(shared_samples), self.source, a.metric
                        ),
                    )
                )
        adjusted = apply_holm_correction([difference.p_value for _, _, difference in tests])
        return [EvaluatedPair(*test, p) for test, p in zip(tests, adjusted, strict=True)]

    @property
    def notes(self) -> list[str]:
        """What was left out, and what limits the scores."""
        rows, notes = [model.row for model in self.models], self._describe_exclusions()
        if (first := rows[0])["unknown"]:
            notes.append(
                f"Of classes that the model lacks: {format_count(first['unknown'], 'image')} of "
                f"{format_list(first['unknown_classes'])}. They count only in the open-set "
                "accuracy, where they are correct if they are flagged as unknown."
            )
        for model in self.models:
            if (share := model.flagged_share) and share.low > DRIFT_FLAGGED_SHARE:
                notes.append(
                    f"{model.name} flags {share} of the images of its own classes as unknown, "
                    "which suggests that they differ from its training images."
                )
            if other_count := model.row["predicted"].count(NO_CLASS):
                notes.append(
                    f"{model.name} predicts none of the classes for "
                    f"{format_count(other_count, 'image')}. They count as errors, and are not in "
                    "its confusion matrix."
                )
        truth = np.concatenate([model.get_predictions().truth for model in self.models])
        present = set(list_present_classes(truth))
        if absent := [name for index, name in enumerate(self.classes) if index not in present]:
            notes.append(f"No image of {format_list(absent)} was scored.")
        if len(present) == 1 and not self.is_multilabel:
            notes.append(
                "With one class, accuracy is that class's recall: a model that always predicts it "
                "scores 100%, and false positives are not measured."
            )
        return notes

    def _describe_exclusions(self) -> list[str]:
        rows, notes = [model.row for model in self.models if model.row["members"]], []
        if counts := sorted({row["copies"] for row in rows}):
            notes.append(
                "Left out as in a group with a training or validation image: "
                + format_count(counts[-1], "image")
                + (f" at most, and {counts[0]:,} at least, by model." if counts[1:] else ".")
            )
        if shared_ids := max((row["shared_ids"] for row in rows), default=0):
            notes.append(
                f"Of those, {shared_ids:,} only share an id with one. {UNRELATED_IDS_ADVICE}"
            )
        if files := [model.name for model in self.models if not model.row["members"]]:
            notes.append(
                f"The training images of {format_list(files)} are not known. If the source has "
                "any of them, that score is too high."
            )
        return notes

    def __repr__(self) -> str:
        return f"<Evaluation of {format_count(len(self.models), 'model')} on {self.source}>"


@dataclass(frozen=True, eq=False, repr=False)
class RunEvaluation(Evaluation):
    comparison: Comparison  # the current comparison of the models' training dataset

    @property
    def own_score_label(self) -> str:
        return f"on the run's {self.comparison.split_name} split"


def is_outdated(row: Row) -> bool:
    """Before format 3, the overlap check ignored ids and file names, so the score may be high."""
    return row["overlap_key"] is None


def build_standalone_evaluation(rows: Sequence[Row], metric: Metric) -> Evaluation:
    """Compare models that belong to no run, in the order of `rows`."""
    metric = _select_metric(rows, metric)
    return Evaluation(
        rows[0]["source"], [EvaluatedModel(r["model"], r, metric, None) for r in rows]
    )


def build_evaluations(
    run: RunResults, rows: Iterable[Row] | None = None, metric: Metric | None = None
) -> list[RunEvaluation]:
    """One for each dataset and source in the run's `evaluations`, or in these rows of it.

    Outdated rows are omitted. `metric` defaults to that of each dataset's goal.
    """
    cells = {
        cell.row["cell"]: (comparison, cell)
        for comparison in sorted(
            [*run.comparisons, *run.earlier_comparisons], key=lambda c: not c.is_current
        )
        for candidate in comparison.candidates
        for cell in candidate.cells
    }
    rank = {cell: index for index, cell in enumerate(cells)}
    rows = run.tables["evaluations"].to_pylist() if rows is None else rows
    sources: defaultdict[tuple[str, ...], list[Row]] = defaultdict(list)
    rows = [row for row in rows if not is_outdated(row)]
    for row in sorted(rows, key=lambda row: (rank.get(row["cell"], len(rank)), not row["members"])):
        key = (row["dataset"], row["source"], row["version"], get_task_kind(row), *row["classes"])
        sources[key].append(row)
    refits = {row["cell"]: row["original"] for row in run.tables["refits"].to_pylist()}
    calibrations = {
        (row["model_key"], row["calibration"]): row
        for row in run.tables["calibrations"].to_pylist()
    }

    def build_model(row: Row, current: Comparison, metric: Metric) -> EvaluatedModel:
        if not row["members"]:
            return EvaluatedModel(row["model"], row, metric, None)
        first = row["members"][0]
        comparison, cell = cells.get(refits.get(first, first), (current, None))
        # The run relabels its variants as it grows, so a cell's stored name may be out of date.
        name = format_candidate_name(cell.row) if cell and row["cell"] in cells else row["model"]
        name += "" if comparison.is_current else f" from {comparison.title}"
        members = [cells[member][1] for member in row["members"] if member in cells]
        own_score = _compute_own_score(members, current.split, metric)
        if row["calibration"]:
            stored = calibrations.get((row["model_key"], row["calibration"]))
            name += ", calibrated" if stored else ", with an earlier calibration"
            if metric not in PROBABILITY_METRICS:
                test = get_test_predictions(stored) if stored else None
                own_score = test.compute_score(metric) if test else None
        return EvaluatedModel(
            name, row, metric, own_score if len(members) == len(row["members"]) else None
        )

    evaluations = []
    for (dataset, source, *_), source_rows in sorted(sources.items()):
        if any(comparison.dataset == dataset for comparison in run.comparisons):
            current = find_comparison(run.comparisons, dataset)
            source_metric = _select_metric(source_rows, metric or current.goal.score_metric)
            models = _disambiguate_names(
                [build_model(row, current, source_metric) for row in source_rows]
            )
            evaluations.append(RunEvaluation(source, models, current))
    return evaluations


def _select_metric(rows: Sequence[Row], metric: Metric) -> Metric:
    """Return `metric`, or accuracy if `rows` cannot be scored with it."""
    # Macro F1 on one class would average in a zero for each class that was wrongly predicted.
    has_one_class = is_constant(np.concatenate([PooledPredictions.from_row(r).truth for r in rows]))
    lacks_probabilities = metric in PROBABILITY_METRICS and not all(
        r["probabilities"] for r in rows
    )
    return "accuracy" if has_one_class or lacks_probabilities else metric


def _compute_share(
    values: Sequence[bool] | NDArray[np.bool_], groups: Sequence[int]
) -> Estimate | None:
    if not len(values):
        return None
    return compute_score_interval(
        np.ones(len(values), int), np.array([values], int), np.array(groups)
    )


def _compute_own_score(
    members: Sequence[CellResult], split: str, metric: Metric
) -> Estimate | None:
    folds: defaultdict[str, list[CellResult]] = defaultdict(list)
    for cell in members:
        folds[cell.row["partition"]].append(cell)
    if not members or split not in members[0].predictions:
        return None
    return PooledPredictions.from_seeds(
        [[average_predictions(cells, split) for cells in folds.values()]]
    ).compute_score(metric)


def _disambiguate_names(models: list[EvaluatedModel]) -> list[EvaluatedModel]:
    """Append the cell id to names that are not unique, such as two seeds of one model."""
    name_counts = Counter(model.name for model in models)
    return [
        m if name_counts[m.name] == 1 else replace(m, name=f"{m.name} {m.row['cell']}")
        for m in models
    ]
