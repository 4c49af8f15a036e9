"""Read the tables of one run, or merge the tables of several runs."""

import os
from collections.abc import Iterable, Sequence

import pyarrow as pa

from analysis.errors import RunError
from analysis.ranking.names import label_variants
from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS, TABLE_KEYS, TablesByName
from analysis.store.tables import read_table

Address = str | os.PathLike[str]


def open_runs(runs: Sequence[Address]) -> list[Directory]:
    """Return the distinct directories of `runs`. Raises `RunError` if any is not a run."""
    if isinstance(runs, str | os.PathLike):
        runs = [runs]
    directories = list(dict.fromkeys(Directory.from_address(run) for run in runs))
    if not directories:
        raise RunError("Name at least one run.")
    for directory in directories:
        if not any(directory.exists(f"{name}.arrow") for name in ("results", "plan", "trials")):
            raise RunError(
                f"{directory} is not a run: it has no results.arrow or plan.arrow. "
                "Pass the --out directory of `bdsweep grid`, `tune` or `demo`."
            )
    return directories


def read_runs(directories: Iterable[Directory]) -> TablesByName:
    """Read and merge every table, deduplicating cells and labelling variants across all runs.

    A dataset's goal, and therefore its current version and split, comes from the first run that has
    the dataset.
    """
    # A writer replaces `results` last, so the tables read after it hold at least its cells.
    names = sorted(SCHEMAS, key=lambda name: name != "results")
    runs = [{name: read_table(directory, name) for name in names} for directory in directories]
    if len(runs) == 1:
        return runs[0]
    runs = _disambiguate_studies(_drop_superseded_cells(runs))
    merged = {name: _concat_unique([run[name] for run in runs], TABLE_KEYS[name]) for name in names}
    cells = [merged[name].to_pylist() for name in ("plan", "results")]
    labels = iter(label_variants([*cells[0], *cells[1]]))
    for name, rows in zip(("plan", "results"), cells, strict=True):
        merged[name] = _replace_column(merged[name], "variant", [next(labels) for _ in rows])
    return merged


def _drop_superseded_cells(runs: list[TablesByName]) -> list[TablesByName]:
    """Drop each run's rows for the cells that only another run has finished."""
    done_by_run = [
        {row["cell"] for row in run["results"].to_pylist() if row["status"] == "done"}
        for run in runs
    ]
    all_done = set().union(*done_by_run)
    filtered_runs = []
    for run, run_done in zip(runs, done_by_run, strict=True):
        superseded = pa.table({"cell": pa.array(sorted(all_done - run_done), pa.string())})
        names = ("results", "epochs", "predictions")
        filtered_runs.append(
            run | {name: _anti_join(run[name], superseded, ("cell",)) for name in names}
        )
    return filtered_runs


def _disambiguate_studies(runs: list[TablesByName]) -> list[TablesByName]:
    """Append a number to the names of searches that share a name but have different trials."""
    versions: dict[str, list[list[str]]] = {}
    renamed_runs = []
    for run in runs:
        trials: dict[str, list[str]] = {}
        for row in run["trials"].sort_by("trial").to_pylist():
            trials.setdefault(row["study"], []).append(row["cell"])
        names = {}
        for study, cells in trials.items():
            known_versions = versions.setdefault(study, [])
            if cells not in known_versions:
                known_versions.append(cells)
            if number := known_versions.index(cells):
                names[study] = f"{study} ({number + 1})"
        tables = dict(run)
        for name in ("trials", "studies"):
            studies = [names.get(study, study) for study in run[name]["study"].to_pylist()]
            tables[name] = _replace_column(run[name], "study", studies)
        renamed_runs.append(tables)
    return renamed_runs


def _concat_unique(tables: list[pa.Table], key: tuple[str, ...]) -> pa.Table:
    merged = tables[0]
    for table in tables[1:]:
        merged = pa.concat_tables(
            [merged, _anti_join(table, merged, key)], promote_options="default"
        )
    return merged


def _anti_join(table: pa.Table, other: pa.Table, columns: tuple[str, ...]) -> pa.Table:
    """Return the rows of `table` whose `columns` match no row of `other`."""
    # Arrow's join does not support list columns, so only the keys and row indices are joined.
    indexed = table.select(columns).append_column("row", pa.array(range(len(table)), pa.int64()))
    unmatched = indexed.join(other.select(columns), list(columns), join_type="left anti")
    return table.take(unmatched["row"].sort())


def _replace_column(table: pa.Table, name: str, values: list[str]) -> pa.Table:
    return table.set_column(table.schema.get_field_index(name), name, pa.array(values, pa.string()))
