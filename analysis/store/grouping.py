"""Split an Arrow table by the values of some of its columns."""

import numpy as np
import pyarrow as pa


def split_table(table: pa.Table, *columns: str) -> dict[tuple[str, ...], pa.Table]:
    """Group the rows of `table` by their values in `columns`."""
    indexed = table.select(columns).append_column("row", pa.array(np.arange(len(table))))
    groups = indexed.group_by(list(columns), use_threads=False).aggregate([("row", "list")])
    keys = zip(*(groups[column].to_pylist() for column in columns), strict=True)
    table = table.combine_chunks()
    return {
        key: table.take(rows.values) for key, rows in zip(keys, groups["row_list"], strict=True)
    }
