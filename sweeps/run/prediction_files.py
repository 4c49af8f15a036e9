"""Read another model's predictions from a CSV file, and match them to a source's images."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from analysis.formatting.tabular import escape_csv_formula
from analysis.statistics.metrics import FloatArray
from datasets_bd import DataError
from datasets_bd.errors import format_truncated_list
from datasets_bd.layouts.names import get_class_key
from datasets_bd.sources.text import NumberedRow, decode_text, parse_csv
from datasets_bd.store.label_text import split_label
from sweeps.errors import SweepError
from trainables.metrics import NO_CLASS
from trainables.specs.cell import IndexArray
from trainables.tasks import LABEL_SEPARATOR, TaskKind

PREDICTION_SUFFIXES = (".csv", ".tsv")

_PATH_HEADINGS = ("path", "filepath", "imagepath", "filename", "file", "image")
_PREDICTED_HEADINGS = ("predicted", "prediction", "predictedclass", "predictedlabel")
_UNKNOWN, _ERROR = "unknown", "error"
_NO_CLASS_ADVICE = {
    "multiclass": f"or {_UNKNOWN} for none of them",
    "multilabel": f"separated by {LABEL_SEPARATOR!r}, or an empty cell for none of them",
}
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_MAX_TITLE_ROWS = 20


@dataclass(frozen=True, eq=False)
class ModelOutputs:
    """One row for each image. Classes are those of the evaluation's first model."""

    predicted: IndexArray
    """`NO_CLASS` where the model predicted something else. Multi-label ones are a 0/1 matrix."""
    probabilities: FloatArray | None
    flagged: NDArray[np.bool_] | None
    """Whether the model flagged the image as unknown. None if it cannot."""


def match_classes(names: Sequence[str], classes: Sequence[str]) -> IndexArray:
    """Return each name's index in `classes`, or `NO_CLASS`. Case and separators are ignored."""
    by_name = {name: index for index, name in enumerate(classes)}
    by_key = {get_class_key(name): index for name, index in by_name.items()}
    indices = {
        name: by_name.get(name, by_key.get(get_class_key(name), NO_CLASS)) for name in set(names)
    }
    return np.array([indices[name] for name in names], np.int64)


def select_class_columns[T: np.number[Any]](
    values: NDArray[T], names: Sequence[str], classes: Sequence[str]
) -> NDArray[T]:
    """Convert a matrix with a column for each of `names` to one for `classes`, with 0 for none."""
    indices = match_classes(names, classes)
    selected = np.zeros((len(values), len(classes)), values.dtype)
    for column in np.flatnonzero(indices != NO_CLASS):
        np.maximum(
            selected[:, indices[column]], values[:, column], out=selected[:, indices[column]]
        )
    return selected


@dataclass(frozen=True, eq=False)
class PredictionFile:
    path: Path
    header: list[str]
    rows: list[NumberedRow]
    path_column: int
    predicted_column: int

    @classmethod
    def read_from(cls, path: Path, encoding: str | None = None) -> "PredictionFile":
        try:
            text = decode_text(path.read_bytes(), encoding)
        except (FileNotFoundError, IsADirectoryError) as error:
            raise SweepError(f"There is no file {path}.") from error
        except (UnicodeError, LookupError) as error:
            raise SweepError(
                f"{path} is not {encoding or 'UTF-8'} text ({error}). Save it as UTF-8, or give "
                "its --encoding."
            ) from error
        for separator in ",;\t|":
            rows = parse_csv(text, separator, str(path))
            if header := _find_header(rows):
                return cls(path, header[0], list(rows), *header[1:])
        raise SweepError(
            f"{path} needs a header with the columns path and predicted, as `bdsweep predict` "
            "writes."
        )

    def get_outputs(
        self,
        image_paths: Sequence[str],
        selected: IndexArray,
        classes: Sequence[str],
        other_classes: Sequence[str],
        task_kind: TaskKind = "multiclass",
    ) -> ModelOutputs:
        """Return the predictions for the `selected` indices of `image_paths`.

        A prediction may also be one of `other_classes`, or the word "unknown". A multi-label one
        lists any number of them.
        """
        matches = self._match_rows(image_paths, task_kind)
        if missing := [image_paths[index] for index in selected if index not in matches]:
            raise SweepError(
                f"{self.path} has predictions for {len(selected) - len(missing):,} of the "
                f"{len(selected):,} images to score, and a paired test needs all. Add a row for "
                f"{format_truncated_list(missing, 3)}."
            )
        rows = [self._select_row(matches[index], image_paths[index]) for index in selected]
        names = [
            (row_index, name)
            for row_index, (_, cells) in enumerate(rows)
            for name in split_label(_get_cell(cells, self.predicted_column), task_kind)
        ]
        row_indices, labels = np.array([i for i, _ in names], np.int64), [n for _, n in names]
        predicted = match_classes(labels, classes)
        is_other = predicted == NO_CLASS
        is_valid = ~is_other | (match_classes(labels, [*other_classes, _UNKNOWN]) != NO_CLASS)
        if not is_valid.all():
            row_index, label = names[int(is_valid.argmin())]
            raise SweepError(
                f"{self.path}, line {rows[row_index][0]}, predicts {label!r}, which is not a "
                f"class. Use {format_truncated_list(classes)}, {_NO_CLASS_ADVICE[task_kind]}."
            )
        flagged = self._read_flags(rows)
        if task_kind == "multilabel":
            decisions = np.zeros((len(rows), len(classes)), np.int64)
            decisions[row_indices[~is_other], predicted[~is_other]] = 1
            predicted = decisions
        elif is_other.any():
            flagged = is_other if flagged is None else is_other | flagged
        return ModelOutputs(predicted, self._read_probabilities(rows, classes), flagged)

    def _has_prediction(self, cells: list[str], task_kind: TaskKind) -> bool:
        """An empty multi-label prediction means no label, unless the row has an `error`."""
        if _get_cell(cells, self.predicted_column):
            return True
        if task_kind == "multiclass":
            return False
        error_column = self._find_column(_ERROR)
        return error_column is None or not _get_cell(cells, error_column)

    def _find_column(self, key: str) -> int | None:
        return next((i for i, text in enumerate(self.header) if get_class_key(text) == key), None)

    def _match_rows(
        self, image_paths: Sequence[str], task_kind: TaskKind
    ) -> dict[int, list[NumberedRow]]:
        """A row matches the image whose path ends with the row's, or is the end of the row's."""
        by_path = {_split_path(path): index for index, path in enumerate(image_paths)}
        by_suffix = defaultdict(list)
        for parts, index in by_path.items():
            for suffix in _iter_suffixes(parts):
                by_suffix[suffix].append(index)
        matches = defaultdict(list)
        for line, cells in self.rows:
            parts = _split_path(name := _get_cell(cells, self.path_column))
            indices = [by_path[suffix] for suffix in _iter_suffixes(parts) if suffix in by_path]
            indices = indices[:1] or by_suffix.get(parts, [])
            if len(indices) > 1:
                candidates = format_truncated_list(sorted(image_paths[i] for i in indices), 3)
                raise SweepError(
                    f"{self.path}, line {line}: {name} may be any of {candidates}. Include the "
                    "directories in the paths."
                )
            if indices and self._has_prediction(cells, task_kind):
                matches[indices[0]].append((line, cells))
        return matches

    def _select_row(self, rows: list[NumberedRow], image_path: str) -> NumberedRow:
        first, *others = rows
        for line, cells in others:
            if _get_cell(cells, self.predicted_column) != _get_cell(
                first[1], self.predicted_column
            ):
                raise SweepError(
                    f"{self.path}, lines {first[0]} and {line}, give different predictions for "
                    f"{image_path}. Keep only the rows of this source, one for each image."
                )
        return first

    def _read_flags(self, rows: list[NumberedRow]) -> NDArray[np.bool_] | None:
        if (column := self._find_column(_UNKNOWN)) is None:
            return None
        values = [(line, _get_cell(cells, column)) for line, cells in rows]
        if not any(value for _, value in values):
            return None
        for line, value in values:
            if value.lower() not in _FLAGS:
                raise SweepError(
                    f"{self.path}, line {line}, has {value!r} in the column {_UNKNOWN}. Use true "
                    "or false."
                )
        return np.array([_FLAGS[value.lower()] for _, value in values])

    def _read_probabilities(
        self, rows: list[NumberedRow], classes: Sequence[str]
    ) -> FloatArray | None:
        """Return None unless every class has a column `p_CLASS`."""
        columns = [
            i for i, heading in enumerate(self.header) if heading[:2].lower() in ("p_", "p ")
        ]
        indices = match_classes(classes, [self.header[column][2:] for column in columns])
        if (indices == NO_CLASS).any():
            return None
        probabilities = np.full((len(rows), len(classes)), np.nan, np.float32)
        for values, (line, cells) in zip(probabilities, rows, strict=True):
            texts = [_get_cell(cells, columns[index]) for index in indices]
            with suppress(ValueError):
                values[:] = [float(text.replace(",", ".")) for text in texts]
            if not ((values >= 0) & (values <= 1)).all():
                raise SweepError(
                    f"{self.path}, line {line}, has {format_truncated_list(map(repr, texts))} in "
                    "its p_ columns. Use probabilities from 0 to 1, or remove those columns."
                )
        return probabilities


def _find_header(rows: Iterator[NumberedRow]) -> tuple[list[str], int, int] | None:
    """Consume `rows` up to the header. Return it, with its path and prediction columns."""
    with suppress(DataError):  # the separator is another one
        for _, cells in islice(rows, _MAX_TITLE_ROWS):
            keys = [get_class_key(cell) for cell in cells]
            paths, predictions = (
                [keys.index(heading) for heading in headings if heading in keys]
                for headings in (_PATH_HEADINGS, _PREDICTED_HEADINGS)
            )
            if paths and predictions:
                return cells, paths[0], predictions[0]
    return None


def _get_cell(cells: list[str], column: int) -> str:
    """Return the cell's text, without the apostrophe that `predict` puts before a formula."""
    text = cells[column] if column < len(cells) else ""
    return text[1:] if text and escape_csv_formula(text[1:]) == text else text


def _split_path(path: str) -> tuple[str, ...]:
    parts = unicodedata.normalize("NFC", path).replace("\\", "/").split("/")
    return tuple(part for part in parts if part not in ("", "."))


def _iter_suffixes(parts: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Longest first."""
    return (parts[start:] for start in range(len(parts)))
