"""Which images of another source share a group with the images that trained or selected a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from datasets_bd import Dataset, ProgressCallback
from datasets_bd.inspection.overlap import DatasetOverlap, find_overlap
from sweeps.errors import SweepError
from sweeps.run.dataset_lookup import find_closest_dataset, get_partition_row
from sweeps.run.migration import load_run_tables
from sweeps.run.model_selection import ModelSelection
from sweeps.run.signatures import load_grouped_signatures, read_version_signatures, store_signatures

OVERLAP_RULE_VERSION = 1
"""Increment it when `find_seen_images` changes, so that stored evaluations are computed again."""


@dataclass(frozen=True)
class SeenImages:
    """Masks over the rows of the source's manifest."""

    mask: NDArray[np.bool_]
    by_id_only: NDArray[np.bool_]
    """Those of `mask` that only an id in the two tables links to the model's images."""


def load_source_signatures(source: Dataset, progress: ProgressCallback) -> pa.Table:
    """Return the signatures of the source's original images."""
    signatures = load_grouped_signatures(source, progress)
    if len(signatures) < len(source.manifest):
        raise SweepError(
            f"The files of {source.name} are needed to check it for the model's training images, "
            "and they are gone. Restore them."
        )
    return signatures.filter(~np.asarray(signatures["derived"]))


def compute_overlap_key(signatures: pa.Table) -> str:
    """Hash the rule's version and the source's names and ids, which its content hash omits."""
    rows = signatures.select(["digest", "scope", "stem", "id_hashes"]).to_pylist()
    text = ascii((OVERLAP_RULE_VERSION, sorted(map(ascii, rows))))
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def compute_training_key(model: ModelSelection) -> str:
    """Identify the images that trained or selected `model`. Equal keys give equal `SeenImages`."""
    partitions = sorted({row["partition"] for row in model.members})
    return " ".join([*partitions, *["refit"] * model.is_refit])


def find_seen_images(
    models: Sequence[ModelSelection],
    source: Dataset,
    signatures: pa.Table,
    progress: ProgressCallback,
) -> list[SeenImages]:
    """Return one result per model. `signatures` are those of `source`."""
    source_groups, query_groups = (
        source.manifest.get_int_column("group"),
        np.asarray(signatures["group"]),
    )
    overlaps: dict[tuple[str | None, ...], tuple[pa.Table, DatasetOverlap]] = {}
    results = []
    for model in models:
        partition = get_partition_row(model.run, model.members[0])
        dataset = find_closest_dataset(partition)
        digests = _list_seen_digests(model, dataset)
        key = (partition["dataset"], partition["version"])
        if key not in overlaps or _count_missing(digests, overlaps[key][0]):
            reference = _load_reference(model, partition["version"], dataset, digests, progress)
            datasets = [dataset, source] if dataset else [source]
            overlaps[key] = reference, find_overlap(reference, signatures, progress, datasets)
        reference, overlap = overlaps[key]
        seen_digests = set(digests)
        rows = np.flatnonzero([d in seen_digests for d in reference["digest"].to_pylist()])
        related, without_ids = (
            np.isin(source_groups, query_groups[overlap.find_related(rows, use_ids=use_ids)])
            for use_ids in (True, False)
        )
        results.append(SeenImages(related, related & ~without_ids))
    return results


def _load_reference(
    model: ModelSelection,
    version: str | None,
    dataset: Dataset | None,
    digests: list[bytes | None],
    progress: ProgressCallback,
) -> pa.Table:
    """Return signatures that cover `digests`, from the run or else from the stored dataset."""
    reference = read_version_signatures(model.run, version)
    if dataset and _count_missing(digests, reference):
        reference = load_grouped_signatures(dataset, progress)
        if dataset.content_hash == version:
            store_signatures(model.run, [(dataset, set(filter(None, digests)))])
    if missing_count := _count_missing(digests, reference):
        name = model.members[0]["dataset"]
        raise SweepError(
            f"{model.run} has no signatures of {missing_count:,} images of {name} that "
            f"{model.name} was trained or validated on, and their files are not on this machine. "
            "Without them, duplicates of those images would inflate the score. Restore the files "
            f"of {name}, and repeat the command that made the run."
        )
    return reference


def _count_missing(digests: list[bytes | None], signatures: pa.Table) -> int:
    available = set(signatures["digest"].to_pylist())
    return sum(digest not in available for digest in digests)


def _list_seen_digests(
    model: ModelSelection, training_dataset: Dataset | None
) -> list[bytes | None]:
    """Return the digests of the model's training and validation images, with None if unknown."""
    tables, seen = load_run_tables(model.run, filter(None, [training_dataset])), []
    for partition in {row["partition"] for row in model.members}:
        samples = tables.select_rows("samples", partition)
        digests = samples["digest"].to_pylist()
        splits = zip(digests, samples["split"].to_pylist(), strict=True)
        seen += [digest for digest, split in splits if split != "test" or model.is_refit]
    return [*filter(None, set(seen)), *[None] * seen.count(None)]
