"""Prepare a student's unlabelled images, without those that are related to held-out images."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from safetensors.numpy import save

from datasets_bd import Dataset, Partition, ProgressCallback
from datasets_bd.inspection.overlap import find_overlap
from datasets_bd.inspection.unlabelled import UnlabelledSource, index_unlabelled_images
from datasets_bd.sources.reader import open_reader
from sweeps.errors import SweepError
from sweeps.planning.plan import DatasetPartition
from sweeps.run.signatures import load_grouped_signatures
from trainables.artifacts.blobs import Blob, compute_fingerprint, get_cache_path, write_with_lock
from trainables.artifacts.image_array import DIGEST_BYTES
from trainables.specs.cell import Cell
from trainables.specs.recipe import Recipe
from trainables.specs.unlabelled import UnlabelledImages


def add_unlabelled_images(
    students: Sequence[Cell],
    paths: Sequence[Path],
    data: Mapping[str, DatasetPartition],
    progress: ProgressCallback,
) -> tuple[list[Cell], list[str]]:
    """Return the students with the images in `paths`, and notes on what was excluded.

    `data` has the partitions of one dataset, by id.
    """
    dataset = next(iter(data.values())).dataset
    with open_reader() as reader:
        source = index_unlabelled_images(reader, paths, dataset.white, progress)
        partitions = [entry.partition for entry in data.values()]
        subsets = _select_unrelated_rows(source.signatures, dataset, partitions, progress)
        cells = [
            replace(cell, unlabelled=_store_images(source, subsets[cell.partition], cell, progress))
            for cell in students
        ]
    return cells, _describe_subsets(source, [len(rows) for rows in subsets.values()])


def _select_unrelated_rows(
    signatures: pa.Table,
    dataset: Dataset,
    partitions: Sequence[Partition],
    progress: ProgressCallback,
) -> dict[str, NDArray[np.int64]]:
    """By partition, the rows of `signatures` that share no group with a held-out image."""
    reference = load_grouped_signatures(dataset, progress)
    digests = dataset.manifest.table["digest"]
    if not pc.all(pc.is_in(digests, reference["digest"])).as_py():
        raise SweepError(
            f"The files of {dataset.name} are needed to check the unlabelled images for duplicates "
            "of held-out ones, and they are missing. Restore them."
        )
    overlap, subsets = find_overlap(reference, signatures, progress, [dataset]), {}
    for partition in partitions:
        held_out_digests = digests.take(np.concatenate([partition.val, partition.test]))
        is_held_out = np.asarray(pc.is_in(reference["digest"], held_out_digests))
        subsets[partition.id] = np.flatnonzero(~overlap.find_related(np.flatnonzero(is_held_out)))
        if not len(subsets[partition.id]):
            raise SweepError(
                "Every unlabelled image is a duplicate of a validation or test image, or is in "
                "the group of one. Give other images, or omit --unlabelled."
            )
    return subsets


def _store_images(
    source: UnlabelledSource, rows: NDArray[np.int64], student: Cell, progress: ProgressCallback
) -> UnlabelledImages:
    assert student.teacher
    file_digests = source.signatures["digest"].to_pylist()
    source_id = compute_fingerprint([digest.hex() for digest in file_digests])

    def store_pixels(recipe: Recipe) -> str:
        name = compute_fingerprint(source_id, recipe.image_size, recipe.fit, source.white) + ".npy"
        path = get_cache_path(name)
        if not path.is_file() or path.stat().st_size < len(file_digests) * 3 * recipe.image_size**2:
            with write_with_lock(path) as temporary_path:
                source.write_pixels(temporary_path, recipe.image_size, recipe.fit, progress)
        return name

    teacher_pixels = store_pixels(student.teacher.recipe)
    preprocessing = (student.teacher.recipe.image_size, student.teacher.recipe.fit, source.white)
    feature_keys = "".join(
        compute_fingerprint(digest.hex(), preprocessing)[:DIGEST_BYTES] for digest in file_digests
    )
    digests = np.frombuffer(feature_keys.encode(), np.uint8).reshape(-1, DIGEST_BYTES)
    return UnlabelledImages(
        source_id=source_id,
        subset_id=compute_fingerprint([file_digests[row].hex() for row in rows]),
        image_count=len(rows),
        index=Blob.from_bytes(save({"rows": rows, "digests": digests}), ".safetensors").name,
        student_pixels=store_pixels(student.recipe),
        teacher_pixels=teacher_pixels,
    )


def _describe_subsets(source: UnlabelledSource, subset_sizes: Sequence[int]) -> list[str]:
    counts = " to ".join(f"{size:,}" for size in sorted({min(subset_sizes), max(subset_sizes)}))
    note = f"Using {counts} of {len(source.files):,} distinct unlabelled images."
    if min(subset_sizes) < len(source.files):
        note += " The others are duplicates or group members of validation or test images."
    if not (paths := source.unreadable_paths):
        return [note]
    return [note, f"Skipped {len(paths):,} unreadable unlabelled files, such as {paths[0]}."]
