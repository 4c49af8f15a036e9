"""Infer the source's own split from its directory names."""

from collections.abc import Iterable

from datasets_bd.layouts.names import (
    get_class_key,
    parse_split_name,
    strip_archive_suffix,
    strip_split_words,
)
from datasets_bd.options import TRAIN, UNUSED

PathComponents = tuple[str, ...]


def infer_source_splits(directories: Iterable[str]) -> dict[str, tuple[int, PathComponents]]:
    """Map each directory to its split and its remaining components, which may name a class.

    A split is recognised at any level, but only if training and a held-out split both appear. So a
    class called `train`, or a download called `test.zip`, is not a split.
    """
    paths = {directory: tuple(directory.split("/")) for directory in directories}
    common_depth = get_common_depth(paths.values())
    interpretations = [
        {
            directory: _extract_split(components, common_depth, use_last_match)
            for directory, components in paths.items()
        }
        for use_last_match in (False, True)
    ]
    # With a class called `train`, the right level is the one that leaves the fewest names.
    interpretation = min(
        interpretations, key=lambda r: len({remainder for _, remainder in r.values()})
    )
    detected_splits = {split for split, _ in interpretation.values()} - {UNUSED}
    if TRAIN in detected_splits and len(detected_splits) > 1:
        return interpretation
    held_out = {remainder for split, remainder in interpretation.values() if split != UNUSED}
    unassigned = {remainder for split, remainder in interpretation.values() if split == UNUSED}
    if (
        TRAIN not in detected_splits and len(held_out & unassigned) > 1
    ):  # `cat`, `dog`, `test/cat`, `test/dog`
        return {
            directory: (max(split, TRAIN), remainder)
            for directory, (split, remainder) in interpretation.items()
        }
    return {directory: (UNUSED, components) for directory, components in paths.items()}


def get_common_depth(paths: Iterable[PathComponents]) -> int:
    """Return the number of leading components that all `paths` have in common."""
    depth = 0
    for level in zip(*paths, strict=False):
        if len(set(level)) > 1:
            break
        depth += 1
    return depth


def _extract_split(
    components: PathComponents, common_depth: int, use_last_match: bool
) -> tuple[int, PathComponents]:
    split_levels = [
        (i, s)
        for i in range(common_depth, len(components))
        if (s := parse_split_name(components[i])) is not None
    ]
    if not split_levels:
        return UNUSED, components
    exact_levels = [(i, s) for i, s in split_levels if not strip_split_words(components[i])]
    start, split = (exact_levels or split_levels)[-1 if use_last_match else 0]
    end = start + 1
    # `train.zip/train/cat` repeats the split, but in `train/train` the second is a class.
    while end < len(components) - 1 and get_class_key(
        strip_archive_suffix(components[end])
    ) == get_class_key(strip_archive_suffix(components[start])):
        end += 1
    remainder = strip_split_words(components[start]) if end == len(components) else ""
    return split, (*components[:start], *filter(None, [remainder]), *components[end:])
