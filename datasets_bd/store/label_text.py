"""Convert between an image's classes and its label, which is always one string.

A multiclass label is the class name. A multi-label one is the names in class order, joined by
`LABEL_SEPARATOR`, and is empty for an image with no class.
"""

from collections.abc import Iterable

from datasets_bd.options import LABEL_SEPARATOR, TaskKind

BACKGROUND = "background"
"""The multiclass label of an annotated image that has no class."""
NO_CLASS = "(none)"
"""Stands for the empty label where an empty string would be invisible or ambiguous."""


def sort_classes(names: Iterable[str]) -> list[str]:
    """Return the distinct `names` in class order, which does not depend on the other classes."""
    return sorted(set(names), key=lambda name: (name.casefold(), name))


def join_classes(names: Iterable[str]) -> str:
    return LABEL_SEPARATOR.join(sort_classes(names))


def split_label(label: str, task_kind: TaskKind) -> list[str]:
    if task_kind == "multiclass":
        return [label]
    return label.split(LABEL_SEPARATOR) if label else []


def list_classes(labels: Iterable[str], task_kind: TaskKind) -> list[str]:
    """Return the classes that occur in `labels`, in class order."""
    return sort_classes(name for label in set(labels) for name in split_label(label, task_kind))


def describe_label(label: str) -> str:
    return label or NO_CLASS
