"""Migrate earlier run formats in memory. No other module of `analysis` handles format 1.

`migrate_table` derives what a command stores when it resumes the run. `migrate_run` estimates
what format 1 never measured, which is not stored. Its columns therefore stay null in a resumed
run's files, so it selects rows by those nulls and not by the format version.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Sequence
from statistics import mean
from typing import Any

import numpy as np
import pyarrow as pa

from analysis.errors import make_missing_rows_error
from analysis.ranking.rule import Row, get_candidate_key
from analysis.store.grouping import split_table
from analysis.store.schemas import SCHEMAS, TablesByName
from trainables.tasks import get_task

TableReader = Callable[[str], tuple[pa.Table, int]]
"""Reads a table of one run by name, and returns it as stored, with its format version."""


def migrate_table(name: str, read_stored: TableReader) -> pa.Table:
    """Read the table `name`, and derive the columns and goals that its format lacks."""
    table, version = read_stored(name)
    if version < 4 and "task" in table.column_names:
        table = _add_multiclass_task(table)
    if name == "results" and version == 1:
        predictions, samples = (read_stored(other)[0] for other in ("predictions", "samples"))
        return _add_validation_scores(table, predictions, samples)
    if name == "goals" and not len(table):
        partitions, version = read_stored("partitions")
        if version == 1:
            other_tables = (read_stored(other)[0] for other in ("plan", "results", "studies"))
            return _infer_goals(partitions, *other_tables)
    return table


def migrate_run(tables: TablesByName) -> TablesByName:
    """Return `tables` with the dataset versions, search schemes and times that format 1 lacks."""
    return tables | {
        "partitions": _add_dataset_versions(tables),
        "studies": _add_study_schemes(tables),
        "results": _add_frozen_feature_time(tables),
    }


def _add_multiclass_task(table: pa.Table) -> pa.Table:
    """Set `task` in the rows that have `classes`. Formats 1 to 3 had no other task."""
    tasks = ["multiclass" if classes.is_valid else None for classes in table["classes"]]
    return table.set_column(table.column_names.index("task"), "task", pa.array(tasks, pa.string()))


def _add_validation_scores(results: pa.Table, predictions: pa.Table, samples: pa.Table) -> pa.Table:
    by_cell = split_table(predictions, "cell", "split")
    labels = {
        key: _map_column(table, "sample", "label")
        for key, table in split_table(samples, "partition", "split").items()
    }
    rows = results.to_pylist()
    for row in filter(lambda row: row["status"] == "done", rows):
        try:
            predicted, sample_labels = by_cell[row["cell"], "val"], labels[row["partition"], "val"]
            class_indices = {name: index for index, name in enumerate(row["classes"])}
            truth = [class_indices[sample_labels[i]] for i in predicted["sample"].to_pylist()]
        except KeyError as error:
            raise make_missing_rows_error(row["cell"]) from error
        values = predicted["probabilities"].combine_chunks().flatten().to_numpy()
        values = values.reshape(len(truth), -1)
        scores = get_task(values.shape[1]).compute_validation_scores(np.array(truth), values)
        row |= {column: value for column, value in scores.items() if row[column] is None}
    return pa.Table.from_pylist(rows, SCHEMAS["results"])


def _infer_goals(
    partitions: pa.Table, plan: pa.Table, results: pa.Table, studies: pa.Table
) -> pa.Table:
    """Select each dataset's newest scheme that has a cell, preferring one split by group.

    Format 1 appended rows chronologically, so the last row is the newest. It stored no limits.
    """
    done = [row for row in results.to_pylist() if row["status"] == "done"]
    planned, goals = plan.to_pylist(), []
    for (dataset,), table in split_table(partitions, "dataset").items():
        rows = table.to_pylist()
        cells = _filter_by_dataset(dataset, done) or _filter_by_dataset(dataset, planned)
        used_partitions = {cell["partition"] for cell in cells}
        newest_first = [row for row in rows[::-1] if row["partition"] in used_partitions]
        scheme = max(newest_first or rows[::-1], key=lambda r: r["split_by"] == "group")["scheme"]
        current_partitions = {row["partition"] for row in rows if row["scheme"] == scheme}
        cells = [cell for cell in cells if cell["partition"] in current_partitions]
        metric = _infer_metric(cells, _filter_by_dataset(dataset, studies.to_pylist()))
        goals.append({"dataset": dataset, "scheme": scheme, "metric": metric})
    return pa.Table.from_pylist(goals, SCHEMAS["goals"])


def _filter_by_dataset(dataset: str, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row["dataset"] == dataset]


def _infer_metric(cells: Sequence[Row], studies: Sequence[Row]) -> str:
    """Return the newest cell's metric, or the objective of the search that trained it."""
    for study in reversed(studies):
        if not cells or cells[-1]["cell"] in _list_retrained_cells(study):
            return str(study["objective"])
    settings = json.loads(cells[-1]["settings"]) if cells else {}
    return str(settings.get("metric", "accuracy"))


def _add_dataset_versions(tables: TablesByName) -> pa.Table:
    """Give each scheme without a content hash the version of a scheme with the same images.

    The dataset's current scheme is preferred. Without a match, the version is the scheme's id.
    """
    if not tables["partitions"]["version"].null_count:
        return tables["partitions"]
    rows, samples = tables["partitions"].to_pylist(), split_table(tables["samples"], "partition")
    current_schemes = set(tables["goals"]["scheme"].to_pylist())
    schemes: defaultdict[tuple[str, str], list[dict[str, Any]]] = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["scheme"] not in current_schemes):
        schemes[row["dataset"], row["scheme"]].append(row)

    def read_images(folds: Sequence[Row]) -> dict[int, tuple[str, str]]:
        return {
            image["sample"]: (image["path"], image["label"])
            for fold in folds
            if (fold["partition"],) in samples
            for image in samples[fold["partition"],].to_pylist()
        }

    for (dataset, scheme), folds in schemes.items():
        if folds[0]["version"] is None:
            matching_versions = (
                other[0]["version"]
                for other in schemes.values()
                if other[0]["version"]
                and other[0]["dataset"] == dataset
                and _has_same_content(folds[0], read_images(folds), other[0], read_images(other))
            )
            version = next(matching_versions, scheme)
            for fold in folds:
                fold["version"] = version
    return pa.Table.from_pylist(rows, SCHEMAS["partitions"])


def _has_same_content(
    partition: Row,
    images: dict[int, tuple[str, str]],
    other_partition: Row,
    other_images: dict[int, tuple[str, str]],
) -> bool:
    """Compare two schemes' paths and labels by sample index.

    Two splits of one version use the same indices, although one may include images that the other
    excludes, such as derived images.
    """
    if partition["classes"] != other_partition["classes"] or any(
        images[index] != other_images[index] for index in images.keys() & other_images.keys()
    ):
        return False
    original_count, other_count = (
        json.loads(row["audit"] or "{}").get("original images")
        for row in (partition, other_partition)
    )
    has_same_count = original_count is not None and original_count == other_count
    return has_same_count or images.keys() == other_images.keys()


def _add_study_schemes(tables: TablesByName) -> pa.Table:
    """Give each search the scheme of its retrained cells, or else its dataset's current scheme."""
    if not tables["studies"]["scheme"].null_count:
        return tables["studies"]
    partition_schemes = _map_column(tables["partitions"], "partition", "scheme")
    cell_partitions = _map_column(tables["results"], "cell", "partition")
    current_schemes = _map_column(tables["goals"], "dataset", "scheme")
    rows = tables["studies"].to_pylist()
    for row in filter(lambda row: row["scheme"] is None, rows):
        cells = [cell for cell in _list_retrained_cells(row) if cell in cell_partitions]
        row["scheme"] = (
            partition_schemes.get(cell_partitions[cells[0]])
            if cells
            else current_schemes.get(row["dataset"])
        )
    return pa.Table.from_pylist(rows, SCHEMAS["studies"])


def _add_frozen_feature_time(tables: TablesByName) -> pa.Table:
    """Make each frozen cell's `train_seconds` include its features, cached or not.

    In format 1, only the cell that computed them includes their time. Each cell takes the mean of
    its candidate's cells that have `feature_seconds`, or else the time of the slowest cell.
    """
    rows = tables["results"].to_pylist()
    partition_schemes = _map_column(tables["partitions"], "partition", "scheme")
    candidates: defaultdict[object, list[dict[str, Any]]] = defaultdict(list)
    for row in rows:
        if (row["regime"], row["status"]) == ("frozen", "done") and row["train_seconds"]:
            scheme = partition_schemes.get(row["partition"])
            candidates[row["dataset"], scheme, get_candidate_key(row)].append(row)
    is_changed = False
    for cells in candidates.values():
        complete = [row["train_seconds"] for row in cells if row["feature_seconds"] is not None]
        seconds = mean(complete or [max(row["train_seconds"] for row in cells)])
        for row in filter(lambda row: row["feature_seconds"] is None, cells):
            row["train_seconds"], is_changed = seconds, True
    return pa.Table.from_pylist(rows, SCHEMAS["results"]) if is_changed else tables["results"]


def _list_retrained_cells(study: Row) -> list[str]:
    return [*(study["winner_cells"] or ()), *(study["baseline_cells"] or ())]


def _map_column(table: pa.Table, key: str, value: str) -> dict[Any, Any]:
    return dict(zip(table[key].to_pylist(), table[value].to_pylist(), strict=True))
