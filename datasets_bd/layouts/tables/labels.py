"""Images labelled by a table's column, or by a column of 0 and 1 for each class."""

from collections import defaultdict
from collections.abc import Collection

from datasets_bd.errors import OptionError
from datasets_bd.layouts.label_sets import assign_labels
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.names import LiteralLabels, get_class_key
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.columns import LABEL_KEYS
from datasets_bd.layouts.tables.label_cells import parse_label_cells
from datasets_bd.layouts.tables.table import LabelTable
from datasets_bd.layouts.tables.table_file import TableEntry, TableFile
from datasets_bd.layouts.tables.values import MAYBE_MISSING, parse_flag
from datasets_bd.layouts.unlabelled import is_placeholder, is_unlabelled_name
from datasets_bd.layouts.votes import VoteResult, count_votes
from datasets_bd.options import TEST, ReadOptions
from datasets_bd.sources.exclusion import escape_patterns, matches_label

_LabelledRows = list[tuple[TableEntry, list[str]]]


def read_labels(
    table: LabelTable, keys: list[str], resolver: ImageResolver, read_options: ReadOptions
) -> ImageListing:
    notes: list[str] = []
    rows = (
        _read_flag_columns(table, keys)
        if len(keys) > 1
        else _read_label_column(table, keys[0], read_options, notes)
    )
    rows, votes = _apply_votes(_drop_hidden_test_labels(rows, resolver))
    _reject_conflicting_tables(rows)
    labels_by_path: dict[str, set[str]] = defaultdict(set)
    for entry, labels in rows:
        labels_by_path[entry.image.path].update(labels)
    listing = assign_labels(labels_by_path, resolver, read_options.positive)
    votes.record_disagreements(listing)
    listing.notes += notes
    listing.label_columns = keys
    column = "a column for each class" if keys[1:] else f"the column '{table.headings[keys[0]]}'"
    used_files = dict.fromkeys(entry.table_file for entry, _ in rows)
    exports = [table_file.export for table_file in used_files if table_file.export]
    kind = f"a {exports[0].tool} export" if exports else "a table"
    listing.read_as = f"{kind}, by {column} in {table.format_filenames(*keys)}"
    listing.has_box_labels = any(keys[0] in export.region_keys for export in exports)
    listing.record_skipped(
        "table rows with no image", [row for s in used_files for row in s.missing_images]
    )
    return listing


def _read_label_column(
    table: LabelTable, key: str, read_options: ReadOptions, notes: list[str]
) -> _LabelledRows:
    # The table files of one dataset may use different headings for the column.
    cells = table.get_validated_column(key, *(LABEL_KEYS if key in LABEL_KEYS else ()))
    labels = parse_label_cells(cells, key, table.format_filenames(key), read_options)
    rows: _LabelledRows = []
    empty_entries = []
    for entry, cell, names in zip(table.entries, cells, labels, strict=True):
        if names is not None:
            _reject_possibly_missing_label(entry, cell, read_options)
            rows.append((entry, names))
        elif not cell:
            empty_entries.append(entry)
    # Where cells hold any number of labels, an empty one holds none.
    multilabel_files = {e.table_file for e, names in rows if names[1:] and not e.table_file.export}
    empty_entries = [entry for entry in empty_entries if entry.table_file in multilabel_files]
    is_text = not any(isinstance(cell, LiteralLabels) or cell.startswith("[") for cell in cells)
    if empty_entries and is_text and read_options.positive is None:
        rows += [(entry, []) for entry in empty_entries]
        notes.append(
            f"An empty cell of '{table.headings[key]}' is read as an image with no class "
            f"({len(empty_entries):,}). For an image that is not labelled yet, write NaN."
        )
    return rows


def _reject_possibly_missing_label(entry: TableEntry, cell: str, read_options: ReadOptions) -> None:
    if (
        cell in MAYBE_MISSING
        and not isinstance(cell, LiteralLabels)
        and cell != read_options.positive
        and not any(matches_label(pattern, cell) for pattern in read_options.exclude)
    ):
        raise OptionError(
            f"{entry.location} has the label '{cell}', which may mean that there is none. If it "
            "is a class, rename it. To leave those images out:",
            exclude=escape_patterns(cell),
        )


def _apply_votes(rows: _LabelledRows) -> tuple[_LabelledRows, VoteResult]:
    """Give each row that is one annotator's vote the majority's labels, and drop it if tied."""
    votes: dict[TableFile, dict[str, list[Collection[str]]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for entry, labels in rows:
        if entry.table_file.export and entry.table_file.export.has_votes:
            votes[entry.table_file][entry.image.path].append(labels)
    results = {table_file: count_votes(file_votes) for table_file, file_votes in votes.items()}
    decided_rows: _LabelledRows = []
    for entry, labels in rows:
        if entry.table_file not in results:
            decided_rows.append((entry, labels))
        elif (majority := results[entry.table_file].labels.get(entry.image.path)) is not None:
            decided_rows.append((entry, sorted(majority)))
    disagreements = {p: text for r in results.values() for p, text in r.disagreements.items()}
    return decided_rows, VoteResult(disagreements=disagreements)


def _read_flag_columns(table: LabelTable, keys: list[str]) -> _LabelledRows:
    rows = []
    for entry, *cells in zip(table.entries, *map(table.get_validated_column, keys), strict=True):
        marked = [
            table.headings[k] for k, cell in zip(keys, cells, strict=True) if parse_flag(cell)
        ]
        if any(cells) and not any(map(is_unlabelled_name, marked)):
            rows.append((entry, marked))
    return rows


def _drop_hidden_test_labels(rows: _LabelledRows, resolver: ImageResolver) -> _LabelledRows:
    """Drop the test rows if all have one placeholder label, such as a competition's -1."""
    test_flags = [
        TEST in (entry.table_file.get_split(entry.cells), resolver.get_split(entry.image))
        for entry, _ in rows
    ]
    values = {
        tuple(labels) for (_, labels), is_test in zip(rows, test_flags, strict=True) if is_test
    }
    if len(values) == 1 and all(v == "-1" or is_placeholder(v) for v in values.pop()):
        return [row for row, is_test in zip(rows, test_flags, strict=True) if not is_test]
    return rows


def _reject_conflicting_tables(rows: _LabelledRows) -> None:
    first_rows: dict[str, tuple[TableEntry, list[str]]] = {}
    for entry, labels in rows:
        earlier, earlier_labels = first_rows.setdefault(entry.image.path, (entry, labels))
        if earlier.table_file is not entry.table_file and {*map(get_class_key, earlier_labels)} != {
            *map(get_class_key, labels)
        }:
            raise OptionError(
                f"{earlier.location} and {entry.location} label {entry.image.name} differently. "
                "Name one table with --labels, or leave the second out:",
                exclude=escape_patterns(entry.table_file.file.path),
            )
