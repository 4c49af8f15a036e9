"""Record a run's dataset metadata, so that the report can be written without the dataset."""

import json
from collections import defaultdict
from dataclasses import asdict
from functools import partial

import pyarrow as pa

from analysis.ranking.rule import Goal
from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS
from datasets_bd import Dataset
from sweeps.planning.plan import DatasetPartition
from sweeps.run.tables import Row, RunTables


def record_data(tables: RunTables, splits: list[DatasetPartition]) -> None:
    """Add the partitions that the run has not recorded for their dataset's version."""
    versions = {row["partition"]: row["version"] for row in tables["partitions"].to_pylist()}
    complete = {
        data.partition.id
        for data in splits
        if versions.get(data.partition.id) == data.dataset.content_hash
    }
    for name, build in (
        ("samples", _build_samples_table),
        ("thumbnails", _build_thumbnails_table),
        ("partitions", _build_partition_rows),
    ):
        recorded = tables.get_keys(name) & complete
        for data in splits:
            if data.partition.id not in recorded:
                tables.put_rows(name, data.partition.id, build(data))
    tables.defer_write(partial(_store_signatures, tables.run, splits))


def record_goal(
    tables: RunTables, data: DatasetPartition, goal: Goal, names: dict[str, str]
) -> None:
    """Make this version and split the dataset's current ones, and `goal` its ranking rule.

    Display names are kept until a sweep provides new ones.
    """
    scheme, goals = data.partition.scheme, tables["goals"].to_pylist()
    rows = {row["dataset"]: row for row in goals}
    if data.partition.split.by == "file" and data.name in rows:
        # A split by file inflates scores, so it never replaces a grouped split of this version.
        grouped_key = (rows[data.name]["scheme"], data.dataset.content_hash, "group")
        for row in tables["partitions"].to_pylist():
            if (row["scheme"], row["version"], row["split_by"]) == grouped_key:
                scheme = row["scheme"]
    display_names = json.dumps(names) if names else rows.get(data.name, {}).get("names")
    rows[data.name] = {
        "dataset": data.name,
        "scheme": scheme,
        **asdict(goal),
        "names": display_names,
        "prepared_as": data.dataset.name,
    }
    tables.replace_table("goals", rows.values())


def _store_signatures(run: Directory, splits: list[DatasetPartition]) -> None:
    from sweeps.run.signatures import store_signatures  # which imports OpenCV

    used_digests: dict[Dataset, set[bytes]] = defaultdict(set)
    for data in splits:
        used_digests[data.dataset].update(data.partition.build_sample_table()["digest"].to_pylist())
    store_signatures(run, list(used_digests.items()))


def _build_partition_rows(data: DatasetPartition) -> list[Row]:
    dataset, partition = data.dataset, data.partition
    row = {
        "dataset": data.name,
        "version": dataset.content_hash,
        "partition": partition.id,
        "scheme": partition.scheme,
        "fold": partition.fold,
        "split": json.dumps(asdict(partition.split)),
        "split_by": partition.split.by,
        "description": partition.description,
        "classes": dataset.classes,
        "task": dataset.task_kind,
        "builtin": dataset.builtin,
        "synthetic": dataset.synthetic,
        "credit": dataset.credit,
        "audit": json.dumps(partition.audit),
        "notes": partition.notes,
    }
    return [row]


def _build_samples_table(data: DatasetPartition) -> pa.Table:
    table = data.partition.build_sample_table()
    for name, value in (("dataset", data.name), ("partition", data.partition.id)):
        table = table.append_column(name, pa.repeat(value, len(table)))
    return table.select(SCHEMAS["samples"].names).cast(SCHEMAS["samples"])


def _build_thumbnails_table(data: DatasetPartition) -> pa.Table:
    partition = data.partition
    rows = partition.test if len(partition.test) else partition.val
    columns = [pa.repeat(partition.id, len(rows)), rows, data.dataset.load_thumbnails(rows)]
    return pa.table(columns, schema=SCHEMAS["thumbnails"])
