"""The files beside the images that name them, read as one table."""

import io
import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from datasets_bd.errors import (
    DataError,
    EncodingError,
    OptionError,
    format_suggestion,
    format_truncated_list,
)
from datasets_bd.layouts.names import get_class_key, parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.spaces import split_spaced_columns
from datasets_bd.layouts.tables.table_file import (
    ExportMetadata,
    TableEntry,
    TableFile,
    read_table_file,
)
from datasets_bd.layouts.tables.values import is_flag_column
from datasets_bd.options import UNUSED
from datasets_bd.sources.exclusion import escape_patterns
from datasets_bd.sources.file import IMAGE_SUFFIX, MAX_TEXT_BYTES, READ_ERRORS, SourceFile
from datasets_bd.sources.outputs import is_output_table

_SUPPORTED_SUFFIXES = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson")
_UNSUPPORTED_SUFFIXES = (".xlsx", ".ods", ".xml")
_NOT_LABELS = re.compile(r".*submission.*|(readme|licen[cs]e).*|(classes|words|wnids)\.txt")
_WORKBOOK_TEXT = re.compile(r"(Strings|sheet1|content)\.xml")
_SAMPLE_BYTES = 20 * 10**6


@dataclass(frozen=True)
class LabelTable:
    table_files: list[TableFile]

    @cached_property
    def entries(self) -> list[TableEntry]:
        return [entry for table_file in self.table_files for entry in table_file.entries]

    @cached_property
    def headings(self) -> dict[str, str]:
        """Each column's heading by its key, without the columns of images."""
        return {
            key: table_file.headings[index]
            for table_file in self.table_files
            for key, index in table_file.columns.items()
        }

    @property
    def exports(self) -> list[ExportMetadata]:
        return [table_file.export for table_file in self.table_files if table_file.export]

    @property
    def export_label_keys(self) -> list[str]:
        """The keys of the columns that an annotation tool wrote its labels to."""
        return list(dict.fromkeys(key for export in self.exports for key in export.label_keys))

    def get_column(self, *keys: str) -> list[str]:
        """Return a column, from the first of `keys` that each file has. Empty where it has none."""
        values: list[str] = []
        for table_file in self.table_files:
            index = next(
                (table_file.columns[key] for key in keys if key in table_file.columns), None
            )
            cells = (entry.cells for entry in table_file.entries)
            values += (
                row[index] if index is not None and index < len(row) else "" for row in cells
            )
        return values

    def get_validated_column(self, *keys: str) -> list[str]:
        """Like `get_column`, but raise any deferred error of the column's files."""
        for table_file in self.table_files:
            if table_file.deferred_error and not table_file.columns.keys().isdisjoint(keys):
                raise table_file.deferred_error
        return self.get_column(*keys)

    def resolve_column_key(self, heading: str, option: str) -> str:
        """The column that the user names with an option: by its heading, or counted from 1."""
        if get_class_key(heading) in self.headings:
            return get_class_key(heading)
        numbered = {
            k for s in self.table_files for k, i in s.columns.items() if str(i + 1) == heading
        }
        if len(numbered) == 1:
            return numbered.pop()
        if not self.headings:
            raise DataError(f"No table names the images, so {option} has no use. Give --labels.")
        hint = format_suggestion(heading, self.headings.values())
        raise DataError(f"There is no column '{heading}' in {self.format_filenames()}. {hint}")

    def resolve_label_keys(self, headings: str) -> list[str]:
        """The column that `--label-column` names, or the 0/1 columns in a comma-separated list."""
        is_list = "," in headings and get_class_key(headings) not in self.headings
        names = [name.strip() for name in headings.split(",")] if is_list else [headings]
        keys = [self.resolve_column_key(name, "--label-column") for name in names]
        for key in keys if is_list else ():
            if not is_flag_column(self.get_column(key)):
                raise DataError(
                    f"--label-column lists several columns, but '{self.headings[key]}' holds "
                    "values other than 0 and 1. Name one column of labels, or only 0/1 columns."
                )
        return keys

    def format_filenames(self, *keys: str) -> str:
        """The files that have one of these columns, or all, for a message."""
        matching_files = (
            s for s in self.table_files if not keys or not s.columns.keys().isdisjoint(keys)
        )
        return format_truncated_list(
            (table_file.file.path.split("/", 1)[-1] for table_file in matching_files), 3
        )


def is_label_table(file: SourceFile) -> bool:
    """Whether its name says that it holds the labels."""
    return file.name.lower() in ("labels.csv", "labels.tsv") and not is_output_table(file)


def read_table(
    label_files: list[SourceFile],
    other_files: list[SourceFile],
    resolver: ImageResolver,
    split_list_paths: Mapping[str, int],
    exports: list[TableFile],
    has_label_files: bool,
) -> LabelTable:
    """Read `label_files`, and without `has_label_files` the `other_files` that refer to the images.

    Files that are named after a split, or are in `split_list_paths`, are always read.
    `exports` are already read.
    """
    stems = {image.stem for image in resolver.images}
    table_files = [
        _read_required_file(file, resolver, parse_split_name(file.stem)) for file in label_files
    ]
    for file in other_files:
        name, split = (
            file.name.lower(),
            split_list_paths.get(file.path, parse_split_name(file.stem)),
        )
        is_sidecar = file.stem in stems and name.endswith((".txt", ".json", ".xml"))
        if file in label_files or is_sidecar or _NOT_LABELS.fullmatch(name):
            continue
        is_candidate = name.endswith(_SUPPORTED_SUFFIXES + _UNSUPPORTED_SUFFIXES) and (
            split is not None or not has_label_files
        )
        if is_candidate and (table_file := _read_optional_file(file, resolver, split)):
            table_files.append(table_file)
    split_spaced_columns(table_files)
    if not has_label_files:
        table_files = _drop_auxiliary_lists(table_files, resolver)
    return LabelTable(exports + table_files)


def _read_file(file: SourceFile, resolver: ImageResolver, split: int | None) -> TableFile | None:
    if file.name.lower().endswith(_UNSUPPORTED_SUFFIXES):
        raise DataError(f"{file.path} is in a format that bdsweep does not read. Save it as CSV.")
    if is_output_table(file):
        return None
    table_file = read_table_file(file, resolver, split)
    return table_file if table_file and table_file.entries else None


def _read_required_file(file: SourceFile, resolver: ImageResolver, split: int | None) -> TableFile:
    if table_file := _read_file(file, resolver, split):
        return table_file
    example = resolver.images[0].path.removeprefix(f"{file.directory}/")
    cause = f"No row of {file.path} labels an image that is there, such as {example}."
    if not is_label_table(file):
        raise DataError(f"{cause} Check --labels.")
    raise OptionError(
        f"{cause} Correct its paths, or use the directories:",
        exclude=escape_patterns(file.path),
        labels=None,
    )


def _read_optional_file(
    file: SourceFile, resolver: ImageResolver, split: int | None
) -> TableFile | None:
    try:
        table_file = _read_file(file, resolver, split)
    except EncodingError:
        if split is None and _is_prose(file, resolver):
            return None
        raise
    except DataError as error:
        if 4 * _estimate_referenced_images(file, resolver) < len(resolver.images):
            return None
        raise OptionError(
            f"{error} It names the images, so it may hold their labels. If it does not:",
            exclude=escape_patterns(file.path),
        ) from error
    if table_file and 2 * len(table_file.entries) >= min(
        len(table_file.missing_images), len(resolver.images)
    ):
        if _holds_no_classes(table_file, resolver):
            del table_file.columns["label"]
        return table_file
    return None


def _holds_no_classes(table_file: TableFile, resolver: ImageResolver) -> bool:
    """Whether every row has a different "label", as checksums, captions and class lists do."""
    labels = LabelTable([table_file]).get_column("label")
    has_split = (
        table_file.split is not None or resolver.get_split(table_file.entries[0].image) != UNUSED
    )
    is_short = 2 * len(labels) <= len(resolver.images) and not (
        has_split or table_file.missing_images
    )
    is_conclusive = is_short or (len(labels) > 8 and not has_split)
    return "label" in table_file.columns and is_conclusive and 1 < len(labels) == len(set(labels))


def _drop_auxiliary_lists(table_files: list[TableFile], resolver: ImageResolver) -> list[TableFile]:
    """Drop short lists, such as one of blurred images, if another table covers most images."""
    sizes = Counter(image.directory for image in resolver.images)
    directories_by_schema: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for table_file in table_files:
        directories_by_schema[tuple(table_file.columns)] |= {
            e.image.path: e.image.directory for e in table_file.entries
        }
    complete_schemas = {
        columns
        for columns, directories in directories_by_schema.items()
        if 2 * len(directories) > sum(sizes[directory] for directory in set(directories.values()))
    }
    if not any(complete_schemas):
        return table_files
    return [
        table_file
        for table_file in table_files
        if tuple(table_file.columns) in complete_schemas or table_file.split is not None
    ]


def _is_prose(file: SourceFile, resolver: ImageResolver) -> bool:
    """Whether `file` is a .txt file with no image name, such as a description of the dataset."""
    return file.name.lower().endswith(".txt") and not any(
        IMAGE_SUFFIX.search(token) or resolver.has_basename(token)
        for cell in _extract_cells(file)
        for token in (cell, cell.rpartition(" ")[0], *cell.split())
    )


def _estimate_referenced_images(file: SourceFile, resolver: ImageResolver) -> int:
    """Estimate how many images `file` names, when it cannot be read as a table."""
    return sum(resolver.has_basename(cell) for cell in _extract_cells(file) if not cell.isdecimal())


def _extract_cells(file: SourceFile) -> set[str]:
    """Split an unreadable file at any delimiter. The result only decides whether to report it."""
    data = b""
    with suppress(DataError, NotImplementedError, *READ_ERRORS):
        if file.read_bytes(4) == b"PK\3\4":
            workbook = zipfile.ZipFile(io.BytesIO(file.read_bytes(MAX_TEXT_BYTES)))
            members = list(filter(_WORKBOOK_TEXT.search, workbook.namelist()))
            data = b"".join(workbook.open(name).read(_SAMPLE_BYTES) for name in members[:3])
        else:
            data = file.read_ascii_prefix(_SAMPLE_BYTES)
    return {cell.strip() for cell in re.split(r"[<>\"',;|\t\r\n]", data.decode(errors="replace"))}
