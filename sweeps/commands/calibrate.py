"""`bdsweep calibrate`."""

import os
from dataclasses import dataclass
from html import escape
from math import floor

import numpy as np

import analysis
from analysis.formatting.tabular import format_html_table
from analysis.formatting.text import format_count
from analysis.ranking.names import METRIC_NAMES
from analysis.results.calibrations import (
    ClassOperatingPoint,
    compute_operating_points,
    get_test_predictions,
)
from analysis.selection.calibration_data import CalibrationData, select_calibration_data
from analysis.statistics.metrics import FloatArray
from analysis.statistics.operating_points import (
    BoolArray,
    count_required_groups,
    find_precision_threshold,
    find_recall_threshold,
    fit_class_weights,
    fit_temperature,
)
from analysis.store.directory import Directory
from datasets_bd.errors import format_suggestion
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.errors import SweepError
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run import lease
from sweeps.run.calibrations import compute_model_key, read_calibration
from sweeps.run.model_selection import ModelSelection, select_model
from sweeps.run.tables import Row, RunTables
from sweeps.run.winner import read_finished_rows
from trainables.metrics import DECISION_METRICS, fit_f1_thresholds
from trainables.specs.calibration import (
    MAX_TEMPERATURE,
    MIN_TEMPERATURE,
    Calibration,
    CalibrationTarget,
)
from trainables.tasks import Task

DEFAULT_CONFIDENCE = 0.95
_TEMPERATURE_BOUNDS = (MIN_TEMPERATURE, MAX_TEMPERATURE)


@dataclass(frozen=True, repr=False)
class CalibrateResult:
    model: str
    cell: str
    calibration: Calibration
    fitted_on: str
    """Either "validation" or "out-of-fold"."""
    image_count: int
    group_count: int
    test_scores: list[ClassOperatingPoint]
    """Of the target class, or else of every class. Empty if the model has no test images."""
    notes: list[str]
    report: str

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        header = ["class", "", "test precision", "groups predicted", "test recall", "groups"]
        return header, [
            [
                point.class_name,
                "calibrated" if point.is_calibrated else "uncalibrated",
                *(
                    text
                    for part in (point.precision, point.recall)
                    for text in (str(part.score or "none"), f"{part.group_count:,}")
                ),
            ]
            for point in self.test_scores
        ]

    def format_summary(self) -> list[str]:
        return [f"{self.model}: {self.calibration}.", *self.notes, f"Report: {self.report}"]

    def __repr__(self) -> str:
        return f"CalibrateResult({self.model!r}: {self.calibration})"

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self.format_summary())
        return (format_html_table(*self.to_table()) if self.test_scores else "") + lines


@raise_gc_threshold()
def calibrate(
    run: str | os.PathLike[str],
    class_name: str | None = None,
    *,
    min_recall: float | None = None,
    min_precision: float | None = None,
    metric: str | None = None,
    confidence: float | None = None,
    out_of_fold: bool = False,
    dataset: str | None = None,
    model: str | None = None,
    view: View | None = None,
) -> CalibrateResult:
    """Fit a temperature and an operating point for the run's winner, or for `model`.

    `min_recall` or `min_precision` sets a threshold for `class_name` that meets it with probability
    `confidence`, by default 0.95. `metric` sets the class weights that maximise it. With none of
    them, only the temperature is fitted. The fit uses the validation predictions, or with
    `out_of_fold` those of the other folds, and never the model's test images. `predict`, `evaluate`
    and `export` then apply it. It replaces the model's earlier calibration.

    For a multi-label model, `metric="macro_f1"` fits every label's threshold again. A target for
    `class_name` is added to the earlier targets of other labels.
    """
    target = _build_target(class_name, min_recall, min_precision, metric, confidence)
    run_directory = Directory.from_address(run)
    read_finished_rows(run_directory)
    with open_progress_view(view) as view, lease.acquire_lease(run_directory, {}, view.note):
        tables = RunTables(run_directory)
        tables.write_changes("calibrations", "evaluations", "refits")  # restores damaged ones
        selection = select_model(run_directory, dataset, model)
        originals = {row["cell"]: row["original"] for row in tables["refits"].to_pylist()}
        cell_ids = [str(originals.get(row["cell"], row["cell"])) for row in selection.members]
        loaded = analysis.load(run_directory.address)
        data = select_calibration_data(
            [*loaded.comparisons, *loaded.earlier_comparisons],
            cell_ids,
            selection.is_refit,
            out_of_fold,
        )
        fitted_on = "out-of-fold" if out_of_fold else "validation"
        earlier = read_calibration(selection)
        calibration = _fit_calibration(selection.task, data, target, fitted_on, earlier)
        row = _build_row(selection, calibration, data)
        row["notes"] = _list_notes(target, data, fitted_on, row)
        key = (row["dataset"], row["cell"])
        others = [r for r in tables["calibrations"].to_pylist() if (r["dataset"], r["cell"]) != key]
        tables.replace_table("calibrations", [*others, row])
        tables.write_changes("calibrations")
        view.progress("Writing the report", 0, None)
        return CalibrateResult(
            selection.name,
            selection.id,
            calibration,
            fitted_on,
            len(data.fit.truth),
            len(np.unique(data.fit.groups)),
            compute_operating_points(row),
            row["notes"],
            analysis.write_report([run_directory.address]),
        )


def _build_target(
    class_name: str | None,
    min_recall: float | None,
    min_precision: float | None,
    metric: str | None,
    confidence: float | None,
) -> CalibrationTarget:
    if sum(value is not None for value in (min_recall, min_precision, metric)) > 1:
        raise SweepError("Give only one of --min-recall, --min-precision and --metric.")
    rates = {"min-recall": min_recall, "min-precision": min_precision, "confidence": confidence}
    for option, value in rates.items():
        if value is not None and not 0 < value < 1:
            raise SweepError(f"--{option} must be above 0 and below 1, such as 0.9, not {value:g}.")
    if metric is not None and (metric := metric.lower()) not in DECISION_METRICS:
        raise SweepError(
            f"--metric must be a metric that a threshold changes, not {metric!r}. Choose from "
            f"{', '.join(DECISION_METRICS)}."
        )
    if min_recall is None and min_precision is None:
        if class_name is not None or confidence is not None:
            raise SweepError("--class and --confidence need --min-recall or --min-precision.")
        return CalibrationTarget(metric=metric)
    if class_name is None:
        raise SweepError("--min-recall and --min-precision need --class NAME.")
    return CalibrationTarget(
        class_name=class_name,
        min_recall=min_recall,
        min_precision=min_precision,
        confidence=confidence or DEFAULT_CONFIDENCE,
    )


def _fit_calibration(
    task: Task,
    data: CalibrationData,
    target: CalibrationTarget,
    fitted_on: str,
    earlier: Calibration | None,
) -> Calibration:
    """Reads only `data.fit`."""
    truth, classes, name = data.fit.truth, tuple(data.classes), target.class_name
    if name is not None and name not in classes:
        raise SweepError(f"The model has no class {name!r}. {format_suggestion(name, classes)}")
    if task.kind == "multilabel":
        return _fit_multilabel_calibration(task, data, target, fitted_on, earlier)
    temperature = fit_temperature(truth, data.fit.probabilities, _TEMPERATURE_BOUNDS)
    calibration = Calibration(classes=classes, temperature=temperature, target=target)
    scaled = calibration.scale_probabilities(data.fit.probabilities)
    if target.metric in DECISION_METRICS:
        weights = fit_class_weights(target.metric, truth, scaled)
        return calibration.model_copy(update={"class_weights": tuple(weights.tolist())})
    if name is None:
        return calibration
    index = classes.index(name)
    threshold = _find_target_threshold(truth == index, scaled[:, index], data, target, fitted_on)
    return calibration.model_copy(update={"threshold": threshold})


def _fit_multilabel_calibration(
    task: Task,
    data: CalibrationData,
    target: CalibrationTarget,
    fitted_on: str,
    earlier: Calibration | None,
) -> Calibration:
    """One temperature serves all labels, each of which is a two-class problem."""
    if target.metric not in (None, "macro_f1"):
        raise SweepError(
            f"The thresholds of a multi-label model cannot be fitted for {target.metric}. Give "
            "--metric macro_f1, or --class with --min-recall or --min-precision."
        )
    truth, probabilities = data.fit.truth, data.fit.probabilities
    pairs = np.stack([1 - probabilities.ravel(), probabilities.ravel()], axis=1)
    temperature = fit_temperature(truth.ravel(), pairs, _TEMPERATURE_BOUNDS)
    scaled = task.scale_probabilities(probabilities, temperature)
    # The temperature keeps the order of probabilities, so scaled thresholds keep the decisions.
    thresholds = task.scale_probabilities(np.array(task.thresholds), temperature).tolist()
    other_targets = [
        other
        for other in ((*earlier.other_targets, earlier.target) if earlier else ())
        if target.class_name is not None
        and (other.metric or other.class_name not in (None, target.class_name))
    ]
    for applied in (*other_targets, target):
        if applied.metric:
            thresholds = fit_f1_thresholds(truth, scaled)
        elif applied.class_name is not None:
            index = data.classes.index(applied.class_name)
            thresholds[index] = _find_target_threshold(
                truth[:, index] == 1, scaled[:, index], data, applied, fitted_on
            )
    return Calibration(
        classes=tuple(data.classes),
        temperature=temperature,
        target=target,
        thresholds=thresholds,
        other_targets=tuple(other_targets),
    )


def _find_target_threshold(
    is_positive: BoolArray,
    scores: FloatArray,
    data: CalibrationData,
    target: CalibrationTarget,
    fitted_on: str,
) -> float:
    """Return the threshold that meets `target` for its class. Raises `SweepError` if none does."""
    name, groups = target.class_name, data.fit.groups
    rate, confidence = _get_rate_and_confidence(target)
    find_threshold = find_recall_threshold if target.min_recall else find_precision_threshold
    if (threshold := find_threshold(is_positive, scores, groups, rate, confidence)) is not None:
        return threshold

    group_count = len(np.unique(groups[is_positive]))
    sample = f"the {fitted_on} images of {name} are in {format_count(group_count, 'group')}"
    if group_count >= (required_count := count_required_groups(rate, confidence)):
        problem = (
            f"No threshold shows a {target} with {100 * confidence:g}% confidence: the model ranks "
            f"too many other images among those of {name}, and {sample}."
        )
    else:
        problem = (
            f"Too few images support a {target} with {100 * confidence:g}% confidence: that needs "
            f"{required_count:,} groups, and {sample}."
        )
        if group_count and (max_rate := floor(100 * (1 - confidence) ** (1 / group_count)) / 100):
            problem += f" They can show at most {max_rate:g}."
    remedy = "Add" if data.has_folds else "Train with `bdsweep grid --folds 5` and add"
    remedy = f"{remedy} --out-of-fold, add" if fitted_on == "validation" else "Add"
    raise SweepError(f"{problem} {remedy} images, or lower the target or --confidence.")


def _get_rate_and_confidence(target: CalibrationTarget) -> tuple[float, float]:
    rate = target.min_recall or target.min_precision
    assert rate is not None
    assert target.confidence is not None
    return rate, target.confidence


def _build_row(selection: ModelSelection, calibration: Calibration, data: CalibrationData) -> Row:
    row = {
        "dataset": selection.members[0]["dataset"],
        "cell": selection.id,
        "model": selection.name,
        "members": [member["cell"] for member in selection.members],
        "model_key": compute_model_key(selection),
        "calibration": calibration.model_dump_json(),
        "description": str(calibration),
        "class_name": calibration.target.class_name,
        "classes": data.classes,
        "task": selection.task.kind,
    }
    if (test := data.test) is None:
        return row | dict.fromkeys(("groups", "truth", "predicted", "uncalibrated"))
    scaled = calibration.scale_probabilities(test.probabilities)
    return row | {
        "groups": test.groups.tolist(),
        "truth": test.truth.ravel().tolist(),
        "predicted": calibration.predict_labels(scaled).ravel().tolist(),
        "uncalibrated": selection.task.predict_labels(test.probabilities).ravel().tolist(),
    }


def _list_notes(
    target: CalibrationTarget, data: CalibrationData, fitted_on: str, row: Row
) -> list[str]:
    images = format_count(len(data.fit.truth), f"{fitted_on} image")
    notes = [f"Fitted to {images} in {format_count(len(np.unique(data.fit.groups)), 'group')}."]
    if target.class_name is not None:
        rate, confidence = _get_rate_and_confidence(target)
        name = "recall" if target.min_recall else "precision"
        notes.append(
            f"With {100 * confidence:g}% confidence, the {name} of {target.class_name} is at least "
            f"{100 * rate:g}% on new groups like those."
        )
        if data.is_from_other_weights:
            notes[-1] += " That is approximate: other fits of this recipe made those predictions."
        for point in compute_operating_points(row)[:1]:
            part = point.recall if target.min_recall else point.precision
            if part.score and part.score.high < rate:
                notes.append(f"The test {name} is significantly below the target.")
            elif part.group_count < count_required_groups(rate, confidence):
                groups = format_count(part.group_count, "group")
                notes.append(f"Too few test images can confirm it: its {name} is from {groups}.")
    before, after = (get_test_predictions(row, is_calibrated) for is_calibrated in (False, True))
    if not (before and after):
        notes.append("The model has no test images. Score it on new ones with `bdsweep evaluate`.")
    elif (metric := target.metric) in DECISION_METRICS:
        notes.append(
            f"Test {METRIC_NAMES[metric]} is {after.compute_score(metric)}, a change of "
            f"{after.compute_difference(before, 'test', metric)}."
        )
    return notes
