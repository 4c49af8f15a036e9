"""Whether the words after the path in a space-separated list are one label or several columns.

`golden retriever` is one label, and `0.33 poly` is two columns. `red apple` beside `green apple`
and `red pepper` could be either, so the table gets the columns of both variants, and no default.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from datasets_bd.layouts.names import get_class_key, is_split_name
from datasets_bd.layouts.tables.table_file import TableFile
from datasets_bd.layouts.tables.values import is_number

JOINED_HEADING = "joined"
"""The heading of the column that holds all the words, where they may be one label."""

_WORD = re.compile(r'"([^"]*)"|(\S+)')
_Splitter = Callable[[str], list[str]]


def split_spaced_columns(table_files: list[TableFile]) -> None:
    """Split the text after the path in place. Lists with the same header are split alike."""
    spaced_files = [table_file for table_file in table_files if table_file.is_path_first]
    for header in {
        heading
        for table_file in spaced_files
        if table_file.has_header
        for heading in table_file.headings[1:]
    }:
        _split_by_header(
            [table_file for table_file in spaced_files if table_file.headings[1:] == [header]],
            header,
        )
    _split_without_header([table_file for table_file in spaced_files if not table_file.has_header])


def _split_by_header(table_files: list[TableFile], header: str) -> None:
    """If a header of several words fits no columns, the files are marked as having no header."""
    if len(header.split()) < 2 or get_class_key(header) == "classname":
        return
    for splitter, width in _find_splitters(_count_texts(table_files)):
        for headings in (splitter(header), header.split()):
            if len(headings) == width:
                _replace_columns(table_files, splitter, headings)
                return
    for table_file in table_files:
        table_file.has_header = False


def _split_without_header(table_files: list[TableFile]) -> None:
    texts = _count_texts(table_files)
    if not (match := next(_find_splitters(texts), None)):
        return
    splitter, width = match
    rows = [cells for text in texts if len(cells := splitter(text)) == width]
    columns = [set(column) for column in zip(*rows, strict=True)]
    varying_columns = [column for column in columns if len(column) > 1]
    headings, joined_heading = [f"column{index + 2}" for index in range(width)], None
    if splits := [column for column in varying_columns if all(map(is_split_name, column))]:
        default_headings = ["label"] * 2 if width == 2 else headings
        headings = [
            "split" if c is splits[0] else h for c, h in zip(columns, default_headings, strict=True)
        ]
    elif splitter is _split_at_gaps or '"' in "".join(texts):
        pass  # the file itself marks the columns
    elif _is_one_label(varying_columns, len(rows)):
        if not any("label" in table_file.columns for table_file in table_files):
            return  # captions
        joined_heading = "label"
    elif not any(map(_are_measurements, varying_columns)):
        joined_heading = JOINED_HEADING
    _replace_columns(table_files, splitter, headings, joined_heading)


def _is_one_label(varied_columns: list[set[str]], text_count: int) -> bool:
    """Whether every column gives the same classes as the whole text, or one does and none is an id.

    `golden retriever`, `labrador retriever` and `german shepherd` are labels. `p1 cat`, `p2 cat`
    and `p3 dog` have the same structure, but their first column may be an id.
    """
    is_equivalent = [len(column) == text_count for column in varied_columns]
    has_ids = any(all(map(_has_digit, column)) for column in varied_columns)
    return all(is_equivalent) or (any(is_equivalent) and not has_ids)


def _count_texts(table_files: list[TableFile]) -> Counter[str]:
    return Counter(
        e.cells[1] for table_file in table_files for e in table_file.entries if len(e.cells) == 2
    )


def _find_splitters(texts: Counter[str]) -> Iterator[tuple[_Splitter, int]]:
    """Yield each splitter that gives nine in ten rows one width of two or more, with that width."""
    for splitter in (_split_at_gaps, _split_words, _split_off_codes):
        widths: Counter[int] = Counter()
        for text, row_count in texts.items():
            widths[len(splitter(text))] += row_count
        for width, row_count in widths.most_common(1):
            if width > 1 and 10 * row_count >= 9 * texts.total():
                yield splitter, width


def _replace_columns(
    table_files: list[TableFile],
    splitter: _Splitter,
    headings: list[str],
    joined_heading: str | None = None,
) -> None:
    """A row of another width gets empty cells, since any of its values could be misaligned."""
    for table_file in table_files:
        table_file.headings[1:] = filter(None, [*headings, joined_heading])
        table_file.columns = {
            get_class_key(name): i for i, name in enumerate(table_file.headings) if i
        }
        for entry in table_file.entries:
            cells = splitter(text := " ".join(entry.cells[1:]))
            entry.cells[1:] = cells if len(cells) == len(headings) else [""] * len(headings)
            entry.cells.extend([text] if joined_heading else [])


def _split_at_gaps(text: str) -> list[str]:
    return re.split(r"\s{2,}|\t", text)


def _split_words(text: str) -> list[str]:
    return [quoted or word for quoted, word in _WORD.findall(text)]


def _split_off_codes(text: str) -> list[str]:
    """Leading and trailing numbers, ids and splits are cells, around one of several words."""
    tokens = text.split()
    indices = [
        i for i, token in enumerate(tokens) if not (_has_digit(token) or is_split_name(token))
    ]
    if not indices:
        return tokens
    start, end = indices[0], indices[-1] + 1
    return [*tokens[:start], " ".join(tokens[start:end]), *tokens[end:]]


def _has_digit(token: str) -> bool:
    return any(map(str.isdecimal, token))


def _are_measurements(column: set[str]) -> bool:
    return all(map(is_number, column)) and not all(map(str.isdecimal, column))
