"""Assign each image to a split: training, validation, test, or unused."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from datasets_bd.options import TEST, TRAIN, UNUSED, VAL, Split
from datasets_bd.splitting.label_arrays import compute_label_ids
from datasets_bd.splitting.stratification import (
    assign_stratified_groups,
    compute_content_ranks,
    compute_group_maxima,
    propagate_to_groups,
)
from datasets_bd.store.manifest import ImageManifest, Rows


@dataclass(frozen=True)
class PreviousAssignment:
    """The splits that earlier versions of a dataset assigned to its images, in one fold."""

    by_digest: Mapping[bytes, int]
    by_path: Mapping[str, int]
    """For images whose digest no longer occurs, as they may have been edited or converted."""

    def get_row_splits(self, manifest: ImageManifest) -> Rows:
        digests, paths = (manifest.table[name].to_pylist() for name in ("digest", "path"))
        by_name = {
            name: split_index
            for path, split_index in self.by_path.items()
            for name in list_path_keys(path)
        }
        assignment = [
            self.by_digest.get(
                digest, next((by_name[n] for n in list_path_keys(path) if n in by_name), UNUSED)
            )
            for digest, path in zip(digests, paths, strict=True)
        ]
        return np.array(assignment, np.int64)


def list_path_keys(path: str) -> tuple[str, str]:
    """Return `path` without its suffix, and also without its directory, which a label changes."""
    stem = path.rpartition(".")[0] or path
    return stem, "/" + stem.rpartition("/")[2]


def uses_source_split(manifest: ImageManifest, split: Split) -> bool:
    return (
        split.given and not split.folds and bool((manifest.get_int_column("given") != UNUSED).any())
    )


def normalize_split(manifest: ImageManifest, split: Split) -> Split:
    """`split` with fixed values for the settings that do not affect this manifest's originals."""
    is_given = uses_source_split(manifest, split)
    is_seeded = not (is_given and (manifest.get_int_column("given") == VAL).any())
    test = 0 if is_given or split.folds else split.test
    return replace(split, test=test, seed=split.seed * is_seeded, given=is_given, derived=False)


def get_group_ids(manifest: ImageManifest, split: Split) -> Rows:
    return np.arange(len(manifest)) if split.by == "file" else manifest.get_int_column("group")


def assign_splits_to_rows(
    manifest: ImageManifest, split: Split, previous: Sequence[PreviousAssignment]
) -> list[Rows]:
    """Return each fold's splits. Images in `previous` keep theirs or become unused."""
    is_derived = manifest.get_int_column("derived") == 1
    has_source_split = uses_source_split(manifest, split)
    pools_derived = split.by == "file" and split.derived and not has_source_split
    rows = np.flatnonzero(~is_derived | pools_derived)
    all_digests = manifest.table["digest"].to_pylist()
    digests = [all_digests[row] for row in rows]
    splitter = _Splitter(
        manifest.get_labels()[rows], get_group_ids(manifest, split)[rows], digests, split
    )
    pinned = [fold.get_row_splits(manifest)[rows] for fold in previous]
    pinned = pinned or [np.full(len(rows), UNUSED)] * (split.folds or 1)
    if split.folds:
        folds = splitter.assign_folds(pinned)
    elif has_source_split:
        folds = [splitter.assign_from_source(manifest.get_int_column("given")[rows], pinned[0])]
    else:
        folds = [splitter.assign_holdout(pinned[0])]

    assignments = []
    for pooled in folds:
        assignment = np.full(len(manifest), UNUSED, np.int64)
        # A group that spans splits keeps only its rows in the highest: test, then validation.
        assignment[rows] = np.where(
            pooled < compute_group_maxima(pooled, splitter.groups), UNUSED, pooled
        )
        if split.derived and not pools_derived:
            assignment[
                is_derived
                if split.by == "file"
                else _find_derived_training_rows(manifest, assignment)
            ] = TRAIN
        assignments.append(assignment)
    return assignments


@dataclass(frozen=True)
class _Splitter:
    """The images to split. Each method takes the `pinned` splits and returns a full assignment."""

    labels: Rows
    groups: Rows
    digests: list[bytes]
    split: Split

    def assign_holdout(self, pinned: Rows) -> Rows:
        split = self.split
        fractions = [
            fraction for fraction in (1 - split.val - split.test, split.val, split.test) if fraction
        ]
        return assign_stratified_groups(
            self.labels, self.groups, self._compute_ranks(), fractions, pinned
        )

    def assign_folds(self, pinned: list[Rows]) -> list[Rows]:
        fold_count, test_folds = len(pinned), np.full(len(self.labels), UNUSED)
        for fold, assignment in enumerate(pinned):
            test_folds[assignment == TEST] = fold
        test_folds = assign_stratified_groups(
            self.labels, self.groups, self._compute_ranks(), [1.0] * fold_count, test_folds
        )
        fraction = min(self.split.val / (1 - 1 / fold_count), 0.5)
        # Each fold has its own salt, or nearly all folds would validate on the same images.
        return [
            self._assign_validation(
                np.where(test_folds == fold, TEST, TRAIN), assignment, fraction, 1 + fold
            )
            for fold, assignment in enumerate(pinned)
        ]

    def assign_from_source(self, source_splits: Rows, pinned: Rows) -> Rows:
        draws_validation = not (source_splits == VAL).any()
        group_splits = propagate_to_groups(pinned, self.groups)
        # A new image takes its group's split, unless the source has it in a lower one. There it
        # is a leak, which `assign_splits_to_rows` marks as unused.
        assignment = np.where(
            group_splits == UNUSED, source_splits, np.minimum(source_splits, group_splits)
        )
        # The same applies to the second file of a pinned image that the source has in two splits.
        files = set(zip(self.digests, source_splits.tolist(), strict=True))
        for row in np.flatnonzero(pinned != UNUSED):
            is_leak = (
                source_splits[row] < pinned[row] and (self.digests[row], int(pinned[row])) in files
            )
            assignment[row] = source_splits[row] if is_leak else pinned[row]
        if not draws_validation:
            return assignment
        return self._assign_validation(
            assignment, pinned, self.split.val / (1 - self.split.test), 0
        )

    def _assign_validation(
        self, assignment: Rows, pinned: Rows, fraction: float, salt: int
    ) -> Rows:
        """Divide the rows outside the test split between training and validation."""
        is_test = compute_group_maxima(assignment, self.groups) == TEST
        remaining_rows = np.flatnonzero(~is_test & (assignment != UNUSED))
        pinned_splits = np.where(pinned[remaining_rows] == TEST, UNUSED, pinned[remaining_rows])
        ranks = self._compute_ranks(salt)[remaining_rows]
        assignment[remaining_rows] = assign_stratified_groups(
            self.labels[remaining_rows],
            self.groups[remaining_rows],
            ranks,
            [1 - fraction, fraction],
            pinned_splits,
        )
        return assignment

    def _compute_ranks(self, salt: int = 0) -> Rows:
        return compute_content_ranks(
            [bytes([salt]) + digest for digest in self.digests], self.split.seed
        )


def _find_derived_training_rows(manifest: ImageManifest, assignment: Rows) -> Rows:
    """Return the derived rows with a parent that has their label, and only training parents."""
    children, parents = manifest.get_parent_pairs()
    labels = compute_label_ids(manifest.get_labels())
    return np.setdiff1d(
        children[labels[children] == labels[parents]], children[assignment[parents] != TRAIN]
    )
