"""Split a dataset so that no image moves out of the split that the run has already assigned."""

import json
from collections import defaultdict
from dataclasses import replace
from itertools import chain

import numpy as np
import pyarrow as pa

from datasets_bd import Dataset, Split
from datasets_bd.options import SPLITS, UNUSED
from datasets_bd.splitting.assignment import normalize_split
from datasets_bd.splitting.partition import build_partitions, compute_partition_id, make_partitions
from datasets_bd.store.records import read_intact_record
from sweeps.planning.plan import DatasetPartition
from sweeps.run.inheritance import inherit_splits
from sweeps.run.tables import Row, RunTables
from trainables.specs.cell import IndexArray


def get_run_partitions(tables: RunTables, dataset: Dataset, split: Split) -> list[DatasetPartition]:
    """Return the run's partitions of this dataset version, or new ones that inherit splits."""
    record, manifest = dataset.record, dataset.manifest
    with_samples = tables.get_keys("samples")  # an interrupted write can omit the newest
    stored = [row for row in tables["partitions"].to_pylist() if row["partition"] in with_samples]
    name = _select_dataset_name(dataset, stored, tables["goals"].to_pylist())
    schemes: dict[str, list[Row]] = defaultdict(list)
    for row in sorted(stored, key=lambda row: row["fold"] or 0):
        if row["split"] and _has_same_settings(row, dataset, split):
            schemes[row["scheme"]].append(row)
    matching_schemes = [folds for folds in schemes.values() if len(folds) == (split.folds or 1)]

    for folds in reversed(matching_schemes):
        if assignments := _load_exact_assignments(tables, folds, dataset, split):
            partitions = build_partitions(record, manifest, split, assignments)
            return [
                DatasetPartition(folds[0]["dataset"], dataset, stored_partition)
                for stored_partition in partitions
            ]
    # A dataset that is new to the run may be an old one that was moved and edited.
    versions = [
        folds for folds in matching_schemes if folds[0]["dataset"] == name
    ] or matching_schemes
    partitions = make_partitions(
        record, manifest, split, inherit_splits(tables, versions, dataset, name)
    )
    return [DatasetPartition(name, dataset, partition) for partition in partitions]


def restore_assignments(samples: pa.Table, partition: str, dataset: Dataset) -> IndexArray | None:
    """Return each manifest row's split, or None if `partition` is of another dataset version."""
    rows, assignments = samples["sample"].to_pylist(), np.full(len(dataset.manifest), UNUSED)
    if max(rows, default=0) >= len(assignments):
        return None
    assignments[rows] = [SPLITS.index(name) for name in samples["split"].to_pylist()]
    is_same_version = compute_partition_id(dataset.content_hash, assignments) == partition
    return assignments if is_same_version else None


def _select_dataset_name(dataset: Dataset, partitions: list[Row], goals: list[Row]) -> str:
    """Return the run's name for the dataset of which `dataset` is a version, or else its own."""
    run_names = {goal["prepared_as"] or goal["dataset"]: goal["dataset"] for goal in goals}
    candidates = chain(
        (row["dataset"] for row in partitions if row["version"] == dataset.content_hash),
        (name for prepared_as, name in run_names.items() if dataset.name in (prepared_as, name)),
        (name for prepared_as, name in run_names.items() if _is_rereading(dataset, prepared_as)),
    )
    return next(candidates, dataset.name)


def _is_rereading(dataset: Dataset, other_name: str) -> bool:
    """Whether `dataset` is the path of `other_name`, with options that select the same labels."""
    if (other := read_intact_record(other_name)) is None or other.named or dataset.record.named:
        return False
    first, second = (
        (origin.sources, replace(origin.reading, group_column=None, encoding=None, exclude=()))
        for origin in (dataset.record.origin, other.origin)
    )
    return first == second


def _has_same_settings(row: Row, dataset: Dataset, split: Split) -> bool:
    """Return whether a stored partition has the same split settings, ignoring `derived`."""
    stored = Split(**json.loads(row["split"]))
    return normalize_split(dataset.manifest, stored) == normalize_split(dataset.manifest, split)


def _load_exact_assignments(
    tables: RunTables, folds: list[Row], dataset: Dataset, split: Split
) -> list[IndexArray]:
    """Return each fold's split assignments, or [] if the partitions are of another version."""
    derived, fold_assignments = dataset.manifest.get_int_column("derived") == 1, []
    for row in folds:
        samples = tables.select_rows("samples", row["partition"])
        assignments = restore_assignments(samples, row["partition"], dataset)
        if assignments is None or (
            derived.any() and (assignments[derived] != UNUSED).any() != split.derived
        ):
            return []
        fold_assignments.append(assignments)
    return fold_assignments
