"""Refuse a split that the table's identifier columns make impossible or unverifiable."""

import shlex
from collections.abc import Sequence

import numpy as np

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.options import SPLITS, TEST, TRAIN, UNUSED, VAL, Split
from datasets_bd.splitting.assignment import uses_source_split
from datasets_bd.splitting.label_arrays import list_memberships
from datasets_bd.store.manifest import ImageManifest, Rows

_DISABLE_GROUPING = "If the images are independent, give --group-column none."


def check_declared_groups(
    name: str, manifest: ImageManifest, split: Split, assignments: Sequence[Rows]
) -> None:
    """Raise DataError if most ids are blank, or if grouping leaves a split without most classes."""
    columns = manifest.get_group_columns()
    if split.by == "file":
        return
    if columns.sparse:
        raise DataError(
            f"'{name}' has no {columns.sparse} for most images, so images of one subject could be "
            "in two splits. Fill in the column. To treat each image without an id as independent, "
            f"give --group-column {shlex.quote(columns.sparse)}"
        )
    if not columns.headings:
        return
    for assignment in assignments:
        if (underfilled := _find_underfilled_split(manifest, split, assignment)) is not None:
            raise DataError(_explain_underfilled_split(name, manifest, split, underfilled))


def count_divided_groups(manifest: ImageManifest) -> int:
    """The number of groups that the source's own split puts in more than one split."""
    pairs = np.stack([manifest.get_int_column("group"), manifest.get_int_column("given")], axis=1)
    groups = np.unique(pairs[pairs[:, 1] != UNUSED], axis=0)[:, 0]
    return int((np.bincount(groups) > 1).sum())


def _find_underfilled_split(manifest: ImageManifest, split: Split, assignment: Rows) -> int | None:
    """A split that lacks half or more of the classes that have enough images to be in it."""
    rows, labels = list_memberships(manifest.get_labels())
    given, derived = (manifest.get_int_column(name)[rows] for name in ("given", "derived"))
    required = [TRAIN, VAL, TEST] if split.test or split.folds else [TRAIN, VAL]
    is_given = uses_source_split(manifest, split)
    expected = np.flatnonzero(np.bincount(labels[derived == 0]) >= len(required))
    for split_index in required:
        if is_given and (split_index == TEST or (split_index == VAL and (given == VAL).any())):
            classes = np.intersect1d(expected, labels[given == split_index])
        else:
            classes = expected
        present_count = np.isin(classes, labels[assignment[rows] == split_index]).sum()
        # The folds are scored together, so one fold need not hold out every class.
        min_count = 1 if split.folds and split_index != TRAIN else len(classes) // 2 + 1
        if len(classes) and present_count < min_count:
            return split_index
    return None


def _explain_underfilled_split(
    name: str, manifest: ImageManifest, split: Split, split_index: int
) -> str:
    headings, split_name = manifest.get_group_columns().headings, SPLITS[split_index]
    group_count = len(
        np.unique(manifest.get_int_column("group")[manifest.get_int_column("derived") == 0])
    )
    if uses_source_split(manifest, split) and (divided := count_divided_groups(manifest)):
        return (
            f"The published split of '{name}' divides {divided:,} of its {group_count:,} groups "
            f"by {format_truncated_list(headings)}. Without their images, the {split_name} "
            "split lacks too many classes. Set `given = false` under [split] in a sweep file to "
            "draw a new split."
        )
    remedy = "Add images of more subjects" + (", or use fewer folds." if split.folds else ".")
    if len(headings) > 1:
        remedy += f" To group by one column only, give --group-column {shlex.quote(headings[0])}."
    return (
        f"'{name}' has too few groups to split: {group_count:,} by "
        f"{format_truncated_list(headings)}, which leaves the {split_name} split without enough "
        f"classes. {remedy} {_DISABLE_GROUPING}"
    )
