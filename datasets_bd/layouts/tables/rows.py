"""A CSV file, a text list or JSON records, as rows of cells."""

import io
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from datasets_bd.errors import DataError
from datasets_bd.layouts.json_records import read_json_records
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.sources.file import IMAGE_EXTENSIONS, SourceFile
from datasets_bd.sources.text import NumberedRow, parse_csv

MAX_CELLS = 10_000_000
SAMPLE_ROWS = 200

_PATH_FIRST = re.compile(rf"(.+?\.(?:{IMAGE_EXTENSIONS})|\S+)(?:\s+(.*))?", re.IGNORECASE)
_NUMBERS = re.compile(r"[-\d.\s]+")
_BOX_AFTER_LABEL = re.compile(r"\S+(\s+[-\d.]+){4,}")


def read_rows(file: SourceFile, resolver: ImageResolver) -> tuple[list[NumberedRow], bool]:
    """The rows that are not empty, and whether they are a path followed by space-separated text.

    A wide table whose first rows name no image gives no rows.
    """
    if file.name.lower().endswith((".json", ".jsonl", ".ndjson")):
        return _collect_rows(_parse_json(file), file), False
    text = file.read_text()
    dialects: list[Callable[[str], Iterator[NumberedRow]]] = [
        *(partial(parse_csv, separator=separator, filename=file.path) for separator in ",;\t|"),
        _parse_path_first,
        _parse_whitespace,
        partial(parse_csv, separator=" ", filename=file.path),  # R quotes its paths
    ]
    scores = [_score_dialect(dialect(text[:1_000_000]), file, resolver) for dialect in dialects]
    best = max(range(len(scores)), key=lambda index: scores[index][:2])
    image_count, _, width = scores[best]
    rows = [] if width > 100 and not image_count else _collect_rows(dialects[best](text), file)
    return rows, dialects[best] is _parse_path_first


def check_cell_count(cell_count: int, file: SourceFile) -> None:
    if cell_count > MAX_CELLS:
        raise DataError(f"{file.path} is over the limit of {MAX_CELLS:,} cells for a table.")


def _score_dialect(
    rows: Iterator[NumberedRow], file: SourceFile, resolver: ImageResolver
) -> tuple[int, int, int]:
    """Return a sample's image count, its row count at the modal width, and that width."""
    sample = []
    try:
        for _, cells in islice(rows, SAMPLE_ROWS):
            sample.append(cells)
    except DataError:
        pass  # the whole file is read later, which raises the error
    widths = Counter(len(cells) for cells in sample if len(cells) > 1)
    width, regular_row_count = widths.most_common(1)[0] if widths else (1, 0)
    distinct_cells = {cell for cells in sample for cell in cells[:100]}
    names = {
        cell
        for cell in distinct_cells
        if resolver.has_basename(cell) and resolver.find_candidates(cell, file)
    }
    return (
        min(len(names), sum(not names.isdisjoint(cells) for cells in sample)),
        regular_row_count,
        width,
    )


def _collect_rows(rows: Iterable[NumberedRow], file: SourceFile) -> list[NumberedRow]:
    collected, cell_count = [], 0
    for row in rows:
        cell_count += len(row[1]) + 2  # a row costs memory too
        check_cell_count(cell_count, file)
        collected.append(row)
    return collected


def _parse_whitespace(text: str) -> Iterator[NumberedRow]:
    for line_number, line in enumerate(io.StringIO(text), start=1):
        if cells := line.split(maxsplit=1000):
            yield line_number, cells


def _parse_path_first(text: str) -> Iterator[NumberedRow]:
    """Lines of `path label`, where either may hold spaces and numbers may follow."""
    for line_number, line in enumerate(io.StringIO(text), start=1):
        if (match := _PATH_FIRST.fullmatch(line.strip()[:2000])) and not line.startswith("#"):
            remainder = match[2] or ""
            has_separate_cells = (
                not remainder
                or _NUMBERS.fullmatch(remainder)
                or _BOX_AFTER_LABEL.fullmatch(remainder)
            )
            yield (
                line_number,
                [match[1], *(remainder.split() if has_separate_cells else [remainder])],
            )


def _parse_json(file: SourceFile) -> Iterator[NumberedRow]:
    """The header comes first, and grows as records bring new keys."""
    header: list[str] = []
    known_keys: set[str] = set()
    yield 0, header
    for line_number, (_, record) in enumerate(read_json_records(file), start=1):
        header += [key for key in record if key not in known_keys]
        known_keys.update(record)
        yield line_number, [record.get(key, "") for key in header]
