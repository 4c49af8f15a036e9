"""`bdsweep evaluate`."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import Any

import analysis
import datasets_bd
from analysis.evaluations import Evaluation, build_evaluations, build_standalone_evaluation
from analysis.formatting.tabular import format_html_table
from analysis.ranking.names import format_candidate_name
from analysis.statistics.baseline import BASELINE_NAME
from analysis.store.directory import Directory
from datasets_bd import Dataset
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.errors import SweepError
from sweeps.planning.machines import should_use_gpu
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run import lease
from sweeps.run.calibrations import compute_model_key, read_calibration
from sweeps.run.evaluation_rows import SourceScorer
from sweeps.run.model_loading import find_model, is_exported_model, load_classifier
from sweeps.run.model_selection import ModelSelection, select_model
from sweeps.run.prediction_files import PREDICTION_SUFFIXES, PredictionFile
from sweeps.run.seen_images import (
    compute_overlap_key,
    compute_training_key,
    find_seen_images,
    load_source_signatures,
)
from sweeps.run.tables import Row, RunTables
from sweeps.run.winner import has_weights, read_finished_rows, read_goal, read_ranking
from trainables.errors import ModelError
from trainables.inference.classifier import Classifier
from trainables.metrics import METRICS, PROBABILITY_METRICS, Metric
from trainables.specs.calibration import Calibration
from trainables.specs.model import is_user_code, split_spec
from trainables.specs.result import Result
from trainables.tasks import Task

type _ExternalModels = dict[Path, Classifier | PredictionFile]


@dataclass(frozen=True, repr=False)
class EvaluateResult:
    evaluation: Evaluation
    """The requested models, with their confidence intervals and paired tests."""
    results: list[Row]
    """Their rows, as in `evaluations.arrow`."""
    report: str | None
    """None for an exported model, which has no run."""
    notes: list[str]
    """How labels were read, which calibrations apply, and then `evaluation.notes`."""

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        evaluation, models = self.evaluation, self.evaluation.models
        optional_columns = {
            evaluation.own_score_label: [model.own_score for model in models],
            "flagged unknown": [model.flagged_share for model in models],
            "unseen classes flagged": [model.unseen_flagged_share for model in models],
            "open-set accuracy": [model.open_set_accuracy for model in models],
        }
        columns = {name: values for name, values in optional_columns.items() if any(values)}
        rows = [
            [model.name, f"{model.row['images']:,}", str(model.score)]
            + [str(values[index] or "none") for values in columns.values()]
            for index, model in enumerate(models)
        ]
        if (baseline := evaluation.baseline_score) is not None:
            rows.append([BASELINE_NAME, rows[0][1], f"{baseline:.1%}", *[""] * len(columns)])
        return ["", "images", f"{evaluation.metric_name} on {evaluation.source}", *columns], rows

    def format_summary(self) -> list[str]:
        pairs = [
            f"{pair.a.name} minus {pair.b.name}: {pair.difference}, "
            f"{'a real difference' if pair.is_significant else 'not told apart'}."
            for pair in self.evaluation.pairs
            if pair.a is self.evaluation.models[0]
        ]
        return [*pairs, *self.notes, *[f"Report: {self.report}"] * bool(self.report)]

    def __repr__(self) -> str:
        first, *others = self.evaluation.models
        suffix = f", and {len(others)} more" if others else ""
        return f"EvaluateResult({self.evaluation.source!r}, {first.name}: {first.score}{suffix})"

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self.format_summary())
        return format_html_table(*self.to_table()) + lines


@dataclass(frozen=True)
class _Request:
    """The arguments of `evaluate` that apply to every model."""

    source: str
    reading: dict[str, Any]
    bit_depth: int | None
    use_gpu: bool
    calibrated: bool
    metric: Metric | None
    view: View
    notes: list[str]

    def open_scorer(
        self, classes: Sequence[str], task: Task, image_size: int, goal_metric: str | None = None
    ) -> SourceScorer:
        source: Dataset = datasets_bd.open_dataset(
            self.source,
            image_size=image_size,
            progress=self.view.progress,
            min_class_count=1,
            **self.reading,
        )
        metrics = {self.metric, goal_metric, task.default_metric}
        keeps_probabilities = not metrics.isdisjoint(PROBABILITY_METRICS)
        scorer = SourceScorer(
            source, classes, task.kind, self.bit_depth, keeps_probabilities, self.view.progress
        )
        self.notes.extend(scorer.notes)
        return scorer

    def load_file(self, path: Path, spec: str | None) -> Classifier | PredictionFile:
        """`spec` names the run's model, and is tried if `path` needs a network's source file."""
        if not is_exported_model(path):
            return PredictionFile.read_from(path, self.reading.get("encoding"))
        try:
            return self.load_exported_model(path, None)
        except ModelError:
            if not (spec and is_user_code(split_spec(spec)[0])):
                raise
            return self.load_exported_model(path, spec)

    def load_exported_model(self, path: Path, spec: str | None) -> Classifier:
        return load_classifier(
            find_model(path, model=spec),
            calibrated=self.calibrated,
            gpu=self.use_gpu,
            spec=spec,
            note=self.create_note_callback(str(path)),
        )

    def create_note_callback(self, model_name: str) -> Callable[[str], None]:
        return lambda text: self.notes.append(f"{model_name}: {text}")


@raise_gc_threshold()
def evaluate(
    run: str | os.PathLike[str],
    source: str | os.PathLike[str],
    dataset: str | None = None,
    model: str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None = None,
    all_models: bool = False,
    view: View | None = None,
    gpus: int | None = None,
    bit_depth: int | None = None,
    calibration: bool = True,
    metric: str | None = None,
    **reading: Any,
) -> EvaluateResult:
    """Score the run's winner, or other models, on labelled images from elsewhere.

    `run` may also be an exported directory or ONNX file. `source` is a path or a stored dataset,
    and `reading` takes the fields of `datasets_bd.ReadOptions`. A `model` that is a predictions CSV
    or an exported model is compared with the run's. `metric` defaults to the run's, and
    `calibration=False` ignores the models' calibrations. The scores go into the run's
    `evaluations.arrow` and its report, and choose nothing. It computes on the first GPU, or with
    `gpus=0` on the CPU. `bit_depth` is as for `predict`.
    """
    if metric is not None and metric not in METRICS:
        raise SweepError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
    arguments = [model] if isinstance(model, str | os.PathLike) else list(model or ())
    values = list(dict.fromkeys(os.fspath(argument) for argument in arguments))
    files = [Path(value).expanduser() for value in values if _is_external(value)]
    model_names = [value for value in values if not _is_external(value)]
    if is_exported := is_exported_model(run):
        if dataset or all_models or model_names[1:]:
            raise SweepError(f"{run} holds one model. Give --model only files to compare it with.")
    else:
        read_finished_rows(Directory.from_address(run))
    datasets_bd.check_dataset(os.fspath(source))
    use_gpu = should_use_gpu(gpus)
    with open_progress_view(view) as view:
        request = _Request(
            os.fspath(source), reading, bit_depth, use_gpu, calibration, metric, view, []
        )
        spec = model_names[0] if model_names else None
        external_models = {path: request.load_file(path, spec) for path in files}
        if is_exported:
            return _evaluate_exported(request, Path(run).expanduser(), spec, external_models)
        with lease.acquire_lease(run_directory := Directory.from_address(run), {}, view.note):
            tables = RunTables(run_directory)
            tables.write_changes("evaluations", "refits", "calibrations")  # restores damaged ones
            models = _select_models(run_directory, dataset, model_names, all_models, view)
            rows = _score_and_store_models(request, tables, models, external_models)
            view.progress("Writing the report", 0, None)
            (evaluation,) = build_evaluations(analysis.load(run_directory.address), rows, metric)
            report = analysis.write_report([run_directory.address])
            return EvaluateResult(evaluation, rows, report, request.notes + evaluation.notes)


def _is_external(model: str) -> bool:
    return model.lower().endswith(PREDICTION_SUFFIXES) or is_exported_model(model)


def _evaluate_exported(
    request: _Request, path: Path, spec: str | None, external_models: _ExternalModels
) -> EvaluateResult:
    classifier = request.load_exported_model(path, spec)
    scorer = request.open_scorer(
        classifier.classes, classifier.task, classifier.decodings[0].image_size
    )
    selection = scorer.select_images(str(path), seen=None)
    rows = _score_files(request, scorer, {path: classifier} | external_models, selection)
    evaluation = build_standalone_evaluation(rows, request.metric or classifier.task.default_metric)
    return EvaluateResult(evaluation, rows, None, request.notes + evaluation.notes)


def _score_files(
    request: _Request, scorer: SourceScorer, models: _ExternalModels, selection: Row
) -> list[Row]:
    """Files are never reused from `evaluations`, since they may have changed."""
    rows = []
    for path, model in models.items():
        row = scorer.score_model(model, str(path), selection)
        if request.metric in PROBABILITY_METRICS and row["probabilities"] is None:
            raise SweepError(
                f"--metric {request.metric} needs a column p_CLASS in {path} for each class."
            )
        rows.append(row | {"cell": f"file:{path.resolve()}", "members": []})
    return rows


def _select_models(
    run: Directory, dataset: str | None, model_names: list[str], all_models: bool, view: View
) -> list[ModelSelection]:
    """With `all_models`, select one cell of each ranked model. Repetitions are ignored."""
    models = [select_model(run, dataset, name) for name in model_names]
    for cells in read_ranking(run, read_goal(run, dataset)) if all_models else ():
        if retained := next((row for row in cells if has_weights(run, row)), None):
            models.append(select_model(run, model=retained["cell"]))
        else:
            view.note(
                f"{format_candidate_name(cells[0])} is skipped: the run did not keep its weights."
            )
    models = list(
        {selection.id: selection for selection in models or [select_model(run, dataset)]}.values()
    )
    members = [row for selection in models for row in selection.members]
    if len({(row["dataset"], row["task"], *row["classes"]) for row in members}) > 1:
        raise SweepError("These models differ in their dataset or classes. Evaluate each alone.")
    return models


def _score_and_store_models(
    request: _Request,
    tables: RunTables,
    models: list[ModelSelection],
    external_models: _ExternalModels,
) -> list[Row]:
    """Return each model's row. Stored rows are reused, unless the source has changed since."""
    first = models[0].members[0]
    scorer = request.open_scorer(
        first["classes"],
        models[0].task,
        Result.read_from(tables.run / "cells" / first["cell"]).recipe.image_size,
        read_goal(tables.run, first["dataset"])["metric"],
    )
    source, progress = scorer.source, request.view.progress
    signatures = load_source_signatures(source, progress)
    identity = {"dataset": first["dataset"], "source": source.name}
    version = {"version": source.content_hash, "overlap_key": compute_overlap_key(signatures)}
    stored = tables["evaluations"].to_pylist()
    other_rows = [row for row in stored if not _has_values(row, identity)]
    rows = {row["cell"]: row for row in stored if _has_values(row, identity | version)}

    # The overlap check is most of the work, and depends only on a model's training images.
    selections = {row["training_key"]: row for row in rows.values() if row["training_key"]}
    unchecked = {key: m for m in models if (key := compute_training_key(m)) not in selections}
    seen_images = find_seen_images(list(unchecked.values()), source, signatures, progress)
    for (key, model), seen in zip(unchecked.items(), seen_images, strict=True):
        selections[key] = scorer.select_images(model.name, seen)

    selection = selections[compute_training_key(models[0])]
    file_rows = [
        row | identity | version
        for row in _score_files(request, scorer, external_models, selection)
    ]
    rows |= {row["cell"]: row for row in file_rows}
    for model in models:
        note = request.create_note_callback(model.name)
        calibration = read_calibration(model, note) if request.calibrated else None
        if not _is_reusable(rows.get(model.id), model, calibration, scorer):
            classifier = load_classifier(
                model,
                calibrated=False,
                gpu=request.use_gpu,
                note=request.notes.append,
                progress=progress,
            )
            training_key = compute_training_key(model)
            row = scorer.score_model(
                replace(classifier, calibration=calibration), model.name, selections[training_key]
            )
            row |= {"cell": model.id, "members": [member["cell"] for member in model.members]}
            row |= {"model_key": compute_model_key(model), "training_key": training_key}
            rows[model.id] = row | identity | version
        elif model is not models[-1]:
            continue
        tables.replace_table("evaluations", [*other_rows, *rows.values()])
        tables.write_changes("evaluations")
    return [*(rows[model.id] for model in models), *file_rows]


def _has_values(row: Row, values: Row) -> bool:
    return all(row[column] == value for column, value in values.items())


def _is_reusable(
    row: Row | None, model: ModelSelection, calibration: Calibration | None, scorer: SourceScorer
) -> bool:
    return (
        row is not None
        and row["model_key"] == compute_model_key(model)
        and row["calibration"] == (calibration and calibration.model_dump_json())
        and row["flagged"] is not None  # otherwise a novelty detector may be available by now
        and (row["probabilities"] is not None or not scorer.keeps_probabilities)
        and scorer.source.white is None  # the scores of 16-bit images depend on `bit_depth`
    )
