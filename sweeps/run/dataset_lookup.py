"""Find the dataset that a run was trained on in the local store. The run holds only digests."""

from contextlib import suppress

from analysis.store.directory import Directory
from datasets_bd import DataError, Dataset
from datasets_bd.store.records import list_records, read_record
from sweeps.errors import SweepError
from sweeps.run.tables import Row
from sweeps.run.winner import read_rows


def get_partition_row(run: Directory, cell: Row) -> Row:
    """Return the row of `partitions` on which a cell was trained."""
    return next(
        row for row in read_rows(run, "partitions") if row["partition"] == cell["partition"]
    )


def find_closest_dataset(partition: Row) -> Dataset | None:
    """Return the version that a row of `partitions` names, or else another with the same name."""
    matches = (record for record in list_records() if record.content == partition["version"])
    with suppress(DataError):
        if record := next(matches, None) or read_record(partition["dataset"]):
            return Dataset.from_record(record)
    return None


def require_exact_dataset(partition: Row, purpose: str) -> Dataset:
    """Return the exact version, whose manifest rows the run's `sample` column indexes."""
    dataset = find_closest_dataset(partition)
    if dataset is None or dataset.content_hash != partition["version"]:
        raise SweepError(
            f"{purpose} needs the images of {partition['dataset']} as the run used them, and this "
            "machine does not have that version. Repeat the command that made the run."
        )
    return dataset
