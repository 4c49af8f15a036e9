"""The image signatures that a run stores, so that it recognizes its images without their files.

They are not among the run's tables, since only splitting and `evaluate` read them.
"""

from collections.abc import Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from analysis.store.directory import Directory
from datasets_bd import Dataset, ProgressCallback
from datasets_bd.duplicates.signatures import CONTENT_SCHEMA, KEY_SCHEMA
from datasets_bd.inspection.signature_loading import load_signatures
from sweeps.run.tables import SIGNATURE_CONTENT, SIGNATURE_KEYS

_VERSIONED_KEY_SCHEMA = pa.schema([*KEY_SCHEMA, ("group", pa.int64()), ("version", pa.string())])


def load_grouped_signatures(dataset: Dataset, progress: ProgressCallback | None = None) -> pa.Table:
    """Return the dataset's signatures, with the `group` of each image."""
    signatures, manifest = load_signatures(dataset, progress), dataset.manifest.table
    rows = pc.index_in(signatures["digest"], manifest["digest"])
    return signatures.append_column("group", manifest["group"].take(rows))


def store_signatures(run: Directory, datasets: Sequence[tuple[Dataset, Collection[bytes]]]) -> None:
    """Add each dataset's originals, and those of its derived images whose digests are given."""
    stored_keys = keys = _read_file(run, SIGNATURE_KEYS, _VERSIONED_KEY_SCHEMA)
    known = _read_file(run, SIGNATURE_CONTENT, CONTENT_SCHEMA, [0])["digest"].to_pylist()
    additions = []
    for dataset, used_digests in datasets:
        signatures = load_grouped_signatures(dataset)
        if len(signatures) < len(dataset.manifest):
            continue  # its build has no signatures, and its source is gone
        new_keys = signatures.append_column(
            "version", pa.repeat(dataset.content_hash, len(signatures))
        )
        new_keys = new_keys.select(_VERSIONED_KEY_SCHEMA.names).cast(_VERSIONED_KEY_SCHEMA)
        is_same_version = pc.field("version") == dataset.content_hash
        if not keys.filter(is_same_version).equals(new_keys):
            keys = pa.concat_tables([keys.filter(~is_same_version), new_keys])
        is_needed = ~pc.field("derived") | _is_among(used_digests)
        needed = signatures.filter(is_needed & ~_is_among(known)).select(CONTENT_SCHEMA.names)
        known += needed["digest"].to_pylist()
        additions += [needed] if len(needed) else []
    if additions:
        content = _read_file(run, SIGNATURE_CONTENT, CONTENT_SCHEMA)
        _write_file(run, SIGNATURE_CONTENT, pa.concat_tables([content, *additions]))
    if keys is not stored_keys:
        _write_file(run, SIGNATURE_KEYS, keys)


def read_version_signatures(run: Directory, version: str | None) -> pa.Table:
    """Return the stored signatures of one dataset version, with the `group` of each image."""
    keys = _read_file(run, SIGNATURE_KEYS, _VERSIONED_KEY_SCHEMA)
    keys = keys.filter(pc.field("version") == (version or ""))
    content = _read_file(run, SIGNATURE_CONTENT, CONTENT_SCHEMA)
    rows = pc.index_in(keys["digest"], content["digest"])
    for name in CONTENT_SCHEMA.names[1:]:
        keys = keys.append_column(name, content[name].take(rows))
    return keys.filter(rows.is_valid())


def read_content_signatures(run: Directory, digests: Collection[bytes]) -> pa.Table:
    """Return the stored content signatures of `digests`, omitting any that the run lacks."""
    return select_digests(_read_file(run, SIGNATURE_CONTENT, CONTENT_SCHEMA), digests)


def select_digests(signatures: pa.Table, digests: Collection[bytes]) -> pa.Table:
    return signatures.filter(_is_among(digests))


def _is_among(digests: Collection[bytes]) -> pc.Expression:
    return pc.field("digest").isin(pa.array(list(digests), pa.binary(32)))


def _read_file(
    run: Directory, name: str, schema: pa.Schema, fields: list[int] | None = None
) -> pa.Table:
    """A missing or damaged file is empty. The next command that has the dataset writes it again."""
    try:
        with run.open(name) as file:
            options = pa.ipc.IpcReadOptions(included_fields=fields)
            table = pa.ipc.open_file(file, options=options).read_all()
        table.validate(full=True)
    except (OSError, pa.ArrowException, ValueError):
        return schema.empty_table()
    return table if set(table.schema) <= set(schema) else schema.empty_table()


def _write_file(run: Directory, name: str, table: pa.Table) -> None:
    with run.writing(name) as path, pa.ipc.new_file(str(path), table.schema) as file:
        file.write_table(table)
