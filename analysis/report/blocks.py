"""The blocks of a report. Their text is plain, and each output format escapes it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Literal

from matplotlib.figure import Figure

from analysis.report.drawing.styles import PlotStyle
from analysis.statistics.intervals import Estimate

ColumnKind = Literal[
    "text", "count", "number", "score", "percent", "points", "p", "seconds", "mega"
]
Value = str | float | Estimate | PlotStyle | None


@dataclass(frozen=True)
class Column:
    """A "percent" or "points" column holds fractions, or Estimates if it has `interval`.

    `title` is also the CSV header, which users' scripts read, so a released title must not change.
    """

    title: str
    kind: ColumnKind = "text"
    interval: bool = False


@dataclass(frozen=True)
class ReportTable:
    """A table, for the page and as Markdown, LaTeX and CSV. None is a missing value."""

    name: str
    title: str
    caption: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[Value]]
    collapsed: bool = False  # closed until the reader opens it
    bold: Collection[tuple[int, Column]] = ()  # (row index, column)

    @classmethod
    def from_rows(
        cls,
        name: str,
        title: str,
        caption: str,
        rows: Sequence[dict[Column, Value]],
        *,
        collapsed: bool = False,
        bold: Collection[tuple[int, Column]] = (),
    ) -> "ReportTable":
        """Create a table from one mapping per row, omitting columns that are empty in every row."""
        columns = list(dict.fromkeys(column for row in rows for column in row))
        columns = [c for c in columns if any(row.get(c) not in (None, "") for row in rows)]
        values = [[row.get(column) for column in columns] for row in rows]
        return cls(name, title, caption, columns, values, collapsed, bold)


@dataclass(frozen=True)
class GalleryImage:
    jpeg: bytes
    path: str
    lines: Sequence[str]
    misclassified: bool


@dataclass(frozen=True)
class Plot:
    """A figure, written as PNG and PDF.

    `draw` may run in another process, so it must be a partial of a module-level function with small
    arguments. If `images` is set, the page shows them as an HTML gallery instead of the PNG.
    """

    name: str
    title: str
    caption: str
    draw: Callable[[Figure], None]
    images: Sequence[GalleryImage] = ()


@dataclass(frozen=True)
class TextBlock:
    title: str
    paragraphs: Sequence[str]


Block = ReportTable | Plot | TextBlock

DATASET_COLUMN, MODEL_COLUMN, NOTE_COLUMN = Column("Dataset"), Column("Model"), Column("Note")
