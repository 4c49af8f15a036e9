"""Normalise the classes of a listing: unify their spellings, and apply `--exclude`."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.names import get_class_key
from datasets_bd.options import UNUSED, TaskKind
from datasets_bd.sources.exclusion import matches_label
from datasets_bd.store.label_text import BACKGROUND, join_classes, split_label

_MIN_LETTER_PAIR_COUNT = 3
"""Fewer letters in both cases, as in Y, y, N and n, are inconsistent spellings."""


def unify_class_names(listing: ImageListing) -> None:
    """Name each class with the most common spelling among its originals."""
    get_key = cache(get_class_key)
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for item in listing.items:
        if not item.derived:
            for name in split_label(item.label, listing.task_kind):
                spellings[get_key(name)][name] += 1
    _reject_letter_pairs(spellings)
    names = {k: max(sorted(counts), key=counts.__getitem__) for k, counts in spellings.items()}
    if merged := sorted(" = ".join(sorted(c)) for c in spellings.values() if len(c) > 1):
        listing.notes.append(f"Spellings read as one class: {format_truncated_list(merged, 10)}.")
    items, unmatched_paths = [], []
    for item in listing.items:
        keys = set(map(get_key, split_label(item.label, listing.task_kind)))
        if keys <= names.keys():
            label = join_classes(names[key] for key in keys)
            source_split = UNUSED if item.derived else item.source_split
            items.append(replace(item, label=label, source_split=source_split))
        else:
            unmatched_paths.append(item.file.path)
    listing.record_skipped("derived images of a class with no originals", unmatched_paths)
    listing.items = items


def _reject_letter_pairs(spellings: dict[str, Counter[str]]) -> None:
    """In a dataset of characters, `A` and `a` are different classes."""
    pairs = [" and ".join(sorted(c)) for key, c in spellings.items() if len(key) == 1 < len(c)]
    if len(pairs) >= _MIN_LETTER_PAIR_COUNT:
        raise DataError(
            f"These labels differ only by case: {format_truncated_list(sorted(pairs), 3)}. If they "
            "are different classes, rename them, as in upper_a and lower_a. Otherwise write each "
            "class in one case."
        )


def exclude_classes(listing: ImageListing, patterns: Collection[str]) -> None:
    """Remove the classes that `patterns` match, and the images that have only such classes.

    A multi-label listing becomes multiclass if no original is left with several classes.
    """
    classes = listing.get_classes()
    pairs = [(p, name) for p in patterns for name in classes if matches_label(p, name)]
    listing.matched_exclude_patterns = {pattern for pattern, _ in pairs}
    excluded_classes = {name for _, name in pairs}
    items, excluded_paths, has_several = [], [], False
    for item in listing.items:
        names = set(split_label(item.label, listing.task_kind))
        if names.isdisjoint(excluded_classes):
            items.append(item)
        elif names := names - excluded_classes:
            items.append(replace(item, label=join_classes(names)))
        else:
            excluded_paths.append(item.file.path)
        has_several |= len(names) > 1 and not item.derived
    listing.record_skipped("images of a class that --exclude matches", excluded_paths)
    listing.items = items
    if not has_several:
        convert_task_kind(listing, "multiclass")


def convert_task_kind(
    listing: ImageListing, task_kind: TaskKind, known_class_keys: Collection[str] = ()
) -> None:
    """Rewrite the labels for `task_kind`. Only derived images may have too many classes for it.

    Background means no class, unless it is one of `known_class_keys`.
    """
    if task_kind == listing.task_kind:
        return
    if task_kind == "multiclass":
        several = {i.file.path for i in listing.items if split_label(i.label, "multilabel")[1:]}
        listing.record_skipped("derived images with several classes", sorted(several))
        listing.items = [
            replace(item, label=item.label or BACKGROUND)
            for item in listing.items
            if item.file.path not in several
        ]
    elif BACKGROUND not in known_class_keys:
        listing.items = [
            replace(item, label="") if item.label == BACKGROUND else item for item in listing.items
        ]
    listing.task_kind = task_kind
