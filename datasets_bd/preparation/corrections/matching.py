"""Match the stored corrections to a dataset's images, by content.

A relabelling applies where the image has the same source label in the same label space. A drop also
applies in any other label space of the same collection of images.
"""

from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace

from datasets_bd.errors import format_truncated_list
from datasets_bd.layouts import ImageListing
from datasets_bd.options import ReadOptions, TaskKind
from datasets_bd.preparation.corrections.class_sets import align_class_sets
from datasets_bd.preparation.corrections.label_spaces import (
    Alignment,
    LabelState,
    align_snapshots,
    take_snapshot,
)
from datasets_bd.preparation.corrections.storage import (
    Correction,
    SourceImage,
    compute_stamp,
    read_snapshot,
)
from datasets_bd.store.manifest import ImageManifest
from datasets_bd.store.records import DatasetOrigin, DatasetRecord


@dataclass
class CorrectionMatch:
    """The combined effect of the corrections on one file."""

    image: SourceImage
    label: str | None
    """None if the file was relabelled to a class that the dataset does not have."""
    is_confirmed: bool = False
    """The user chose `label`, so `data check` does not list the file again."""
    drops: list[Correction] = field(default_factory=list)
    relabellings: list[Correction] = field(default_factory=list)

    @property
    def final_label(self) -> str | None:
        """None if the file is left out."""
        return None if self.drops else self.label


class CorrectionMatcher:
    """Matches `corrections` to `images` on construction."""

    def __init__(
        self,
        corrections: Sequence[Correction],
        images: Sequence[SourceImage],
        read_options: ReadOptions,
        task_kind: TaskKind,
    ) -> None:
        self.matches = [CorrectionMatch(image, image.label) for image in images]
        """In the order of `images`."""
        self.snapshot = take_snapshot(images, read_options, task_kind)
        self.alignments: dict[str, Alignment] = {}
        """By snapshot id, for the snapshots that have a corrected digest or path in `images`."""
        self._by_digest: defaultdict[str, list[CorrectionMatch]] = defaultdict(list)
        for match in sorted(self.matches, key=lambda match: match.image.path):
            self._by_digest[match.image.digest].append(match)
        paths = {image.path for image in images}
        relevant = [c for c in corrections if c.digest in self._by_digest or c.path in paths]
        for snapshot_id in {correction.snapshot_id for correction in relevant}:
            snapshot_corrections = [c for c in corrections if c.snapshot_id == snapshot_id]
            reviewed = read_snapshot(snapshot_id, snapshot_corrections)
            is_multilabel = "multilabel" in (reviewed.task_kind, task_kind)
            align = align_class_sets if is_multilabel else align_snapshots
            self.alignments[snapshot_id] = align(reviewed, self.snapshot, snapshot_corrections)

        for correction in relevant:
            if correction.label is None:
                self._drop_by_path(correction)
            else:
                self._relabel_files(correction, correction.label)
        for correction in relevant:
            if correction.label is None:
                self._drop_by_count(correction)
        self.applied = {c for match in self.matches for c in match.drops + match.relabellings}
        self.unapplied = [
            correction
            for correction in relevant
            if correction not in self.applied
            and self.alignments[correction.snapshot_id].is_same_collection
        ]
        """Made on this collection, but for a file that has since been edited or relabelled."""

    def _relabel_files(self, correction: Correction, target: str) -> None:
        """Identical files with one source label are one image, so all of them are relabelled."""
        alignment = self.alignments[correction.snapshot_id]
        if not alignment.can_relabel(target):
            return
        for match in self._find_by_source_label(correction):
            match.relabellings.append(correction)
            state = LabelState(match.label, match.is_confirmed)
            match.label, match.is_confirmed = alignment.apply_relabelling(target, state)

    def _drop_by_path(self, correction: Correction) -> None:
        """Of identical files, drop the one whose path ends most like the correction's."""
        parts = correction.path.split("/")[::-1]
        for match in self._find_drop_candidates(correction)[0]:
            if all(a == b for a, b in zip(parts, match.image.path.split("/")[::-1], strict=False)):
                match.drops.append(correction)
                return

    def _drop_by_count(self, correction: Correction) -> None:
        """Leave no more identical files than the user did, even if they have been renamed."""
        candidates, retained_count = self._find_drop_candidates(correction)
        for match in sorted(candidates, key=lambda match: bool(match.drops))[retained_count:]:
            match.drops.append(correction)

    def _find_drop_candidates(self, correction: Correction) -> tuple[list[CorrectionMatch], int]:
        """Return the files that a drop may refer to, and how many of them the user retained."""
        alignment = self.alignments[correction.snapshot_id]
        retained = correction.retained_labels
        if alignment.is_same_collection and not (retained and alignment.is_same_label_space):
            return self._by_digest.get(correction.digest, []), len(retained)
        candidates = self._find_by_source_label(correction) if alignment.is_same_label_space else []
        return candidates, sum(
            any(alignment.matches_label(label, match.image.label) for match in candidates)
            for label in retained
        )

    def _find_by_source_label(self, correction: Correction) -> list[CorrectionMatch]:
        alignment = self.alignments[correction.snapshot_id]
        return [
            match
            for match in self._by_digest.get(correction.digest, [])
            if alignment.matches_label(correction.source_label, match.image.label)
        ]


def list_source_images(record: DatasetRecord, manifest: ImageManifest) -> list[SourceImage]:
    """A build's images before correction: the manifest's rows, and then those left out of it."""
    rows = zip(
        manifest.table["digest"].to_pylist(),
        manifest.source_labels,
        manifest.format_labels(record.classes),
        manifest.table["path"].to_pylist(),
        strict=True,
    )
    return [
        *(
            SourceImage(digest.hex(), label if source_label is None else source_label, path)
            for digest, source_label, label, path in rows
        ),
        *map(SourceImage._make, record.removed_images),
    ]


def is_build_corrected(
    record: DatasetRecord, manifest: ImageManifest, corrections: Sequence[Correction]
) -> bool:
    """Whether applying `corrections` to the source would give the build's images and labels."""
    images = list_source_images(record, manifest)
    matches = CorrectionMatcher(
        corrections, images, record.origin.reading, record.task_kind
    ).matches
    labels = manifest.format_labels(record.classes)
    return [match.final_label for match in matches] == labels + [None] * len(record.removed_images)


@dataclass(frozen=True)
class CorrectedListing:
    listing: ImageListing
    """The retained items with their corrected labels, and notes on the changes."""
    source_indices: list[int]
    """Each retained item's index in the source's listing."""
    removed_images: list[SourceImage]
    stamp: str
    """The `compute_stamp` of the corrections."""


def apply_corrections(
    source_listing: ImageListing,
    digests: Sequence[bytes | str],
    corrections: Sequence[Correction],
    origin: DatasetOrigin,
) -> CorrectedListing:
    """Correct a copy of `source_listing`. `digests` has each item's hash or read error."""
    items, stamp = source_listing.items, compute_stamp(corrections)
    if not corrections:
        return CorrectedListing(source_listing, list(range(len(items))), [], stamp)
    images = [
        SourceImage(
            digest.hex() if isinstance(digest, bytes) else "",
            item.label,
            origin.shorten_path(item.file.path),
        )
        for item, digest in zip(items, digests, strict=True)
    ]
    matcher = CorrectionMatcher(corrections, images, origin.reading, source_listing.task_kind)
    listing, source_indices = deepcopy(replace(source_listing, items=[])), []
    for index, (item, match) in enumerate(zip(items, matcher.matches, strict=True)):
        if match.drops:
            listing.record_skipped("photos dropped by `data correct`", [item.file.path])
        elif match.label is None:
            listing.record_skipped("photos relabelled to a class that is gone", [item.file.path])
        else:
            source_indices.append(index)
            listing.items.append(
                item
                if match.label == item.label
                else replace(item, label=match.label, source_label=item.label)
            )
    if count := sum(item.source_label is not None for item in listing.items):
        listing.notes.append(f"Labels changed by `data correct`: {count:,}.")
    if unapplied := sorted({c.path for c in matcher.unapplied if c.label != c.source_label}):
        listing.notes.append(
            "Corrections that do not apply, as the image or its source label differs from the "
            f"reviewed one ({len(unapplied):,}): {format_truncated_list(unapplied)}."
        )
    removed_images = [match.image for match in matcher.matches if match.final_label is None]
    return CorrectedListing(listing, source_indices, removed_images, stamp)
