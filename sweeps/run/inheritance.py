"""The splits that a new version of a dataset inherits from the versions that the run has used."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from analysis.store.directory import Directory
from datasets_bd import Dataset
from datasets_bd.errors import format_truncated_list
from datasets_bd.options import SPLITS, UNUSED
from datasets_bd.splitting.assignment import PreviousAssignment, list_path_keys
from sweeps.errors import SweepError
from sweeps.run.dataset_lookup import find_closest_dataset
from sweeps.run.tables import Row, RunTables

FoldSplits = tuple[int, ...]
"""An image's split in each fold."""


@dataclass(frozen=True)
class _RemovedImage:
    path: str
    digest: bytes
    splits: FoldSplits


@dataclass
class _History:
    splits: dict[bytes, FoldSplits] = field(default_factory=dict)
    """By digest. A later version overrides an earlier one."""
    removed: list[_RemovedImage] = field(default_factory=list)
    """This dataset's earlier images whose digests the current version lacks."""
    version_digests: list[set[bytes]] = field(default_factory=list)
    """The digests of each earlier version of this dataset, oldest first."""


def inherit_splits(
    tables: RunTables, versions: Sequence[list[Row]], dataset: Dataset, name: str
) -> list[PreviousAssignment]:
    """Return one result per fold. `versions` has the `partitions` rows of each earlier version.

    An image is recognized by its digest, or else by its signature, or else by its path. Raises
    `SweepError` if missing signatures could let an image change split.
    """
    if not versions:
        return []
    digests = dataset.manifest.table["digest"].to_pylist()
    history = _read_history(tables, versions, set(digests), name)
    by_digest = {digest: history.splits[digest] for digest in digests if digest in history.splits}
    originals = np.flatnonzero(dataset.manifest.get_int_column("derived") == 0)
    new_digests = {digests[row] for row in originals} - by_digest.keys()
    removed = history.removed
    if new_digests and len(by_digest) < len(history.splits):
        signatures = _load_earlier_signatures(tables.run, versions, history, dataset)
        matches = _match_edited_images(signatures, history, dataset, new_digests)
        by_digest |= {digest: history.splits[earlier] for digest, earlier in matches.items()}
        matched, signed = set(matches.values()), set(signatures["digest"].to_pylist())
        removed = [image for image in removed if image.digest not in matched]
        _reject_uncertain_matches(
            tables.run,
            dataset,
            new_digests - matches.keys(),
            unsigned=[image for image in removed if image.digest not in signed],
            has_signed_version=any(version <= signed for version in history.version_digests),
        )
    return [
        PreviousAssignment(
            {digest: splits[fold] for digest, splits in by_digest.items()},
            {image.path: image.splits[fold] for image in removed},
        )
        for fold in range(len(versions[0]))
    ]


def _read_history(
    tables: RunTables, versions: Sequence[list[Row]], current_digests: set[bytes], name: str
) -> _History:
    history = _History()
    for folds in versions:
        is_same_dataset = folds[0]["dataset"] == name
        images: dict[tuple[str, bytes], list[int]] = {}
        for fold, row in enumerate(folds):
            samples = tables.select_rows("samples", row["partition"])
            columns = (samples[column].to_pylist() for column in ("path", "digest", "split"))
            for path, digest, split in zip(*columns, strict=True):
                images.setdefault((path, digest), [UNUSED] * len(folds))[fold] = SPLITS.index(split)
        for (path, digest), stored_splits in images.items():
            # An image that a fold left out keeps the split that it had there before.
            pairs = zip(stored_splits, history.splits.get(digest, stored_splits), strict=True)
            splits = tuple(previous if split == UNUSED else split for split, previous in pairs)
            history.splits[digest] = splits
            if is_same_dataset and digest not in current_digests:
                history.removed.append(_RemovedImage(path, digest, splits))
        if is_same_dataset:
            history.version_digests.append({digest for _, digest in images})
    return history


def _load_earlier_signatures(
    run: Directory, versions: Sequence[list[Row]], history: _History, dataset: Dataset
) -> pa.Table:
    """Return the run's signatures, and any missing ones that the local store can provide."""
    from datasets_bd.inspection.signature_loading import load_signatures
    from sweeps.run.signatures import read_content_signatures, select_digests

    signatures = read_content_signatures(run, history.splits)
    for row, *_ in versions:
        if missing := history.splits.keys() - set(signatures["digest"].to_pylist()):
            stored = find_closest_dataset(row)
            if stored and stored.content_hash != dataset.content_hash:
                additions = select_digests(load_signatures(stored), missing)
                signatures = pa.concat_tables(
                    [signatures, additions.select(signatures.schema.names)]
                )
    return signatures


def _match_edited_images(
    earlier: pa.Table, history: _History, dataset: Dataset, new_digests: set[bytes]
) -> dict[bytes, bytes]:
    """Map each new digest to that of the removed image whose `earlier` signature it matches."""
    from datasets_bd.duplicates.edited_images import MAX_EDIT_RMS, match_miniatures
    from datasets_bd.inspection.overlap import match_content
    from datasets_bd.inspection.signature_loading import load_signatures
    from sweeps.run.signatures import select_digests

    earlier_digests = earlier["digest"].to_pylist()
    removed = set(earlier_digests) - set(dataset.manifest.table["digest"].to_pylist())
    if not removed:
        return {}
    current = select_digests(load_signatures(dataset), new_digests)
    earlier_splits = [history.splits[digest] for digest in earlier_digests]
    categories = np.unique(earlier_splits, axis=0, return_inverse=True)[1].ravel()
    nearest = match_miniatures(earlier, categories, current, MAX_EDIT_RMS)
    matches = {
        digest: earlier_digests[row]
        for digest, row in zip(current["digest"].to_pylist(), nearest.tolist(), strict=True)
        if row >= 0 and earlier_digests[row] in removed
    }
    # Crops, flips and colour changes need the slower comparison of sketches.
    latest = history.version_digests[-1] if history.version_digests else set()
    earlier = select_digests(earlier, (removed & latest) - set(matches.values()))
    current = select_digests(current, new_digests - matches.keys())
    digests = earlier["digest"].to_pylist() + current["digest"].to_pylist()
    for first, second in match_content(earlier, current, None, [dataset]):
        if first < len(earlier) <= second:
            matches[digests[second]] = digests[first]
    return matches


def _reject_uncertain_matches(
    run: Directory,
    dataset: Dataset,
    new_digests: set[bytes],
    unsigned: Sequence[_RemovedImage],
    has_signed_version: bool,
) -> None:
    """Raise if a new image could be an `unsigned` one, whose split its path would not give it.

    Until the run has signatures of a whole version, a new image could be any unsigned one. After
    that, the unsigned images are known to have been deleted, and only their names link to them.
    """
    splits_by_key = defaultdict(set)
    for image in unsigned:
        for key in list_path_keys(image.path):
            splits_by_key[key].add(image.splits)
    all_splits, uncertain_paths = {image.splits for image in unsigned}, []
    for row in dataset.manifest.table.select(["path", "digest"]).to_pylist():
        if row["digest"] in new_digests:
            by_path = next(filter(None, map(splits_by_key.get, list_path_keys(row["path"]))), set())
            if len(by_path) > 1 or not (has_signed_version or by_path == all_splits):
                uncertain_paths.append(row["path"])
    if uncertain_paths:
        raise SweepError(
            f"{dataset.name} has lost images of which {run} has no signatures, and has gained "
            f"{len(uncertain_paths):,} that could be their renamed or re-encoded versions: "
            f"{format_truncated_list(sorted(uncertain_paths))}. They could change split and "
            "inflate the scores. Repeat the command once on the earlier files, which stores their "
            "signatures, or train into another run directory. If the images are new, repeat it "
            "once without them."
        )
