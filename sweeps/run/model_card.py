"""The Markdown model card of an exported directory. Users' text appears only in escaped tables."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import TYPE_CHECKING

import analysis
from analysis.formatting.text import capitalize_first
from analysis.ranking.names import SPLIT_NAMES, format_candidate_name, get_metric_name
from analysis.report.blocks import Column, ReportTable, Value
from analysis.report.columns import LABEL_NOTE, build_label_fields
from analysis.report.formats import to_markdown
from analysis.results.cells import CellResult, SplitPredictions
from analysis.results.pooling import PooledPredictions
from analysis.selection.ensemble import average_predictions
from analysis.statistics.metrics import compute_class_scores
from sweeps.run.dataset_lookup import get_partition_row
from sweeps.run.model_selection import ModelSelection
from trainables.inference.novelty import FALSE_ALARM_RATE
from trainables.metrics import Metric
from trainables.tasks import TaskKind

if TYPE_CHECKING:
    from trainables.inference.torch_classifier import TorchClassifier

_INTRODUCTION = """# Image classifier

Exported by bdsweep {version}. This directory holds all of the model's weights.

```
bdsweep predict THIS_DIRECTORY images/ --out labels.csv
```
"""
_METRICS: dict[TaskKind, tuple[Metric, ...]] = {
    "multiclass": ("accuracy", "balanced_accuracy", "macro_f1"),
    "multilabel": ("average_precision", "macro_f1", "accuracy"),
}


def build_model_card(selection: ModelSelection, classifier: "TorchClassifier") -> str:
    tables = [
        _build_summary_table(selection, classifier),
        *_build_score_tables(selection, classifier),
        _build_network_table(selection, classifier),
    ]
    return "\n".join([_INTRODUCTION.format(version=version("bdsweep")), *map(to_markdown, tables)])


def _build_summary_table(selection: ModelSelection, classifier: "TorchClassifier") -> ReportTable:
    partition = get_partition_row(selection.run, selection.members[0])
    task = classifier.task
    novelty = f"Flagged, at a threshold that flags {FALSE_ALARM_RATE:.0%} of held-out images"
    values = {
        "Model": selection.name,
        "Classes": ", ".join(classifier.classes),
        "Dataset": partition["dataset"] + " (synthetic)" * bool(partition["synthetic"]),
        "Data credit": partition["credit"] or "Not recorded",
        "Split": "None: a refit trains on every image, and so has no test score"
        if selection.is_refit
        else partition["description"],
        "Calibration": str(classifier.calibration or f"None: it {task.rule_description}"),
        "Unknown images": novelty if classifier.detectors else "Not flagged",
    }
    if thresholds := (classifier.calibration.task if classifier.calibration else task).thresholds:
        pairs = zip(classifier.classes, thresholds, strict=True)
        values["Thresholds"] = ", ".join(f"{name} {value:.4g}" for name, value in pairs)
    rows: list[dict[Column, Value]] = [
        {Column("Property"): name, Column("Value"): value} for name, value in values.items()
    ]
    caption = "The terms of the training images apply besides those of the pretrained weights."
    return ReportTable.from_rows("summary", "Summary", caption, rows)


def _build_network_table(selection: ModelSelection, classifier: "TorchClassifier") -> ReportTable:
    rows: list[dict[Column, Value]] = [
        {
            Column("Network"): format_candidate_name(row),
            Column("Parameters", "count"): row["parameters"],
            Column("Input"): member.decoding_options.describe_input(),
            Column("16-bit white level", "count"): member.white,
            Column("Licence of the pretrained weights"): member.licence
            or ("Not recorded" if member.model.traits.is_pretrained else "Trained from scratch"),
        }
        for row, member in zip(selection.members, classifier.members, strict=True)
    ]
    caption = "Each network normalises its input. Licences are as their publishers state them."
    return ReportTable.from_rows("networks", "Networks", caption, rows)


def _build_score_tables(
    selection: ModelSelection, classifier: "TorchClassifier"
) -> Iterator[ReportTable]:
    """The scores of the exported decisions, which include the calibration. A refit has none."""
    run, cell_ids = analysis.load(selection.run.address), {row["cell"] for row in selection.members}
    cells = {
        cell.row["cell"]: cell
        for comparison in (*run.comparisons, *run.earlier_comparisons)
        for candidate in comparison.candidates
        for cell in candidate.cells
        if cell.row["cell"] in cell_ids
    }
    if not cells:
        return
    split = "test" if all("test" in cell.predictions for cell in cells.values()) else "val"
    folds = list(_iter_fold_predictions(cells.values(), split, classifier))
    pooled = PooledPredictions.from_seeds([folds])
    caption = f"On {len(pooled.truth):,} {SPLIT_NAMES[split]} images, with 95% intervals."
    caption += " Each image is scored by the networks of its own fold." * (len(folds) > 1)
    caption += " These images also selected the model, so it may score lower." * (split == "val")
    is_multilabel = classifier.task.kind == "multilabel"
    scores: dict[Column, Value] = {
        Column(capitalize_first(get_metric_name(metric, is_multilabel)), "percent"): (
            pooled.compute_score(metric)
        )
        for metric in _METRICS[classifier.task.kind]
    }
    yield ReportTable.from_rows("scores", "Scores", caption, [scores])
    yield (_build_label_table if is_multilabel else _build_class_table)(pooled, classifier.classes)


def _build_label_table(pooled: PooledPredictions, classes: Sequence[str]) -> ReportTable:
    rows: list[dict[Column, Value]] = [
        {Column("Label"): name, **build_label_fields(pooled, index)}
        for index, name in enumerate(classes)
    ]
    caption = f"On the same images. {LABEL_NOTE}"
    return ReportTable.from_rows("classes", "Scores by label", caption, rows)


def _build_class_table(pooled: PooledPredictions, classes: Sequence[str]) -> ReportTable:
    by_class = compute_class_scores(pooled.truth, pooled.predicted[0], len(classes))
    rows: list[dict[Column, Value]] = [
        {
            Column("Class"): name,
            Column("Images", "count"): int(count),
            Column("Precision", "percent"): float(precision) if count else None,
            Column("Recall", "percent"): float(recall) if count else None,
        }
        for name, count, precision, recall in zip(
            classes, by_class.support, by_class.precision, by_class.recall, strict=True
        )
    ]
    return ReportTable.from_rows("classes", "Scores by class", "On the same images.", rows)


def _iter_fold_predictions(
    cells: Iterable[CellResult], split: str, classifier: "TorchClassifier"
) -> Iterator[SplitPredictions]:
    cells_by_fold = defaultdict(list)
    for cell in cells:
        cells_by_fold[cell.row["partition"]].append(cell)
    for fold_cells in cells_by_fold.values():
        predictions = average_predictions(fold_cells, split)
        if calibration := classifier.calibration:
            scaled = calibration.scale_probabilities(predictions.probabilities)
            predictions = replace(predictions, predicted=calibration.predict_labels(scaled))
        yield predictions
