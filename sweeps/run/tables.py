"""A run's Arrow tables in memory: repaired on read, updated by key, and flushed together."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from analysis.errors import DamagedTableError
from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS, TABLE_KEYS
from analysis.store.tables import read_table, write_table
from sweeps.errors import SweepError

Row = dict[str, Any]

BACKUP_DIRECTORY = "backup"
"""Holds a second copy of each table that cannot be rebuilt from the cell directories."""
SIGNATURE_KEYS, SIGNATURE_CONTENT = "signatures/keys.arrow", "signatures/content.arrow"
_BACKED_UP_TABLES = (
    "goals",
    "plan",
    "partitions",
    "samples",
    "trials",
    "studies",
    "evaluations",
    "refits",
    "calibrations",
)
_KEY_COLUMNS = {name: columns[0] for name, columns in TABLE_KEYS.items()}


class RunTables:
    """Only the holder of the run's lease may call `write_changes`."""

    def __init__(self, run: Directory) -> None:
        self.run = run
        self._tables: dict[str, pa.Table] = {}
        self._changes: dict[str, dict[str, pa.Table | list[Row]]] = {
            name: {} for name in _KEY_COLUMNS
        }
        self._dirty_tables: set[str] = set()
        self._deferred_writes: list[Callable[[], None]] = []

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._tables:
            self._tables[name] = self._read_with_backup(name)
        if changes := self._changes[name]:
            stored, schema = self._tables[name], SCHEMAS[name]
            kept = stored.filter(
                pc.invert(pc.is_in(stored[_KEY_COLUMNS[name]], pa.array(list(changes))))
            )
            new_rows = [row for rows in changes.values() if isinstance(rows, list) for row in rows]
            tables = [rows for rows in changes.values() if not isinstance(rows, list)]
            changes.clear()
            self._set_table(
                name, pa.concat_tables([kept, *tables, pa.Table.from_pylist(new_rows, schema)])
            )
        return self._tables[name]

    def get_keys(self, name: str) -> set[str]:
        return set(self[name][_KEY_COLUMNS[name]].unique().to_pylist())

    def select_rows(self, name: str, key: str) -> pa.Table:
        return self[name].filter(pc.field(_KEY_COLUMNS[name]) == key)

    def require_planned_partitions(self) -> None:
        """Raise `SweepError` if a planned cell's partition is lost, since it cannot be rebuilt."""
        planned = {
            *self["plan"]["partition"].to_pylist(),
            *self["results"]["partition"].to_pylist(),
        }
        for name in ("partitions", "samples"):
            if planned - self.get_keys(name):
                raise SweepError(
                    f"{self.run}/{name}.arrow is damaged or missing, and has no backup. Only it "
                    "records how the images were split. Restore it, or train into another run "
                    "directory."
                )

    def put_rows(self, name: str, key: str, rows: pa.Table | list[Row]) -> None:
        """Replace the rows of one cell, partition, study or dataset."""
        self._changes[name][key] = rows

    def replace_table(self, name: str, rows: Iterable[Row]) -> None:
        rows = list(rows)
        if rows != self[name].to_pylist():
            self._set_table(name, pa.Table.from_pylist(rows, SCHEMAS[name]))

    def defer_write(self, write: Callable[[], None]) -> None:
        """Call `write` at the end of the next `write_changes`, so a refusal writes nothing."""
        self._deferred_writes.append(write)

    def write_changes(self, *table_names: str) -> None:
        """Write the changed or damaged tables among `table_names`, or among all by default."""
        # All are read before the first is replaced.
        tables = {name: self[name] for name in table_names or _KEY_COLUMNS}
        dirty = self._dirty_tables & tables.keys()
        for directory, names in (
            (self.run, _KEY_COLUMNS),
            (self.run / BACKUP_DIRECTORY, _BACKED_UP_TABLES),
        ):
            for name in filter(dirty.__contains__, names):
                write_table(directory, name, tables[name])
        self._dirty_tables -= dirty
        while self._deferred_writes:
            self._deferred_writes.pop()()

    def check_no_user_files(self) -> None:
        """Reject a directory that is not a run but has a user's file with a table's name."""
        names = [f"{name}.arrow" for name in _KEY_COLUMNS] + [
            "optuna.log",
            SIGNATURE_KEYS,
            SIGNATURE_CONTENT,
        ]
        directories = (self.run, self.run / BACKUP_DIRECTORY)
        conflicts = [
            f"{directory}/{name}"
            for directory in directories
            for name in names
            if directory.exists(name)
        ]
        if conflicts and all(
            _read_table_if_valid(directory, name) is None
            for directory in directories
            for name in _KEY_COLUMNS
        ):
            raise SweepError(f"{conflicts[0]} is not from a bdsweep run. Choose another --out.")

    def _set_table(self, name: str, table: pa.Table) -> None:
        if not table.equals(self._tables[name]):
            self._tables[name] = table.combine_chunks()
            self._dirty_tables.add(name)

    def _read_with_backup(self, name: str) -> pa.Table:
        table = _read_table_if_valid(self.run, name)
        backup = (
            _read_table_if_valid(self.run / BACKUP_DIRECTORY, name)
            if name in _BACKED_UP_TABLES
            else table
        )
        if table is None or backup is None or not (backup is table or backup.equals(table)):
            self._dirty_tables.add(name)
        if table is None and backup is None:
            with suppress(DamagedTableError):  # `read_table` may derive a missing table
                return read_table(self.run, name)
        return next(
            candidate
            for candidate in (table, backup, SCHEMAS[name].empty_table())
            if candidate is not None
        )


def _read_table_if_valid(directory: Directory, name: str) -> pa.Table | None:
    with suppress(DamagedTableError):
        if directory.exists(f"{name}.arrow"):
            return read_table(directory, name)
    return None
