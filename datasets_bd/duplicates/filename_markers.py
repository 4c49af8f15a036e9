"""Detect duplicates that are marked in their file names, such as `leaf_aug1.jpg`.

A bare counter, as in `leaf (2)`, is not a marker.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from datasets_bd.layouts import ImageListing
from datasets_bd.layouts.names import get_class_key

MAX_MARKED_SIBLINGS = 30
"""If more marked files than this share a stem, it names a batch and not one image."""

_ROBOFLOW = re.compile(r"(.+?)(?:[_-](?:jpe?g|png|bmp|webp|tiff?|heic))*\.rf\.[0-9a-z]+")
_MARKER = (
    r"(?:aug(?:mented|mentation|ment)?"
    r"|[hv]?flip(?:ped)?(?:[ _-]?(?:h|v|lr|ud|horizontal|vertical))?"
    r"|(?:horizontal|vertical)[ _-]?flip|mirror(?:ed)?|rot(?:ated?|ation)?|crop(?:ped)?"
    r"|zoom(?:ed)?|shear(?:ed)?|shift(?:ed)?|scaled|resized|blur(?:red)?|nois[ey]|contrast"
    r"|bright(?:ness|er)?|jitter|copy(?: of)?)"
)
_SUFFIX = re.compile(rf"(.+?)[ _.-]+{_MARKER}(?:[ _-]*\(?\d+\)?)*(?:deg)?")
_PREFIX = re.compile(rf"{_MARKER}\d*[ _-]+(.+)")
_COUNTER = re.compile(r"\d+[ _-]+(.*[^\W\d_].*)")


@dataclass(frozen=True, slots=True)
class ScopedName:
    scope: str
    """The key of the source's label, since each class may have its own `1.jpg`.

    It is empty under box labels and in multi-label data, where a crop may have another label.
    """
    directory: str
    stem: str
    derived: bool = False


def get_scoped_names(listing: ImageListing) -> list[ScopedName]:
    """One for each item. A label correction does not change an item's scope."""
    is_scoped = not listing.has_box_labels and listing.task_kind == "multiclass"
    return [
        ScopedName(
            get_class_key(item.source_label or item.label) if is_scoped else "",
            item.file.directory,
            item.file.stem.casefold(),
            item.derived,
        )
        for item in listing.items
    ]


def find_marked_pairs(names: Sequence[ScopedName]) -> Iterator[tuple[int, int]]:
    """Pairs of indices into `names`: a marked file and its original, or two marked siblings."""
    unmarked_rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    unmarked_by_stem: dict[str, list[int]] = defaultdict(list)
    marked_rows: dict[tuple[str, str], list[int]] = defaultdict(list)
    bases = [get_original_stem(name.stem) for name in names]
    for row, (name, base) in enumerate(zip(names, bases, strict=True)):
        if base is None and not name.derived:
            unmarked_rows[name.scope, name.stem].append(row)
            unmarked_by_stem[name.stem].append(row)
    for row, (name, base) in enumerate(zip(names, bases, strict=True)):
        if base is not None:
            counter_match = _COUNTER.fullmatch(base)  # `aug_3_leaf7`
            if (
                counter_match
                and (name.scope, base) not in unmarked_rows
                and (name.scope, counter_match[1]) in unmarked_rows
            ):
                base = counter_match[1]
            marked_rows[name.scope, base].append(row)

    for (scope, base), rows in marked_rows.items():
        if originals := unmarked_rows.get((scope, base)):
            for row in rows:
                sibling_rows = [o for o in originals if names[o].directory == names[row].directory]
                yield from ((original, row) for original in sibling_rows or originals)
        elif len(rows) <= MAX_MARKED_SIBLINGS and (
            re.search(r"\d", base) or ".rf." in names[rows[0]].stem
        ):
            yield from ((rows[0], row) for row in rows[1:])
        # An original that was relabelled in the source is in another scope. A bare number is not
        # evidence of that, since every class may count from 1.
        moved_originals = [] if originals or base.isdecimal() else unmarked_by_stem[base]
        if len(moved_originals) == 1 and len(rows) <= MAX_MARKED_SIBLINGS:
            yield from ((moved_originals[0], row) for row in rows)


def find_pairable_rows(names: Sequence[ScopedName]) -> list[int]:
    """Return the indices that `find_marked_pairs` may pair in any subset of `names`."""
    bases = {row: base for row, name in enumerate(names) if (base := get_original_stem(name.stem))}
    stems = {*bases.values()}
    stems |= {match[1] for stem in stems if (match := _COUNTER.fullmatch(stem))}
    return [row for row, name in enumerate(names) if row in bases or name.stem in stems]


def get_original_stem(stem: str) -> str | None:
    """Return the stem of the original if the lower-case `stem` marks a duplicate, else None."""
    base = stem
    while match := _ROBOFLOW.fullmatch(base) or _SUFFIX.fullmatch(base):
        base = match[1]
    # In `aug_12` and `aug_0_5731` the numbers may only count the outputs.
    while (match := _PREFIX.fullmatch(base)) and re.search(r"[^\W\d_]", match[1]):
        base = match[1]
    return None if base == stem else base
