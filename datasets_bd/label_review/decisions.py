"""Read the decisions in a review's CSV file, as its page, a spreadsheet or an editor saved it."""

import hashlib
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from datasets_bd.errors import DataError, format_suggestion
from datasets_bd.layouts.names import get_class_key
from datasets_bd.layouts.tables.values import is_number, strip_decimal_zero
from datasets_bd.options import LABEL_SEPARATOR, TaskKind
from datasets_bd.preparation.corrections.storage import SourceImage
from datasets_bd.sources.text import decode_text, parse_csv
from datasets_bd.store.label_text import NO_CLASS, describe_label, join_classes

_DECISION_KEYWORDS = ("keep", "drop", "relabel")


@dataclass(frozen=True)
class ReviewRow:
    location: str
    """The file and line number, as a prefix for error messages."""
    id: str
    path: str
    label: str
    suggested: str
    decision: str


@dataclass(frozen=True)
class ReviewImage:
    """An image file as it appears in a review."""

    index: int
    """Its manifest row. The files that corrections leave out follow the last row."""
    content_id: str
    id: str
    """`content_id`, with a suffix for the second and later of identical files."""
    path: str
    source_label: str
    label: str | None
    """None if corrections leave the file out."""
    confirmed: bool
    """The user has kept or chosen `label`."""

    @property
    def last_label(self) -> str:
        return self.source_label if self.label is None else self.label


def compute_image_id(image: SourceImage) -> str:
    """The prefix keeps a spreadsheet from parsing the id as a number."""
    return f"photo-{hashlib.sha256(f'{image.digest} {image.label}'.encode()).hexdigest()[:12]}"


def spell_empty_label(classes: Sequence[str]) -> str:
    """Return how a suggestion or a decision says that a multi-label image has no class."""
    return LABEL_SEPARATOR if NO_CLASS in classes else NO_CLASS


def read_review(path: Path) -> list[ReviewRow]:
    """Read the rows below the header. Only `decision`, and `id` or `path`, are required."""
    try:
        text = decode_text(path.read_bytes())
    except OSError as error:
        raise DataError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise DataError(
            f"{path} is not UTF-8 text ({error}). Save it as UTF-8 ('CSV UTF-8' in Excel)."
        ) from error
    for separator in ",;\t":
        if (rows := _parse_rows(path, text, separator)) is not None:
            return rows
    raise DataError(
        f"{path} has no header with `decision`, and `id` or `path`. "
        "Give the file of `bdsweep data check`, saved as CSV in UTF-8."
    )


def _parse_rows(path: Path, text: str, separator: str) -> list[ReviewRow] | None:
    """Return None if no row is a header when split at `separator`."""
    header, rows = list[str](), []
    try:
        for line_number, cells in parse_csv(text, separator, str(path)):
            location = f"{path}, line {line_number}"
            headings = [cell.casefold() for cell in cells]
            if "decision" in headings and {"id", "path"} & set(headings):
                header = headings
                if header.count("decision") > 1:
                    raise DataError(f"{location} has two columns called `decision`. Delete one.")
            elif header:
                if any(cells[len(header) :]):
                    raise DataError(f"{location} does not fit the header. Check its quotes.")
                cells_by_heading = dict(zip(header, cells, strict=False))
                keys = ("id", "path", "label", "suggested", "decision")
                rows.append(ReviewRow(location, *(cells_by_heading.get(key, "") for key in keys)))
    except DataError:
        if header:
            raise
    return rows if header else None


class DecisionResolver:
    """Resolves review rows to images and their new labels."""

    def __init__(
        self, images: Sequence[ReviewImage], classes: Sequence[str], task_kind: TaskKind
    ) -> None:
        """`images` holds every file of the source, dropped or not."""
        self._classes, self._is_multilabel = classes, task_kind == "multilabel"
        self._by_id = {image.id: image for image in images}
        self._by_path = {_normalize_path(image.path): image for image in images}
        self._by_key: defaultdict[str, list[str]] = defaultdict(list)
        for name in classes:
            self._by_key[_normalize_class_name(name)].append(name)

    def find_image(self, row: ReviewRow) -> ReviewImage | None:
        """Return the row's image. The id selects the content, the path one of identical files."""
        paths = (_normalize_path(row.path), _normalize_path(row.path.removeprefix("'")))
        by_path = next((self._by_path[path] for path in paths if path in self._by_path), None)
        if not row.id or (by_path and row.id.casefold().startswith(by_path.content_id)):
            return by_path
        return self._by_id.get(row.id.casefold())

    def read_labels(self, rows: Sequence[ReviewRow]) -> dict[int, str | None]:
        """The decided label by `ReviewImage.index`. None drops the file."""
        labels: dict[int, str | None] = {}
        first_decisions: dict[int | str, tuple[ReviewRow, str | None]] = {}
        for row in rows:
            if (image := self.find_image(row)) is None:
                continue
            if not row.decision:
                self._check_label_unedited(row, image)
                continue
            label = labels[image.index] = self._parse_decision(row, image)
            # Identical files are dropped one by one, but share their label.
            keys: list[int | str] = [image.index, image.content_id]
            for key in keys[:1] if label is None else keys:
                first_row, first_label = first_decisions.setdefault(key, (row, label))
                if first_label != label:
                    raise DataError(
                        f"{row.location} has a different decision for the same image as "
                        f"{first_row.location}. Make them agree."
                    )
        return labels

    def _check_label_unedited(self, row: ReviewRow, image: ReviewImage) -> None:
        row_label = self._resolve_label(row.label)
        if row_label is not None and row_label not in (image.label, image.source_label):
            raise DataError(
                f"{row.location} has the label '{describe_label(row_label)}', but the image's is "
                f"'{describe_label(image.last_label)}'. To change it, write that class under "
                "`decision`."
            )

    def _parse_decision(self, row: ReviewRow, image: ReviewImage) -> str | None:
        keyword, _, argument = " ".join(row.decision.split(maxsplit=1)).partition(" ")
        keyword = keyword.casefold()
        if (keyword, argument) == ("keep", ""):
            label = self._resolve_label(row.label)
            return image.last_label if label is None else label
        if (keyword, argument) == ("drop", ""):
            return None
        text = (argument or row.suggested) if keyword == "relabel" else row.decision
        if not text:
            raise DataError(f"{row.location} has no suggested class. Write `relabel CLASS`.")
        for candidate in (text, row.decision):
            if (label := self._resolve_label(candidate)) is not None:
                return label
        name = next((n for n in self._split_names(text) if self._resolve_class(n) is None), text)
        valid = [*self._classes, *(() if keyword == "relabel" else _DECISION_KEYWORDS)]
        empty_label = spell_empty_label(self._classes)
        syntax = f" Separate classes with '{LABEL_SEPARATOR}', or write {empty_label} for no class."
        raise DataError(
            f"{row.location}: {name[:80]!r} is not a class. {format_suggestion(name, valid)}"
            f"{syntax * self._is_multilabel}"
        )

    def _resolve_label(self, text: str) -> str | None:
        """Return the label that `text` spells, or None if it is blank or has an unknown class."""
        if self._is_multilabel and text.casefold() == spell_empty_label(self._classes):
            return ""
        names = [self._resolve_class(name) for name in self._split_names(text)]
        return join_classes(filter(None, names)) if text and all(names) else None

    def _split_names(self, text: str) -> list[str]:
        if not self._is_multilabel:
            return [text]
        return [name.strip() for name in text.split(LABEL_SEPARATOR) if name.strip()]

    def _resolve_class(self, text: str) -> str | None:
        """Return the class named exactly `text`, or else the only one with the same key."""
        spellings = (text, text.removeprefix("'"))  # the apostrophe escapes a spreadsheet formula
        close_matches = (
            names[0]
            for spelling in spellings
            if len(names := self._by_key[_normalize_class_name(spelling)]) == 1
        )
        return next(
            (spelling for spelling in spellings if spelling in self._classes),
            next(close_matches, None),
        )


def _normalize_class_name(name: str) -> str:
    """Return a class name's lookup key. A spreadsheet writes the class `01` as `1` or `1.0`."""
    if is_number(name):
        return strip_decimal_zero(name).replace(",", ".").lstrip("0") or "0"
    return get_class_key(name)


def _normalize_path(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/").strip()
