"""Finished cells, with their predictions aligned with the held-out images."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from analysis.errors import RunError, make_missing_rows_error
from analysis.ranking.rule import Row, parse_settings
from analysis.statistics.metrics import FloatArray, IntArray
from analysis.store.grouping import split_table
from analysis.store.schemas import TablesByName
from trainables.metrics import PROBABILITY_METRICS, Metric, compute_score
from trainables.tasks import Task, TaskKind, get_task

HELD_OUT_SPLITS = ("val", "test")


@dataclass(frozen=True, eq=False, repr=False)
class HeldOutImages:
    """One split of one partition, sorted by sample index."""

    partition: str
    samples: IntArray
    paths: list[str]
    truth: IntArray
    groups: IntArray


@dataclass(frozen=True, eq=False, repr=False)
class SplitPredictions:
    """One cell's predicted classes and probabilities for the images of one split."""

    images: HeldOutImages
    predicted: IntArray
    probabilities: FloatArray

    def compute_score(self, metric: Metric) -> float:
        outputs = self.probabilities if metric in PROBABILITY_METRICS else self.predicted
        return compute_score(metric, self.images.truth, outputs)


@dataclass(frozen=True, eq=False, repr=False)
class CellResult:
    """A done row of `results`, its predictions by split, and its per-epoch rows in order."""

    row: Row
    predictions: dict[str, SplitPredictions]
    epochs: list[Row]
    task: Task  # with the cell's thresholds, in the order of the comparison's classes

    @cached_property
    def settings(self) -> dict[str, Any]:
        return parse_settings(self.row)

    def compute_confidences(self, split: str) -> FloatArray:
        """Return what `predict` gives as `confidence`, for each image of `split`."""
        predictions = self.predictions[split]
        return self.task.compute_confidences(predictions.probabilities, predictions.predicted)


class CellReader:
    """Indexes the large tables once, so that reading a cell costs only its own rows."""

    def __init__(self, tables: TablesByName) -> None:
        self._predictions = split_table(tables["predictions"], "cell", "split")
        self._samples = split_table(tables["samples"], "dataset", "partition", "split")
        self._epochs = split_table(tables["epochs"], "cell")
        self._images: dict[tuple[str, ...], HeldOutImages] = {}

    def read_cell(self, row: Row, classes: Sequence[str], task_kind: TaskKind) -> CellResult:
        thresholds = row["thresholds"] and [
            row["thresholds"][row["classes"].index(name)] for name in classes
        ]
        task = get_task(len(classes), task_kind, thresholds)
        splits = [split for split in HELD_OUT_SPLITS if self.get_samples(row, split) is not None]
        predictions = {
            split: self._align_predictions(row, split, classes, task) for split in {"val", *splits}
        }
        return CellResult(row, predictions, self.read_epochs(row["cell"]), task)

    def read_epochs(self, cell: str) -> list[Row]:
        table = self._epochs.get((cell,))
        return [] if table is None else list(table.sort_by("epoch").to_pylist())

    def get_samples(self, row: Row, split: str) -> pa.Table | None:
        """Return the rows of the samples table for `split` of the partition in `row`."""
        return self._samples.get((row["dataset"], row["partition"], split))

    def _align_predictions(
        self, row: Row, split: str, classes: Sequence[str], task: Task
    ) -> SplitPredictions:
        """Return the cell's predictions, ordered by the split's images and by `classes`."""
        samples, table = self.get_samples(row, split), self._predictions.get((row["cell"], split))
        if samples is None or table is None:
            raise make_missing_rows_error(row["cell"])
        key = (row["dataset"], row["partition"], split)
        if key not in self._images:
            samples = samples.sort_by("sample")
            self._images[key] = HeldOutImages(
                partition=row["partition"],
                samples=samples["sample"].to_numpy(),
                paths=samples["path"].to_pylist(),
                truth=_encode_labels(samples["label"], classes, task),
                groups=samples["group"].to_numpy(),
            )
        images, table = self._images[key], table.sort_by("sample")
        if not np.array_equal(table["sample"].to_numpy(), images.samples):
            raise make_missing_rows_error(row["cell"])
        probabilities = pc.list_flatten(table["probabilities"]).to_numpy().reshape(len(table), -1)
        if list(row["classes"]) != list(classes):
            probabilities = probabilities[:, [row["classes"].index(name) for name in classes]]
        return SplitPredictions(
            images, _encode_labels(table["predicted"], classes, task), probabilities
        )


def get_train_fraction(row: Row) -> float:
    """Return the fraction of the training split used by a row of `plan` or `results`."""
    return float(parse_settings(row).get("train_fraction") or 1)


def get_task_kind(row: Row) -> TaskKind:
    """Return the task of a row of `partitions`, `evaluations` or `calibrations`."""
    return "multilabel" if row.get("task") == "multilabel" else "multiclass"


def _encode_labels(texts: pa.ChunkedArray, classes: Sequence[str], task: Task) -> IntArray:
    """Each distinct text is parsed once, since a run can have millions of predictions."""
    distinct_texts = texts.unique()
    try:
        encoded = task.encode_labels(distinct_texts.to_pylist(), classes)
    except ValueError as error:
        raise RunError(
            "The run's tables disagree on the classes. Repeat the command that made it."
        ) from error
    return np.asarray(encoded[pc.index_in(texts, distinct_texts).to_numpy()])
