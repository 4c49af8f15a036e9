"""Migrate a run of format 1, which stored neither image digests nor its splits' settings.

Both can only be derived from the dataset, so a partition is migrated when its dataset is first
opened. The result is stored with the tables' next write, and is never derived again.
"""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict
from difflib import SequenceMatcher

import pyarrow as pa

from analysis.store.directory import Directory
from datasets_bd import Dataset, Split
from datasets_bd.options import VAL
from datasets_bd.splitting.assignment import uses_source_split
from sweeps.run.splits import restore_assignments
from sweeps.run.tables import Row, RunTables


def load_run_tables(
    run: Directory, datasets: Iterable[Dataset], split: Split | None = None
) -> RunTables:
    """Open the run's tables, with the partitions of `datasets` in the current format."""
    tables = RunTables(run)
    tables.require_planned_partitions()
    rows = tables["partitions"].to_pylist()
    for dataset in datasets:
        for row in rows:
            if row["split"] is None:
                _migrate_partition(tables, row, dataset, split)
    tables.replace_table("partitions", rows)
    return tables


def _migrate_partition(tables: RunTables, row: Row, dataset: Dataset, split: Split | None) -> None:
    """If `row` is a partition of `dataset`, add its digests, and `split` if that was its split."""
    samples = tables.select_rows("samples", row["partition"])
    is_same_version = restore_assignments(samples, row["partition"], dataset) is not None
    if not (is_same_version or row["dataset"] == dataset.name):
        return
    if (column := samples["digest"]).null_count:
        if is_same_version:
            digests = dataset.manifest.table["digest"].take(samples["sample"]).to_pylist()
        else:
            digests = _infer_digests(tables, samples, dataset)
        index = samples.schema.get_field_index("digest")
        samples = samples.set_column(index, "digest", pa.array(digests, column.type))
        tables.put_rows("samples", row["partition"], samples)
    if split and row["description"] == _format_description(dataset, split):
        row["split"] = json.dumps(asdict(split))


def _infer_digests(tables: RunTables, samples: pa.Table, dataset: Dataset) -> list[bytes]:
    """Return the digests of an earlier version's images.

    Both versions list their images in digest order. Aligning the two lists of file names therefore
    matches an image even if it moved to another directory and its name is not unique. A test image
    is also matched by its thumbnail, even if it was renamed. An unmatched image gets a placeholder
    digest, which no file has.
    """
    manifest = dataset.manifest.table
    old_paths, current_digests = samples["path"].to_pylist(), manifest["digest"].to_pylist()
    old_names, new_names = (
        [path.rpartition("/")[2] for path in paths]
        for paths in (old_paths, manifest["path"].to_pylist())
    )
    digests = [hashlib.sha256(f"unmatched {path!a}".encode()).digest() for path in old_paths]
    matcher = SequenceMatcher(None, old_names, new_names, autojunk=False)
    for old_start, new_start, count in matcher.get_matching_blocks():
        digests[old_start : old_start + count] = current_digests[new_start : new_start + count]
    thumbnails = dataset.load_thumbnails(range(len(current_digests)))
    digest_by_thumbnail = dict(zip(thumbnails, current_digests, strict=True))
    index_by_sample = {sample: index for index, sample in enumerate(samples["sample"].to_pylist())}
    for row in tables.select_rows("thumbnails", samples["partition"][0].as_py()).to_pylist():
        index = index_by_sample[row["sample"]]
        digests[index] = digest_by_thumbnail.get(row["jpeg"], digests[index])
    return digests


def _format_description(dataset: Dataset, split: Split) -> str:
    """Return the sentence that format 1 stored for `split`. Its wording must never change.

    It rounds some settings and omits others, so it can be compared but not parsed.
    """
    grouping = "by file, so copies can leak" if split.by == "file" else "keeping copies together"
    if split.folds:
        return f"{split.folds}-fold stratified cross-validation, {grouping} (seed {split.seed})."
    if not uses_source_split(dataset.manifest, split):
        fractions = (1 - split.val - split.test, split.val, split.test)
        ratio = "/".join(f"{100 * fraction:.3g}" for fraction in fractions if fraction)
        return f"Stratified {ratio} split, {grouping} (seed {split.seed})."
    text = "The source's own split, "
    text += grouping if split.by == "file" else "without copies of held-out images"
    if not (dataset.manifest.get_int_column("given") == VAL).any():
        text += f"; validation is drawn from its training images (seed {split.seed})"
    return text + "."
