"""Which of a table's columns hold the labels."""

import re
from collections.abc import Sequence
from itertools import islice

from datasets_bd.errors import OptionError, format_truncated_list
from datasets_bd.layouts.names import get_class_key, parse_split_name, split_words
from datasets_bd.layouts.tables.groups import is_group_heading
from datasets_bd.layouts.tables.splits import FLAG_SPLITS
from datasets_bd.layouts.tables.table import LabelTable
from datasets_bd.layouts.tables.values import (
    get_distinct_values,
    is_flag_column,
    is_number,
    parse_flag,
)

LABEL_KEYS = ("label", "labels", "class", "classname", "category")
"""A column with one of these headings is the label, whatever others there are."""

_LABEL_HEADING = re.compile(
    r".*(label|class|categor|target|diagnos|species|breed|disease|variety|grade|finding).*|dx|tags"
)
_MEASUREMENT_HEADING = re.compile(
    r"age|width|height|size|bytes|[xy](min|max|1|2)|area|date|time(stamp)?|year|index|unnamed:"
    r"|k?fold|url|licen[cs]e|lat(itude)?|lon(gitude)?"
)


def is_likely_label(key: str) -> bool:
    return bool(_LABEL_HEADING.fullmatch(key))


def find_candidate_columns(table: LabelTable) -> list[str]:
    """Return the keys of the categorical columns, the most likely label first."""
    candidates: list[tuple[bool, bool, int, str]] = []
    for key, heading in table.headings.items():
        cells = [cell for cell in table.get_column(key) if cell]
        values = get_distinct_values(cells)
        is_numeric = all(map(is_number, values))
        has_fractions = is_numeric and any(re.search("[.,]", value) for value in values)
        is_categorical = (
            2 <= len(values) <= max(2, min(len(cells) / 2, 10 if has_fractions else len(cells)))
        )
        if is_likely_label(key):
            is_categorical = is_categorical or (len(values) >= 2 and not has_fractions)
        elif is_group_heading(key) or any(
            map(_MEASUREMENT_HEADING.fullmatch, split_words(heading))
        ):
            is_categorical = is_categorical and is_flag_column(cells) and not is_group_heading(key)
        is_split = key in FLAG_SPLITS or all(parse_split_name(v) is not None for v in values)
        if is_categorical and not is_split:
            candidates.append((not is_likely_label(key), is_numeric, len(candidates), key))
    return [key for *_, key in sorted(candidates)]


def select_label_columns(table: LabelTable, positive: str | None) -> list[str]:
    """One column of labels, or a column of 0 and 1 for each class. Empty if none could be."""
    if export_keys := table.export_label_keys:
        varying_keys = [k for k in export_keys if len(get_distinct_values(table.get_column(k))) > 1]
        return _select_equivalent_column(table, varying_keys or export_keys[:1])
    if explicit_keys := [key for key in LABEL_KEYS if key in table.headings]:
        return explicit_keys[:1]
    candidates = find_candidate_columns(table)
    flag_keys = [
        k for k in table.headings if k not in FLAG_SPLITS and is_flag_column(table.get_column(k))
    ]
    if len(flag_keys) > 1 and not any(
        _LABEL_HEADING.fullmatch(k) for k in candidates if k not in flag_keys
    ):
        rows = zip(*(table.get_column(key) for key in flag_keys), strict=True)
        is_one_hot = all(sum(map(bool, map(parse_flag, row))) == 1 for row in rows if any(row))
        only_flags = set(candidates) <= set(flag_keys) and not {"target", "dx"} & set(flag_keys)
        if is_one_hot or only_flags or get_class_key(positive or "") in flag_keys:
            return flag_keys
    return _select_equivalent_column(table, candidates)


def _select_equivalent_column(table: LabelTable, candidates: list[str]) -> list[str]:
    if all(
        are_equivalent_columns(table.get_column(candidates[0]), table.get_column(other))
        for other in candidates[1:]
    ):
        return candidates[:1]
    raise create_ambiguous_column_error(table, candidates)


def find_constant_label(table: LabelTable) -> str | None:
    """The label column of a table with one class: headed like a label, or the only column."""
    constant_keys = [
        key for key in table.headings if len(get_distinct_values(table.get_column(key))) == 1
    ]
    keys = constant_keys if len(table.headings) == 1 else filter(is_likely_label, constant_keys)
    return next(iter(keys), None)


def create_ambiguous_column_error(table: LabelTable, keys: list[str]) -> OptionError:
    headings = [table.headings[key] for key in keys]
    examples = ""
    if not any(table_file.has_header for table_file in table.table_files):
        contents = (
            f"{key} holds "
            f"{format_truncated_list(sorted(get_distinct_values(table.get_column(key))), 3)}"
            for key in keys
        )
        examples = f"No header names the columns: {'; '.join(islice(contents, 12))}. "
    return OptionError(
        f"The label in {table.format_filenames(*keys)} could be the column "
        f"{format_truncated_list(headings, 12)}. {examples}Choose with --label-column:",
        label_column=headings[0],
    )


def are_equivalent_columns(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two columns partition the rows identically, as a class's name and id do."""
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
