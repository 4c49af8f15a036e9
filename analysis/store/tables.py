"""Read and write a run's Arrow tables. Older formats are migrated to the newest on read."""

from functools import partial

import pyarrow as pa

from analysis.errors import DamagedTableError, RunError
from analysis.store.directory import Directory
from analysis.store.migration import migrate_table
from analysis.store.schemas import SCHEMAS

__all__ = ["FORMAT_VERSION", "SCHEMAS", "read_table", "write_table"]

FORMAT_VERSION = 4

_REMEDY = "Repeat the command that made the run to rebuild it."


def write_table(directory: Directory, name: str, table: pa.Table) -> None:
    """Replace ``<name>.arrow`` atomically."""
    schema = SCHEMAS[name].with_metadata({"bdsweep.format": str(FORMAT_VERSION)})
    with directory.writing(f"{name}.arrow") as path, pa.ipc.new_file(str(path), schema) as file:
        file.write_table(table.select(schema.names).cast(schema).combine_chunks())


def read_table(directory: Directory, name: str) -> pa.Table:
    """Read ``<name>.arrow`` without modifying it. A table that does not exist yet is empty.

    Raises `DamagedTableError` if the file is unreadable, or if `goals` is missing from a run that
    should have it.
    """
    table = migrate_table(name, partial(_read_stored_table, directory))
    if name == "goals" and not len(table) and len(read_table(directory, "partitions")):
        if not directory.exists("goals.arrow"):
            raise DamagedTableError(f"{directory}/goals.arrow is missing. {_REMEDY}")
        return _read_stored_table(directory, name)[0]  # a running command may have just written it
    return table


def _read_stored_table(directory: Directory, name: str) -> tuple[pa.Table, int]:
    """Return the table and its format version. Columns that the file lacks are null."""
    schema = SCHEMAS[name]
    if not directory.exists(f"{name}.arrow"):
        return schema.empty_table(), FORMAT_VERSION
    content = directory.read(f"{name}.arrow")
    damage_error = DamagedTableError(
        f"{directory}/{name}.arrow is damaged or is not a bdsweep table. {_REMEDY}"
    )
    try:
        table = pa.ipc.open_file(pa.py_buffer(content)).read_all()
        table.validate(full=True)
        version = int((table.schema.metadata or {})[b"bdsweep.format"])
        stored_fields = set(table.schema)
    except (pa.ArrowException, OSError, KeyError, ValueError) as error:
        raise damage_error from error
    if version > FORMAT_VERSION:
        raise RunError(f"{directory} was written by a newer bdsweep. Upgrade to read it.")
    if not stored_fields <= set(schema):
        raise damage_error
    columns = [
        table[field.name] if field in stored_fields else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.table(columns, schema=schema), version
