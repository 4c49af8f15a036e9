"""Store or undo a review's decisions, and apply the result to the dataset."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from datasets_bd.dataset import Dataset
from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.label_review.decisions import (
    DecisionResolver,
    ReviewImage,
    ReviewRow,
    compute_image_id,
)
from datasets_bd.preparation.corrections.matching import (
    CorrectionMatch,
    CorrectionMatcher,
    list_source_images,
)
from datasets_bd.preparation.corrections.storage import (
    Correction,
    lock_corrections,
    read_corrections,
    read_index,
    write_corrections,
)
from datasets_bd.preparation.pipeline import prepare_dataset
from datasets_bd.preparation.request import BuildRequest
from datasets_bd.refresh import has_current_stamp, refresh_dataset
from datasets_bd.store.label_text import list_classes
from datasets_bd.store.records import acquire_lock
from datasets_bd.store.shared_pixels import list_pixel_arrays, parse_image_size
from datasets_bd.system.progress import ProgressCallback


@dataclass(frozen=True, repr=False)
class CorrectionSummary:
    """Counts of a dataset's files that have a decision, from this review or an earlier one."""

    name: str
    relabelled: int
    dropped: int
    kept: int
    unmatched: list[str]
    """The paths of the rows whose image is not in the dataset. They changed nothing."""

    def __str__(self) -> str:
        counts = f"{self.relabelled:,} relabelled, {self.dropped:,} dropped, {self.kept:,} kept"
        return f"{self.name}: {counts}"

    def __repr__(self) -> str:
        return f"<CorrectionSummary {self}>"


def list_review_images(dataset: Dataset) -> list[ReviewImage]:
    """Return one `ReviewImage` per manifest row, with its corrections applied."""
    matches = _match_corrections(dataset, read_corrections()).matches
    return _build_review_images(matches)[: len(dataset.manifest)]


def apply_decisions(
    dataset: Dataset,
    rows: Sequence[ReviewRow] | None,
    undo: bool,
    progress: ProgressCallback | None = None,
) -> CorrectionSummary:
    """Add the rows' decisions. `undo` deletes those on their files, or without rows on any file."""
    read_corrections()  # completes a pending migration, which takes the same lock
    with lock_corrections():
        stored = read_index()
        before = _match_corrections(dataset, stored)
        if rows is None:
            corrections, unmatched = _remove_all(stored, before), list[str]()
        else:
            labels, unmatched = _read_decisions(dataset.name, before, rows)
            corrections = _replace_corrections(stored, before, labels, undo)
        after = _match_corrections(dataset, corrections)
        _check_result(dataset, before, after)
        write_corrections(corrections, [before.snapshot])

    record = dataset.record
    request = BuildRequest(_get_last_image_size(dataset), progress, min_class_count=1)
    with acquire_lock(record.name):
        record = refresh_dataset(record.name, record.named, record.origin, request).record
        has_stale_notes = before.unapplied != after.unapplied and not has_current_stamp(record)
        if has_stale_notes and not record.origin.missing_paths:
            prepare_dataset(record.name, record.named, record.origin, request)
    dropped_count = sum(match.final_label is None for match in after.matches)
    relabelled_count = sum(m.final_label not in (None, m.image.label) for m in after.matches)
    kept_count = sum(m.is_confirmed and m.final_label == m.image.label for m in after.matches)
    return CorrectionSummary(record.name, relabelled_count, dropped_count, kept_count, unmatched)


def _match_corrections(dataset: Dataset, corrections: Sequence[Correction]) -> CorrectionMatcher:
    images = list_source_images(dataset.record, dataset.manifest)
    return CorrectionMatcher(corrections, images, dataset.record.origin.reading, dataset.task_kind)


def _build_review_images(matches: Sequence[CorrectionMatch]) -> list[ReviewImage]:
    """Identical files with one source label are numbered in path order, so their ids differ."""
    images: dict[int, ReviewImage] = {}
    counts: defaultdict[str, int] = defaultdict(int)
    for index, match in sorted(enumerate(matches), key=lambda pair: pair[1].image.path):
        content_id = compute_image_id(match.image)
        counts[content_id] += 1
        images[index] = ReviewImage(
            index=index,
            content_id=content_id,
            id=content_id if counts[content_id] == 1 else f"{content_id}-{counts[content_id]}",
            path=match.image.path,
            source_label=match.image.label,
            label=match.final_label,
            confirmed=match.is_confirmed,
        )
    return [images[index] for index in range(len(matches))]


def _read_decisions(
    name: str, matcher: CorrectionMatcher, rows: Sequence[ReviewRow]
) -> tuple[dict[int, str | None], list[str]]:
    """Return the decided labels by index into `matcher.matches`, and the unmatched rows' paths."""
    task_kind = matcher.snapshot.task_kind
    classes = list_classes(matcher.snapshot.digests, task_kind)
    decisions = DecisionResolver(_build_review_images(matcher.matches), classes, task_kind)
    unmatched = [
        row.path or row.id for row in rows if row.decision and not decisions.find_image(row)
    ]
    if labels := decisions.read_labels(rows):
        return labels, unmatched
    raise DataError(
        f"'{name}' has none of these images: {format_truncated_list(unmatched, 3)}. Name the "
        "dataset that was checked."
        if unmatched
        else "The column `decision` is empty. Decide in the review's page and give the "
        "file that it saves, or fill it in: keep, drop, relabel or a class."
    )


def _remove_all(stored: Sequence[Correction], matcher: CorrectionMatcher) -> list[Correction]:
    """Corrections of images that the dataset lacks, or of another label space, stay."""
    removed = matcher.applied | {
        correction
        for correction in matcher.unapplied
        if matcher.alignments[correction.snapshot_id].is_same_label_space
    }
    return [correction for correction in stored if correction not in removed]


def _replace_corrections(
    stored: Sequence[Correction],
    matcher: CorrectionMatcher,
    labels: Mapping[int, str | None],
    undo: bool,
) -> list[Correction]:
    """Return `stored` with the decisions in `labels`, or with `undo` without any on those files."""
    snapshot_id = matcher.snapshot.compute_id()
    decided_digests = {matcher.matches[index].image.digest for index in labels}
    identical_files: defaultdict[str, list[tuple[CorrectionMatch, bool]]] = defaultdict(list)
    superseded, added = set[Correction](), []
    for index, match in enumerate(matcher.matches):
        if match.image.digest in decided_digests:
            is_dropped = (
                labels[index] is None and not undo if index in labels else bool(match.drops)
            )
            identical_files[match.image.digest].append((match, is_dropped))
        if index in labels and undo:
            superseded.update(match.relabellings)
        elif (label := labels.get(index)) is not None:
            superseded.update(
                correction
                for correction in match.relabellings
                if matcher.alignments[correction.snapshot_id].is_replaceable
            )
            added.append(Correction(*match.image, label, snapshot_id))
    for files in identical_files.values():  # each drop records which of these files are retained
        retained = tuple(sorted(match.image.label for match, is_dropped in files if not is_dropped))
        for match, is_dropped in files:
            superseded.update(match.drops)
            if is_dropped:
                added.append(Correction(*match.image, None, snapshot_id, retained))
    superseded.update(added)
    return [correction for correction in stored if correction not in superseded] + added


def _check_result(dataset: Dataset, before: CorrectionMatcher, after: CorrectionMatcher) -> None:
    old_labels, new_labels = ([match.final_label for match in m.matches] for m in (before, after))
    if new_labels != old_labels and (missing := dataset.record.origin.missing_paths):
        raise DataError(
            f"The source of '{dataset.name}' is gone: {format_truncated_list(missing)}. Put it "
            "back."
        )
    old_classes, new_classes = (
        list_classes((label for label in labels if label is not None), dataset.task_kind)
        for labels in (old_labels, new_labels)
    )
    if len(new_classes) < min(2, len(old_classes)):
        raise DataError(
            f"That would leave '{dataset.name}' fewer than two classes. Change the review."
        )


def _get_last_image_size(dataset: Dataset) -> int:
    """Return the most recently decoded image size, which the next command most likely needs."""
    paths = [path for path in list_pixel_arrays(dataset.directory) if path.stem[-1].isdigit()]
    return parse_image_size(paths[-1]) if paths else 224
