"""A dataset's training, validation and test rows, with an audit of how they were assigned."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.options import SPLITS, TEST, TRAIN, UNUSED, VAL, Split, TaskKind
from datasets_bd.splitting.assignment import (
    PreviousAssignment,
    assign_splits_to_rows,
    get_group_ids,
    uses_source_split,
)
from datasets_bd.splitting.group_checks import check_declared_groups, count_divided_groups
from datasets_bd.splitting.label_arrays import count_images_per_class
from datasets_bd.splitting.stratification import select_nested_subset
from datasets_bd.store.manifest import ImageManifest, Rows
from datasets_bd.store.records import DatasetRecord


@dataclass(frozen=True, eq=False)
class Partition:
    id: str
    """A hash of the dataset's content and this assignment."""
    scheme: str
    """Shared by the folds of one cross-validation; without folds, the id."""
    fold: int | None
    train: Rows = field(repr=False)
    val: Rows = field(repr=False)
    test: Rows = field(repr=False)
    split: Split
    description: str
    audit: dict[str, int]
    notes: list[str]
    classes: tuple[str, ...] = field(repr=False)
    manifest: ImageManifest = field(repr=False)

    @property
    def task_kind(self) -> TaskKind:
        return self.manifest.task_kind

    def build_sample_table(self) -> pa.Table:
        """One row for each image that is used, in manifest order."""
        parts = (self.train, self.val, self.test)
        rows, splits = np.concatenate(parts), np.repeat(SPLITS, [len(part) for part in parts])
        return pa.table(
            {
                "sample": rows,
                "path": self.manifest.table["path"].take(rows),
                "digest": self.manifest.table["digest"].take(rows),
                "label": pa.array(self.manifest.format_labels(self.classes), pa.string()).take(
                    rows
                ),
                "group": self.manifest.get_int_column("group")[rows],
                "split": splits.tolist(),
                "source_label": pa.array(self.manifest.source_labels, pa.string()).take(rows),
            }
        ).sort_by("sample")

    def select_training_subset(self, fraction: float) -> Rows:
        """Return a stratified `fraction` of the training rows. Subsets are nested."""
        if not 0 < fraction <= 1:
            raise DataError(f"The training fraction is {fraction}. It must be in (0, 1].")
        labels = self.manifest.get_labels()[self.train]
        groups = self.manifest.get_int_column("group")[self.train]
        return self.train[select_nested_subset(labels, groups, fraction, int(self.id[:8], 16))]


def make_partitions(
    record: DatasetRecord,
    manifest: ImageManifest,
    split: Split,
    previous: Sequence[PreviousAssignment] = (),
) -> list[Partition]:
    """Return one partition, or one for each fold. `previous` is empty, or has one per fold."""
    group_count = len(
        np.unique(get_group_ids(manifest, split)[manifest.get_int_column("derived") == 0])
    )
    if split.folds and group_count < split.folds:
        raise DataError(
            f"'{record.name}' has {group_count} groups, too few for {split.folds} folds. Use fewer."
        )
    assignments = assign_splits_to_rows(manifest, split, previous)
    check_declared_groups(record.name, manifest, split, assignments)
    for assignment in assignments:
        present = set(assignment.tolist())
        if not present >= ({TRAIN, VAL, TEST} if split.folds else {TRAIN, VAL}):
            raise DataError(
                f"'{record.name}' has too few distinct images to split: {len(assignment):,} in "
                f"{group_count:,} groups of copies. Add more of each class."
            )
        if untrained_classes := _list_absent_classes(record, manifest, assignment, TRAIN):
            remedy = "Add more images of it, or leave it out with --exclude CLASS."
            if uses_source_split(manifest, split):
                remedy += " `given = false` under [split] in a sweep file draws a new split."
            raise DataError(
                f"'{record.name}' would have no training image of "
                f"{format_truncated_list(untrained_classes, 20)}"
                f"{' in one of the folds' if split.folds else ''}. "
                f"{remedy}"
            )
    return build_partitions(record, manifest, split, assignments)


def build_partitions(
    record: DatasetRecord, manifest: ImageManifest, split: Split, assignments: Sequence[Rows]
) -> list[Partition]:
    """Build one partition from each of `assignments`, which give every manifest row a split."""
    ids = [compute_partition_id(record.content, assignment) for assignment in assignments]
    partitions = []
    for fold, assignment in enumerate(assignments):
        train, val, test = (
            np.flatnonzero(assignment == split_index) for split_index in (TRAIN, VAL, TEST)
        )
        audit, notes = _audit_assignment(record, manifest, split, assignment)
        partitions.append(
            Partition(
                id=ids[fold],
                scheme=_hash_strings(*ids) if split.folds else ids[0],
                fold=fold if split.folds else None,
                train=train,
                val=val,
                test=test,
                split=split,
                description=describe_split(manifest, split),
                audit=audit,
                notes=notes,
                classes=tuple(record.classes),
                manifest=manifest,
            )
        )
    return partitions


def compute_partition_id(content: str, assignment: Rows) -> str:
    return _hash_strings(content, assignment.astype(np.int8).tobytes().hex())


def _list_absent_classes(
    record: DatasetRecord, manifest: ImageManifest, assignment: Rows, split_index: int
) -> list[str]:
    labels = manifest.get_labels()[assignment == split_index]
    counts = count_images_per_class(labels, len(record.classes))
    return [name for name, count in zip(record.classes, counts, strict=True) if not count]


def _count_deviations(manifest: ImageManifest, split: Split, assignment: Rows) -> dict[str, int]:
    """Count the originals that are unused, or are not in the split that the source specifies."""
    is_original = manifest.get_int_column("derived") == 0
    unused = is_original & (assignment == UNUSED)
    if not uses_source_split(manifest, split):
        reason = "images left out because a new photo links them to held-out ones"
        return {reason: int(unused.sum())} if unused.any() else {}
    source_splits = manifest.get_int_column("given")
    counts = {
        "training images left out as copies of held-out ones": int(
            sum(source_splits[unused] == TRAIN)
        ),
        "validation images left out as copies of test ones": int(sum(source_splits[unused] == VAL)),
    }
    comparable_assignment = (
        assignment
        if (source_splits == VAL).any()
        else np.where(assignment == VAL, TRAIN, assignment)
    )
    if moved_count := int((is_original & ~unused & (comparable_assignment != source_splits)).sum()):
        counts["images keep the side that this run gave them, and not the source's"] = moved_count
    return counts


def _audit_assignment(
    record: DatasetRecord, manifest: ImageManifest, split: Split, assignment: Rows
) -> tuple[dict[str, int], list[str]]:
    """Return the audit counts and the notes that describe `assignment` to the user."""
    groups, deviations = (
        manifest.get_int_column("group"),
        _count_deviations(manifest, split, assignment),
    )
    derived = manifest.get_int_column("derived") == 1
    sizes = np.unique(groups[~derived], return_counts=True)[1]
    audit = {
        "original images": int(sizes.sum()),
        "groups": len(sizes),
        "groups with copies": int((sizes > 1).sum()),
        "images in the largest group": int(sizes.max()),
        **record.audit,
        **deviations,
    }
    notes = [*record.notes, *(f"{n:,} {reason}." for reason, n in deviations.items() if n)]

    headings = manifest.get_group_columns().headings
    keeps_given_groups = headings and split.by == "group" and uses_source_split(manifest, split)
    if keeps_given_groups and (divided := count_divided_groups(manifest)):
        notes.append(
            f"The source's own split divides {divided:,} groups by "
            f"{format_truncated_list(headings)}. Each is used only in its most held-out split. "
            "`given = false` under [split] draws a new split."
        )
    if split.by == "file":
        leaked_count = int(np.isin(groups[assignment > TRAIN], groups[assignment == TRAIN]).sum())
        audit["held-out images with a copy in training"] = leaked_count
        notes.append(f"Split by file: {leaked_count:,} held-out images have a copy in training.")
    if derived_count := int(derived.sum()):
        kept_count, traced_count = (
            int((assignment[derived] != UNUSED).sum()),
            len(set(manifest.get_parent_pairs()[0])),
        )
        audit["derived images offered"] = derived_count
        audit["derived images traced to an original"] = traced_count
        audit["derived images kept"] = kept_count
        usage = (
            f"{kept_count:,} ({kept_count / derived_count:.0%}) are used"
            if split.derived
            else "none is used, unless `derived = true` is set under [split]"
        )
        notes.append(
            f"Of {derived_count:,} derived images, {traced_count:,} trace to an original, and "
            f"{usage}."
        )
    for split_index, name in ((VAL, "validation"), (TEST, "test")):
        if (assignment == split_index).any() and (
            absent := _list_absent_classes(record, manifest, assignment, split_index)
        ):
            notes.append(
                f"Too few images to have any in {name}: {format_truncated_list(absent, 20)}."
            )
    if split.test and not (assignment == TEST).any():
        notes.append("There is no test split, so only validation scores can be reported.")
    return audit, notes


def describe_split(manifest: ImageManifest, split: Split) -> str:
    grouping = "by file, so copies can leak" if split.by == "file" else "keeping copies together"
    if split.folds:
        text = f"{split.folds}-fold stratified cross-validation, {grouping} (seed {split.seed})"
    elif not uses_source_split(manifest, split):
        fractions = (1 - split.val - split.test, split.val, split.test)
        ratio = "/".join(f"{100 * fraction:.3g}" for fraction in fractions if fraction)
        text = f"Stratified {ratio} split, {grouping} (seed {split.seed})"
    else:
        cleaned = grouping if split.by == "file" else "without copies of held-out images"
        text = f"The source's own split, {cleaned}"
        if not (manifest.get_int_column("given") == VAL).any():
            text += f"; validation is drawn from its training images (seed {split.seed})"
    return text + "."


def _hash_strings(*parts: str) -> str:
    return hashlib.sha256(" ".join(parts).encode()).hexdigest()[:16]
