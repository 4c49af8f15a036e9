"""Translate corrections between two datasets of which one or both are multi-label.

Every label is read as a set of classes, and a correction decides only the classes that both
datasets have. One that was made with `--positive` thus adds or removes that class alone.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from datasets_bd.layouts.names import get_class_key
from datasets_bd.preparation.corrections.label_spaces import (
    MIN_CLASS_AGREEMENT,
    LabelState,
    has_same_label_space,
    is_same_collection,
)
from datasets_bd.preparation.corrections.storage import Correction, LabelSnapshot, shorten_digest
from datasets_bd.store.label_text import BACKGROUND, join_classes, list_classes, split_label

type ClassKeys = frozenset[str]


@dataclass(frozen=True)
class _Vocabulary:
    """Converts between one dataset's labels and sets of class keys."""

    snapshot: LabelSnapshot
    keys: Mapping[str, str]
    """By class name. It omits the class that stands for the empty set, such as `not CLASS`."""

    def parse_label(self, label: str) -> ClassKeys:
        names = split_label(label, self.snapshot.task_kind)
        return frozenset(self.keys[name] for name in names if name in self.keys)

    def format_label(self, keys: ClassKeys) -> str | None:
        """Return None if the dataset has no label for `keys`."""
        if self.snapshot.task_kind == "multilabel":
            return join_classes(name for name, key in self.keys.items() if key in keys)
        return next((n for n in self.snapshot.digests if self.parse_label(n) == keys), None)

    def index_digests(self, digests: set[str]) -> dict[str, set[str]]:
        """Return the images among `digests` that have each class, by its key."""
        members: dict[str, set[str]] = {key: set() for key in self.keys.values()}
        for label, label_digests in self.snapshot.digests.items():
            for key in self.parse_label(label):
                members[key] |= digests.intersection(label_digests)
        return members


@dataclass(frozen=True)
class ClassSetAlignment:
    """An `Alignment` by sets of classes."""

    is_same_collection: bool
    is_same_label_space: bool
    reviewed: _Vocabulary
    current: _Vocabulary
    shared_keys: ClassKeys

    @property
    def is_replaceable(self) -> bool:
        return self.shared_keys.issuperset(self.reviewed.keys.values())

    def matches_label(self, reviewed_label: str, current_label: str) -> bool:
        keys = self.reviewed.parse_label(reviewed_label) ^ self.current.parse_label(current_label)
        return keys.isdisjoint(self.shared_keys)

    def can_relabel(self, target: str) -> bool:
        has_classes = self.reviewed.parse_label(target) <= self.shared_keys
        is_binary = self.current.snapshot.positive_class is not None
        return self.is_same_label_space and (self.is_same_collection or has_classes or is_binary)

    def apply_relabelling(self, target: str, state: LabelState) -> LabelState:
        target_keys = self.reviewed.parse_label(target)
        undecided_keys = self.current.parse_label(state.label or "") - self.shared_keys
        keys = undecided_keys | (target_keys & self.shared_keys)
        is_binary = self.current.snapshot.positive_class is not None
        # As with `--exclude`, an image is left out if the dataset has none of its classes.
        label = None if target_keys and not (keys or is_binary) else self.current.format_label(keys)
        is_complete = self.reviewed.snapshot.positive_class is None and not undecided_keys
        return LabelState(label, label is not None and (is_complete or state.is_confirmed))


def align_class_sets(
    reviewed: LabelSnapshot, current: LabelSnapshot, corrections: Sequence[Correction]
) -> ClassSetAlignment:
    """Compare two datasets. `corrections` are the ones that were made on `reviewed`."""
    targets = {shorten_digest(c.digest): c.label for c in corrections if c.label is not None}
    if reviewed.label_source is None:  # the snapshot is missing, and was rebuilt from `corrections`
        digests = {label: list[str]() for label in targets.values()} | reviewed.digests
        reviewed = replace(reviewed, digests=digests, task_kind=current.task_kind)
    before, after = _build_vocabulary(reviewed, current), _build_vocabulary(current, reviewed)
    shared_digests = reviewed.list_digests() & current.list_digests()
    members = after.index_digests(shared_digests)
    has_same_images = is_same_collection(reviewed, current)
    if has_same_images and reviewed.label_source == current.label_source:
        before = _apply_renames(before, before.index_digests(shared_digests), members)

    corrected_digests: defaultdict[str, set[str]] = defaultdict(set)
    for digest, target in targets.items():
        for key in before.parse_label(target):
            corrected_digests[key].add(digest)
    agreements = []
    for key, expected in before.index_digests(shared_digests).items():
        if key in members and (union := expected | members[key]):
            # A label that the user has changed in the source to the corrected one is unchanged.
            followed = targets.keys() - (members[key] ^ corrected_digests[key])
            agreements.append(1 - len((expected ^ members[key]) - followed) / len(union))
    return ClassSetAlignment(
        has_same_images,
        has_same_label_space(reviewed, current, agreements),
        before,
        after,
        frozenset(members.keys() & before.keys.values()),
    )


def _build_vocabulary(snapshot: LabelSnapshot, other: LabelSnapshot) -> _Vocabulary:
    names = list_classes(snapshot.digests, snapshot.task_kind)
    if snapshot.positive_class is not None:
        names = [snapshot.positive_class]
    elif snapshot.task_kind == "multiclass" and BACKGROUND not in list_classes(
        other.digests, other.task_kind
    ):
        names = [name for name in names if name != BACKGROUND]
    return _Vocabulary(snapshot, {name: get_class_key(name) for name in names})


def _apply_renames(
    reviewed: _Vocabulary, before: Mapping[str, set[str]], after: Mapping[str, set[str]]
) -> _Vocabulary:
    """Give each missing class the key of a new class with the same images, if there is one."""
    renamed_keys = {
        old_key: new_key
        for old_key in before.keys() - after.keys()
        for new_key in sorted(after.keys() - before.keys())
        if (union := before[old_key] | after[new_key])
        and len(before[old_key] & after[new_key]) >= MIN_CLASS_AGREEMENT * len(union)
    }
    keys = {name: renamed_keys.get(key, key) for name, key in reviewed.keys.items()}
    return replace(reviewed, keys=keys)
