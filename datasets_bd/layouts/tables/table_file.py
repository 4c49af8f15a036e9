"""One file that names images: its header, its column of images, and each row's image."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.names import get_class_key, parse_split_name
from datasets_bd.layouts.resolver import ImageResolver, create_ambiguity_error
from datasets_bd.layouts.tables.label_cells import name_class_ids
from datasets_bd.layouts.tables.rows import read_rows
from datasets_bd.sources.file import IMAGE_SUFFIX, SourceFile
from datasets_bd.sources.text import NumberedRow

_PATH_HEADINGS = (
    *("path", "filepath", "imagepath", "filename", "file", "imagename", "image", "imageid"),
    *("img", "imgpath", "imgname", "idcode", "id", "name"),
)
_NUMBER = re.compile(r"-?[\d.]+([eE][-+]?\d+)?")
_parse_split_cell = lru_cache(parse_split_name)


@dataclass(frozen=True, slots=True)
class TableEntry:
    table_file: "TableFile"
    line: int
    cells: list[str]
    image: SourceFile

    @property
    def location(self) -> str:
        unit = "record" if self.table_file.export else "line"
        return f"{self.table_file.file.path}, {unit} {self.line},"


@dataclass(frozen=True)
class ExportMetadata:
    """What an annotation tool's format says about the table that it was converted to."""

    tool: str
    label_keys: Sequence[str]
    """The keys of the columns that could be the label. Empty if the format does not say."""
    region_keys: Collection[str] = ()
    """The keys of the columns that hold the classes of boxes or other regions."""
    has_votes: bool = False
    """Whether several rows for one image are the votes of its annotators."""
    notes: Sequence[str] = ()


@dataclass(eq=False)
class TableFile:
    file: SourceFile
    split: int | None
    """The split that its name stands for."""
    headings: list[str]
    columns: dict[str, int]
    """Each column's index by its heading's key, without the image column."""
    has_header: bool
    is_path_first: bool
    """Whether each row is a path and one cell of text, which may hold further columns."""
    entries: list[TableEntry] = field(default_factory=list)
    missing_images: list[str] = field(default_factory=list)
    """The rows whose image is not in the source."""
    deferred_error: DataError | None = None
    """An error in its rows, which is raised only if they are used."""
    export: ExportMetadata | None = None

    def get_split(self, cells: list[str]) -> int | None:
        """Return the split in a row's `split` column, or else that of the file."""
        index = self.columns.get("split", len(cells))
        return _parse_split_cell(cells[index]) if index < len(cells) else self.split


def read_table_file(
    file: SourceFile, resolver: ImageResolver, split: int | None
) -> TableFile | None:
    """None if no column names images."""
    rows, is_path_first = read_rows(file, resolver)
    column = _find_image_column(rows, resolver)
    if column is None:
        return None
    start, header = _find_header(rows, column, resolver)
    headings = header or _generate_headings(rows[start:], column)
    columns: dict[str, int] = {}
    for index, heading in enumerate(headings):
        if heading and index != column:
            columns.setdefault(get_class_key(heading), index)
    widths = Counter(len(cells) for _, cells in rows[start:])
    is_path_first = is_path_first and column == 0 and 2 * widths[2] > widths.total()
    table_file = TableFile(file, split, headings, columns, bool(header), is_path_first)
    for line, cells in rows[start:]:
        if cells != header:
            _add_row(table_file, line, cells, column, resolver)
    apply_class_names(table_file)
    return table_file


def apply_class_names(table_file: TableFile) -> None:
    """Replace the ids in the columns for which the file has `class_names`."""
    for heading, names in (table_file.file.class_names or {}).items():
        if (index := table_file.columns.get(get_class_key(heading))) is None:
            continue
        rows = [entry.cells for entry in table_file.entries if index < len(entry.cells)]
        try:
            labels = name_class_ids([cells[index] for cells in rows], names)
        except IndexError as error:
            table_file.deferred_error = DataError(
                f"{table_file.file.path} has the {heading} {error}, but only {len(names)} classes "
                f"are named ({format_truncated_list(names)}). Add the missing names."
            )
            continue
        for cells, label in zip(rows, labels, strict=True):
            cells[index] = label


def _add_row(
    table_file: TableFile, line: int, cells: list[str], column: int, resolver: ImageResolver
) -> None:
    name = cells[column] if column < len(cells) else ""
    location = f"{table_file.file.path}, line {line},"
    other_cells = cells[:column] + cells[column + 1 :]
    split = table_file.get_split(cells)
    candidates = resolver.find_candidates(name, table_file.file, split, other_cells) if name else []
    if not candidates:
        table_file.missing_images.append(f"{name[:100] or 'no path'} (line {line})")
        return
    table_file.entries.append(TableEntry(table_file, line, cells, candidates[0]))
    if len(candidates) > 1:
        table_file.deferred_error = table_file.deferred_error or create_ambiguity_error(
            location, name, candidates
        )
    if any(cells[len(table_file.headings) :]):
        table_file.deferred_error = table_file.deferred_error or DataError(
            f"{location} has more cells than the header. Put quotes around a value that holds "
            "the separator."
        )


def _find_image_column(rows: list[NumberedRow], resolver: ImageResolver) -> int | None:
    """The column that names the most images. A row counter may name them too, by chance."""
    values: dict[int, set[str]] = defaultdict(set)
    for _, cells in rows:
        for index, cell in enumerate(cells):
            values[index].add(cell)
    counts = {index: sum(map(resolver.has_basename, cells)) for index, cells in values.items()}
    max_count = max(counts.values(), default=0)

    def rank_column(index: int) -> tuple[bool, int, int]:
        leading_keys = [get_class_key(cells[index]) for _, cells in rows[:20] if index < len(cells)]
        ranks = [_PATH_HEADINGS.index(key) for key in leading_keys if key in _PATH_HEADINGS]
        is_counter = all(cell.isdecimal() for cell in values[index] if resolver.has_basename(cell))
        return (
            is_counter,
            min(ranks, default=len(_PATH_HEADINGS) + ("" in leading_keys)),
            -counts[index],
        )

    return min(
        (index for index, n in counts.items() if n and 2 * n >= max_count),
        key=rank_column,
        default=None,
    )


def _find_header(
    rows: list[NumberedRow], column: int, resolver: ImageResolver
) -> tuple[int, list[str]]:
    """Return the index of the first data row, and the header if any. A title may precede it."""
    wide_rows = [(index, cells) for index, (_, cells) in enumerate(rows) if column < len(cells)]
    for index, cells in wide_rows[:20]:
        if (
            get_class_key(cells[column]) in _PATH_HEADINGS
            and len(cells) >= len(wide_rows[-1][1]) / 2
        ):
            return index + 1, cells
    first, data = next(
        (index, cells) for index, cells in wide_rows if resolver.has_basename(cells[column])
    )
    for index, cells in reversed([row for row in wide_rows[:20] if row[0] < first]):
        is_filename = IMAGE_SUFFIX.search(cells[column]) or re.search(r"\d", cells[column])
        if not is_filename and sum(map(bool, cells)) >= sum(map(bool, data)) - (not cells[0]):
            return index + 1, cells
    return 0, []


def _generate_headings(rows: list[NumberedRow], column: int) -> list[str]:
    """With no header, the label is the one other column, or the one that only numbers follow."""
    width = max(len(cells) for _, cells in rows)
    other_columns = [index for index in range(width) if index != column]
    text_columns = []
    for index in other_columns:
        values = [cells[index] for _, cells in rows if index < len(cells) and cells[index]]
        if 2 * sum(bool(_NUMBER.fullmatch(value)) for value in values) < len(values):
            text_columns.append(index)
    headings = [f"column{index + 1}" for index in range(width)]
    if text_columns == other_columns[:1] != [] or (
        len(other_columns) in (1, 5) and not text_columns
    ):  # 5: it and a box
        if text_columns or other_columns[0] > column:  # a number before the image is its id
            headings[other_columns[0]] = "label"
    elif len(other_columns) == 4 and not text_columns:
        return [""] * width  # a box
    return headings
