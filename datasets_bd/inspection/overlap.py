"""Group the images of two datasets together, from their signatures alone."""

import tempfile
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd.dataset import Dataset
from datasets_bd.duplicates import (
    RowPair,
    SketchFile,
    find_components,
    limit_native_threads,
    pair_equal_keys,
)
from datasets_bd.duplicates.candidates import find_candidates
from datasets_bd.duplicates.edited_images import MAX_RESIZE_RMS, match_miniatures
from datasets_bd.duplicates.filename_markers import ScopedName, find_marked_pairs
from datasets_bd.duplicates.keypoint_cache import KeypointCache
from datasets_bd.duplicates.search import verify_candidates
from datasets_bd.duplicates.signatures import decode_sketch
from datasets_bd.store.manifest import Rows
from datasets_bd.store.records import get_home_directory
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress


@dataclass(frozen=True)
class DatasetOverlap:
    """Joint groups of the rows of a reference dataset, followed by those of a query dataset."""

    reference_count: int
    groups: Rows
    groups_without_ids: Rows
    """The groups if the two datasets' ids are assumed to be unrelated."""

    def find_related(self, reference_rows: Rows, *, use_ids: bool = True) -> NDArray[np.bool_]:
        """For each query row, whether it is in a group with any of `reference_rows`."""
        groups = self.groups if use_ids else self.groups_without_ids
        return np.isin(groups[self.reference_count :], groups[reference_rows])


def find_overlap(
    reference: pa.Table,
    query: pa.Table,
    progress: ProgressCallback | None,
    datasets: Sequence[Dataset] = (),
) -> DatasetOverlap:
    """Link two tables of signatures as `group_duplicates` would, and by their miniatures too.

    Each table also has a `group` column. The keypoints that `datasets` store are reused.
    """
    groups = [(0, group) for group in reference["group"].to_pylist()]
    groups += [(1, group) for group in query["group"].to_pylist()]
    nearest = match_miniatures(reference, np.asarray(reference["group"]), query, MAX_RESIZE_RMS)
    pairs = [
        *((row, len(reference) + index) for index, row in enumerate(nearest.tolist()) if row >= 0),
        *pair_equal_keys(groups),
        *find_marked_pairs(_list_names(reference, query)),
        *match_content(reference, query, progress, datasets),
    ]
    with_ids = [*pairs, *_pair_shared_ids(reference, query)]
    return DatasetOverlap(
        len(reference), *(np.array(find_components(p, len(groups))) for p in (with_ids, pairs))
    )


def match_content(
    reference: pa.Table,
    query: pa.Table,
    progress: ProgressCallback | None,
    datasets: Sequence[Dataset] = (),
) -> list[RowPair]:
    """Pairs that show the same image, however edited. Query rows are numbered after the others."""
    columns = ["digest", "grey_jpeg", "miniature"]
    joined = pa.concat_tables([table.select(columns) for table in (reference, query)])
    digests, jpegs, miniatures = (joined[name].to_pylist() for name in columns)
    pairs = [*pair_equal_keys(digests), *pair_equal_keys(zip(jpegs, miniatures, strict=True))]
    # Identical images are compared once, or they would fill each other's candidate lists.
    repeated_rows = {row for _, row in pairs}
    rows = [row for row in range(len(joined)) if row not in repeated_rows]
    reference_count = int(np.searchsorted(rows, len(reference)))
    if reference_count in (0, len(rows)):
        return pairs
    with tempfile.TemporaryDirectory(dir=get_home_directory()) as scratch, limit_native_threads():
        sketches = SketchFile(Path(scratch, "sketches"))
        cache = KeypointCache(dataset.directory for dataset in datasets)
        decoded = parallel_map(partial(decode_sketch, joined, cache), rows)
        for sketch in track_progress(decoded, "Reading image signatures", len(rows), progress):
            sketches.append_sketch(sketch)
        indices = list(range(len(rows)))
        candidates = find_candidates(
            sketches,
            indices,
            reference_count,
            "Indexing images",
            progress,
            first_row=reference_count,
        )
        matches = verify_candidates(sketches, candidates, "Finding duplicates", progress)
    return pairs + [(rows[first], rows[second]) for first, second in matches]


def _list_names(reference: pa.Table, query: pa.Table) -> list[ScopedName]:
    tables = [
        table.select(["scope", "directory", "stem", "derived"]) for table in (reference, query)
    ]
    is_scoped = all(all(table["scope"].to_pylist()) for table in tables)
    return [
        ScopedName(
            row["scope"] * is_scoped, f"{index}/{row['directory']}", row["stem"], row["derived"]
        )
        for index, table in enumerate(tables)
        for row in table.to_pylist()
    ]


def _pair_shared_ids(reference: pa.Table, query: pa.Table) -> list[RowPair]:
    """An id that every original of `reference` has describes that dataset, and links nothing."""
    id_hashes = reference["id_hashes"].to_pylist()
    derived = reference["derived"].to_pylist()
    original_ids = [
        ids for ids, is_derived in zip(id_hashes, derived, strict=True) if not is_derived
    ]
    counts = Counter(value for ids in original_ids for value in ids)
    first_rows: dict[bytes, int] = {}
    return [
        (first_rows.setdefault(value, row), row)
        for row, ids in enumerate(id_hashes + query["id_hashes"].to_pylist())
        for value in ids
        if 0 < counts[value] < len(original_ids)
    ]
