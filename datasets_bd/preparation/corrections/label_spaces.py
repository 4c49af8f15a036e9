"""Decide whether the labels of a reviewed dataset mean the same as those of another dataset.

Names, paths and most read options are ignored: the two are compared on their shared images.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import PurePath
from statistics import fmean
from typing import NamedTuple, Protocol

from datasets_bd.layouts.names import get_class_key
from datasets_bd.options import ReadOptions, TaskKind
from datasets_bd.preparation.corrections.storage import (
    Correction,
    LabelSnapshot,
    SourceImage,
    shorten_digest,
)

MIN_CLASS_AGREEMENT = 0.9
"""The fraction of a class that must agree to identify it under another name or label source."""
_MIN_MEAN_AGREEMENT = 0.7
"""The mean over classes, for one label source. Two independent labellings reach at most 0.5."""


class LabelState(NamedTuple):
    label: str | None
    """None if the file was relabelled to a class that the dataset does not have."""
    is_confirmed: bool


class Alignment(Protocol):
    """How a reviewed dataset relates to the current one. A `target` is a label of the former."""

    @property
    def is_same_collection(self) -> bool: ...

    @property
    def is_same_label_space(self) -> bool: ...

    @property
    def is_replaceable(self) -> bool:
        """Whether a relabelling in the current dataset says all that one in the reviewed does."""

    def matches_label(self, reviewed_label: str, current_label: str) -> bool:
        """Whether one image can have both labels."""

    def can_relabel(self, target: str) -> bool: ...

    def apply_relabelling(self, target: str, state: LabelState) -> LabelState: ...


class LabelSet(NamedTuple):
    """A set of source classes: one class, or all but one for the negative class of `--positive`."""

    key: str
    is_negated: bool = False

    def contains_label(self, other: "LabelSet") -> bool:
        return self == other or (self.is_negated and not other.is_negated and self.key != other.key)

    def intersects_label(self, other: "LabelSet") -> bool:
        both_negated = self.is_negated and other.is_negated
        return both_negated or self.contains_label(other) or other.contains_label(self)


@cache
def parse_label(name: str, positive_class: str | None) -> LabelSet:
    if positive_class is None:
        return LabelSet(get_class_key(name))
    return LabelSet(get_class_key(positive_class), is_negated=name != positive_class)


def take_snapshot(
    images: Iterable[SourceImage], read_options: ReadOptions, task_kind: TaskKind
) -> LabelSnapshot:
    digests: defaultdict[str, set[str]] = defaultdict(set)
    for image in images:
        digests[image.label].add(shorten_digest(image.digest))
    # The name of the negative class is the positive one's with a prefix.
    positive_class = None if read_options.positive is None else min(digests, key=len, default=None)
    return LabelSnapshot(
        digests={label: sorted(digests[label]) for label in sorted(digests)},
        label_source=f"{PurePath(read_options.labels or '').name}:"
        f"{read_options.label_column or ''}",
        positive_class=positive_class,
        task_kind=task_kind,
    )


@dataclass(frozen=True)
class LabelAlignment:
    """An `Alignment` of two multiclass datasets."""

    is_same_collection: bool
    is_same_label_space: bool
    positive_class: str | None
    """The reviewed dataset's."""
    renamed_classes: Mapping[str, LabelSet]
    current: LabelSnapshot

    @property
    def is_replaceable(self) -> bool:
        return self.positive_class == self.current.positive_class

    def matches_label(self, reviewed_label: str, current_label: str) -> bool:
        label = parse_label(current_label, self.current.positive_class)
        return self.translate_label(reviewed_label).intersects_label(label)

    def can_relabel(self, target: str) -> bool:
        has_class = self._find_class(target) is not None
        return self.is_same_label_space and (has_class or self.is_same_collection)

    def apply_relabelling(self, target: str, state: LabelState) -> LabelState:
        if (name := self._find_class(target)) is not None:
            return LabelState(name, True)
        if state.label is not None and self.matches_label(target, state.label):
            return state
        return LabelState(None, False)

    def _find_class(self, target: str) -> str | None:
        label, positive_class = self.translate_label(target), self.current.positive_class
        names = self.current.digests
        return next(
            (n for n in names if parse_label(n, positive_class).contains_label(label)), None
        )

    def translate_label(self, name: str) -> LabelSet:
        """Express a class of the reviewed dataset in the current dataset's class names."""
        return self.renamed_classes.get(name) or parse_label(name, self.positive_class)


def align_snapshots(
    reviewed: LabelSnapshot, current: LabelSnapshot, corrections: Sequence[Correction]
) -> LabelAlignment:
    """Compare two datasets. `corrections` are the ones that were made on `reviewed`."""
    labels: defaultdict[str, set[LabelSet]] = defaultdict(set)
    for name, digests in current.digests.items():
        for digest in digests:
            labels[digest].add(parse_label(name, current.positive_class))
    has_same_images = is_same_collection(reviewed, current)
    can_rename = has_same_images and reviewed.label_source == current.label_source
    renamed_classes = _find_renamed_classes(reviewed, current, labels) if can_rename else {}
    alignment = LabelAlignment(
        has_same_images, False, reviewed.positive_class, renamed_classes, current
    )
    if _have_overlapping_positives(reviewed, current):
        return alignment
    agreements = _measure_agreements(reviewed, current, labels, alignment, corrections)
    return replace(
        alignment, is_same_label_space=has_same_label_space(reviewed, current, agreements)
    )


def is_same_collection(reviewed: LabelSnapshot, current: LabelSnapshot) -> bool:
    """Whether they share more than half of the smaller one's images, and at least two."""
    first, second = reviewed.list_digests(), current.list_digests()
    return len(first & second) > max(1, min(len(first), len(second)) / 2)


def has_same_label_space(
    reviewed: LabelSnapshot, current: LabelSnapshot, agreements: Sequence[float]
) -> bool:
    """`agreements` has, for each class of both datasets, the fraction of it that is unchanged."""
    if not agreements:
        return False
    if reviewed.label_source in (None, current.label_source):
        return fmean(agreements) >= _MIN_MEAN_AGREEMENT
    return min(agreements) >= MIN_CLASS_AGREEMENT


def _find_renamed_classes(
    reviewed: LabelSnapshot, current: LabelSnapshot, labels: Mapping[str, set[LabelSet]]
) -> dict[str, LabelSet]:
    """Map each missing class to the class that now holds its images, if there is one."""
    if reviewed.positive_class is not None:
        return {}
    classes = {parse_label(name, current.positive_class) for name in current.digests}
    renamed_classes = {}
    for name, digests in reviewed.digests.items():
        shared = [labels[digest] for digest in digests if digest in labels]
        if parse_label(name, None) not in classes and len(shared) > len(digests) / 2:
            ((label, count),) = Counter(
                label for image_labels in shared for label in image_labels
            ).most_common(1)
            if not label.is_negated and count >= MIN_CLASS_AGREEMENT * len(shared):
                renamed_classes[name] = label
    return renamed_classes


def _measure_agreements(
    reviewed: LabelSnapshot,
    current: LabelSnapshot,
    labels: Mapping[str, set[LabelSet]],
    alignment: LabelAlignment,
    corrections: Sequence[Correction],
) -> list[float]:
    """For each class in both, the fraction of its shared images whose label is unchanged.

    A label that the user has changed in the source to the corrected one counts as unchanged.
    """
    classes = {parse_label(name, current.positive_class) for name in current.digests}
    targets = {
        shorten_digest(correction.digest): alignment.translate_label(correction.label)
        for correction in corrections
        if correction.label is not None
    }
    agreements = []
    for name, digests in reviewed.digests.items():
        expected = alignment.translate_label(name)
        matches = [
            targets.get(digest) in labels[digest]
            or any(map(expected.intersects_label, labels[digest]))
            for digest in digests
            if digest in labels
        ]
        if matches and any(map(expected.intersects_label, classes)):
            agreements.append(fmean(matches))
    return agreements


def _have_overlapping_positives(first: LabelSnapshot, second: LabelSnapshot) -> bool:
    """Whether an image is in two different positive classes, so that neither excludes the other."""
    if first.positive_class is None or second.positive_class is None:
        return False
    if get_class_key(first.positive_class) == get_class_key(second.positive_class):
        return False
    positives = set(first.digests[first.positive_class])
    return not positives.isdisjoint(second.digests[second.positive_class])
