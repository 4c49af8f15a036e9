"""Groups that a table declares, such as all the images of one patient."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache

from datasets_bd.errors import format_truncated_list
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.tables.table import LabelTable
from datasets_bd.layouts.tables.values import get_distinct_values, strip_decimal_zero
from datasets_bd.store.manifest import GroupColumns

_ID_SUFFIX = r"(?:id|uid|instanceuid|no|num|number|code)"
_PERSON = re.compile(
    rf"patient(name)?|participant|mrn|(patient|participant|subject|person|individual){_ID_SUFFIX}"
)
_SPECIMEN = re.compile(
    rf"(lesion|case|study|series|exam|video|slide|specimen|sample|animal|plant|tree|leaf){_ID_SUFFIX}"
)
_POSSIBLE_GROUP = re.compile(
    r"(lesion|subject|case|study|series|video|sequence|session|slide|specimen|individual|group)"
    rf"{_ID_SUFFIX}?|(user|scene|site|field){_ID_SUFFIX}"
)
_PERSON_NAMESPACE, _GROUP_NAMESPACE = "person", "group"


@dataclass(frozen=True)
class _Column:
    key: str
    ids: dict[str, set[str]]
    """Normalized ids by image path. An image that is on several rows can have several."""

    @property
    def namespace(self) -> str:
        """What the ids identify, so that `Patient ID` in one table matches `patient` in another."""
        if _PERSON.fullmatch(self.key):
            return _PERSON_NAMESPACE
        return re.sub(rf"(?<=.){_ID_SUFFIX}$", "", self.key)

    @property
    def id_count(self) -> int:
        return len(set().union(*self.ids.values()))

    @property
    def has_shared_ids(self) -> bool:
        return self.id_count < sum(map(len, self.ids.values()))


def is_group_heading(key: str) -> bool:
    return any(pattern.fullmatch(key) for pattern in (_PERSON, _SPECIMEN, _POSSIBLE_GROUP))


def assign_groups(listing: ImageListing, table: LabelTable, column: str | None) -> None:
    """Group by `column`, which may be `none`, or else by every column that holds identifiers."""
    if column and column.lower() == "none" and "none" not in table.headings:
        return
    keys = sorted(filter(is_group_heading, table.headings.keys() - listing.label_columns))
    # People come first, and then the columns with the largest groups.
    candidates = sorted(
        (_read_column(table, key) for key in keys),
        key=lambda candidate: (candidate.namespace != _PERSON_NAMESPACE, candidate.id_count),
    )
    if column:
        identifying = [_read_column(table, table.resolve_column_key(column, "--group-column"))]
    else:
        identifying = [each for each in candidates if _is_identifying(each, listing)]
    linking = [each for each in identifying if column or _links_images(each, listing)]
    for each in linking:
        table.get_validated_column(each.key)
    identifiers = _qualify_ids(identifying)
    groups = _join_groups(_qualify_ids(linking))
    listing.items = [
        replace(
            item,
            group=groups.get(item.file.path),
            identifiers=tuple(identifiers.get(item.file.path, ())),
        )
        for item in listing.items
    ]
    sparse = None if column else _find_sparse_column(identifying, listing)
    headings = tuple(table.headings[each.key] for each in linking)
    listing.group_columns = GroupColumns(headings, table.headings[sparse.key] if sparse else None)
    if headings:
        listing.read_as += ", grouped by " + format_truncated_list(
            f"'{heading}'" for heading in headings
        )
    _note_ignored_columns(listing, table, candidates, groups)


def normalize_id(value: str) -> str:
    """One spelling for `P3`, `p3` and `P-003`, and for `4`, `004` and `4.0`."""
    folded = unicodedata.normalize("NFKC", strip_decimal_zero(value)).casefold()
    tokens = re.findall(r"^-(?=\d)|\d+|[^\d\s_.,/#:-]+", folded)
    return " ".join(token.lstrip("0") or "0" for token in tokens)


def _read_column(table: LabelTable, key: str) -> _Column:
    values, normalize = table.get_column(key), cache(normalize_id)
    valid_values = get_distinct_values(values)
    ids: dict[str, set[str]] = defaultdict(set)
    for entry, value in zip(table.entries, values, strict=True):
        if strip_decimal_zero(value) in valid_values and normalize(value):
            ids[entry.image.path].add(normalize(value))
    return _Column(key, dict(ids))


def _is_person(column: _Column) -> bool:
    return column.namespace == _PERSON_NAMESPACE


def _is_identifying(column: _Column, listing: ImageListing) -> bool:
    if column.namespace == _GROUP_NAMESPACE:
        return bool(listing.label_columns)  # beside class directories, it may repeat the class
    if column.namespace == "sample" and not column.has_shared_ids:
        return False  # a row number
    return _is_person(column) or bool(_SPECIMEN.fullmatch(column.key))


def _links_images(column: _Column, listing: ImageListing) -> bool:
    """A constant column, such as one `study_id` for the whole table, describes the dataset."""
    is_constant = column.id_count == 1 and len(column.ids) >= len(listing.items)
    return column.has_shared_ids and (_is_person(column) or not is_constant)


def _qualify_ids(columns: Iterable[_Column]) -> dict[str, list[str]]:
    """Each image's ids as `namespace:id`, in the order of `columns`."""
    identifiers: dict[str, list[str]] = defaultdict(list)
    covered: dict[str, set[str]] = defaultdict(set)
    for column in columns:
        # Two columns of one namespace on the same image are independent numberings.
        is_first = covered[column.namespace].isdisjoint(column.ids)
        prefix = column.namespace if is_first else column.key
        covered[column.namespace].update(column.ids)
        for path, ids in column.ids.items():
            identifiers[path] += (f"{prefix}:{value}" for value in sorted(ids))
    return identifiers


def _join_groups(identifiers: dict[str, list[str]]) -> dict[str, str]:
    """For each image, one identifier of the connected component that its identifiers are in."""
    if not identifiers:
        return {}
    from scipy.cluster.hierarchy import DisjointSet  # slow to import

    components = DisjointSet(value for values in identifiers.values() for value in values)
    for first, *non_label_keys in identifiers.values():
        for other in non_label_keys:
            components.merge(first, other)
    return {path: components[values[0]] for path, values in identifiers.items()}


def _find_sparse_column(columns: list[_Column], listing: ImageListing) -> _Column | None:
    """The main id column, if most images have no id. A `group` column may list exceptions only."""
    paths = {item.file.path for item in listing.items}
    required = [column for column in columns if _is_person(column)] or columns
    identified = paths & {path for column in required for path in column.ids}
    named = (column for column in required if column.namespace != _GROUP_NAMESPACE)
    return next(named, None) if 2 * len(identified) < len(paths) else None


def _note_ignored_columns(
    listing: ImageListing, table: LabelTable, candidates: list[_Column], groups: dict[str, str]
) -> None:
    """Name the columns with an id in several groups: person columns only, if there are groups."""
    headings = []
    for column in candidates:
        members = {(value, groups.get(p, p)) for p, ids in column.ids.items() for value in ids}
        if 1 < column.id_count < len(members) and (_is_person(column) or not groups):
            headings.append(table.headings[column.key])
    if headings:
        listing.notes.append(
            f"Several images share a {format_truncated_list(headings)}. Unless they stay in one "
            f"split, scores will be too high: add --group-column {shlex.quote(headings[0])}"
        )
