"""Convert the records and manifests of formats 1 to 3 to the current format, when they are read.

No other module distinguishes dataset formats. A migration never changes a content hash.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pyarrow as pa

LENIENT_READER_VERSION = -1
"""The `reader_version` of a build whose reader ignored the files that make a source ambiguous."""

_FINGERPRINT_LENGTH = 64


def migrate_record_fields(fields: dict[str, Any], version: int) -> dict[str, Any]:
    """Return the fields of a record that was stored in format `version`, in the current format."""
    migrated = dict(fields)
    if version == 1:  # `positive` was the only read option
        origin = migrated["origin"] = dict(fields["origin"])
        origin["reading"] = {"positive": origin.pop("positive")}
    if version == 2:  # a hash of the corrections followed the fingerprint
        migrated["fingerprint"] = fields["fingerprint"][:_FINGERPRINT_LENGTH]
    if version <= 3:
        migrated |= {"task_kind": "multiclass", "disagreements": {}}
    if fields.get("read_as") is None:  # format 1, even if a later release has rewritten the record
        migrated["reader_version"] = LENIENT_READER_VERSION
    return migrated


def migrate_manifest(table: "pa.Table") -> "pa.Table":
    """Add the columns that `table` lacks: no label is corrected, and only identical files match."""
    import pyarrow as pa  # reading a record must not import it

    if "source_label" not in table.schema.names:
        table = table.append_column("source_label", pa.nulls(len(table), pa.string()))
    if "duplicate_id" not in table.schema.names:
        first_rows: dict[bytes, int] = {}
        digests = table["digest"].to_pylist()
        duplicate_ids = [first_rows.setdefault(digest, row) for row, digest in enumerate(digests)]
        table = table.append_column("duplicate_id", pa.array(duplicate_ids, pa.int64()))
    return table
