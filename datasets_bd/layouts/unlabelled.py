"""Detect directories of unlabelled images, such as a competition's `test/`."""

import re
from collections import defaultdict
from collections.abc import Mapping

from datasets_bd.layouts.names import (
    get_class_key,
    is_split_name,
    parse_split_name,
    strip_archive_suffix,
)
from datasets_bd.layouts.source_splits import PathComponents, get_common_depth
from datasets_bd.options import TRAIN, UNUSED

_UNLABELLED = re.compile(r"(unlabell?ed|nolabels?|unsup|topredict)(images?|data|set)?")
_PLACEHOLDER = re.compile(
    r"unknown|unsorted|all|images?|imgs?|data|folder|(seg|single)?pred(ict(ions?)?)?|inference"
)


def is_unlabelled_name(name: str) -> bool:
    return bool(_UNLABELLED.fullmatch(get_class_key(strip_archive_suffix(name))))


def is_placeholder(name: str) -> bool:
    """Whether `name` may be a placeholder for a class, as `unknown` and `seg_pred` are."""
    return is_unlabelled_name(name) or bool(
        _PLACEHOLDER.fullmatch(get_class_key(strip_archive_suffix(name)))
    )


def find_unlabelled_directories(splits: Mapping[str, tuple[int, PathComponents]]) -> set[str]:
    """Return the directories to skip, given each one's split and remaining components."""
    depth = get_common_depth(components for _, components in splits.values())
    relative_components = {
        directory: components[depth:] for directory, (_, components) in splits.items()
    }
    unlabelled = {
        directory
        for directory, components in relative_components.items()
        if any(map(is_unlabelled_name, components))
    }
    if all(split == UNUSED for split, _ in splits.values()):
        unlabelled |= {
            directory
            for directory, components in relative_components.items()
            if _is_unlabelled_test_path(components)
        }
        return unlabelled if len(splits) - len(unlabelled) >= 2 else set()

    members: dict[int, set[str]] = defaultdict(set)
    for directory, (split, _) in splits.items():
        members[split].add(directory)
    training_keys = {
        _get_path_key(relative_components[directory]) for directory in members.pop(TRAIN)
    }
    for split, directories in members.items():
        is_only_directory = len(directories) == 1 and split != UNUSED and len(training_keys) > 1
        for directory in directories:
            has_no_class_name = relative_components[directory] and all(
                map(_is_non_class_name, relative_components[directory])
            )
            if has_no_class_name and (
                is_only_directory
                or _get_path_key(relative_components[directory]) not in training_keys
            ):
                unlabelled.add(directory)
    return unlabelled


def _get_path_key(components: PathComponents) -> tuple[str, ...]:
    return tuple(get_class_key(strip_archive_suffix(name)) for name in components)


def _is_non_class_name(name: str) -> bool:
    return is_placeholder(name) or _is_held_out(name)


def _is_held_out(name: str) -> bool:
    return is_split_name(name) and parse_split_name(name) != TRAIN


def _is_unlabelled_test_path(components: PathComponents) -> bool:
    return (
        bool(components)
        and _is_held_out(components[0])
        and all(map(_is_non_class_name, components[1:]))
    )
