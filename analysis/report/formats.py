"""Format values, and convert a `ReportTable` to Markdown, LaTeX and CSV."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable
from dataclasses import astuple

from analysis.formatting.tabular import escape_csv_formula
from analysis.formatting.text import format_points
from analysis.report.blocks import Column, ColumnKind, ReportTable, Value
from analysis.report.drawing.labels import replace_control_characters
from analysis.statistics.intervals import Estimate

MISSING = "–"


def _format_significant(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


_FORMATTERS: dict[ColumnKind, Callable[[float], str]] = {
    "count": lambda value: f"{value:,.0f}",
    "number": _format_significant,
    "score": lambda value: f"{value:.3f}",
    "percent": lambda value: f"{100 * value:.1f}",
    "points": format_points,
    "p": lambda value: "<0.001" if value < 0.001 else f"{value:.3f}",
    "seconds": lambda value: f"{value:,.1f}",
    "mega": lambda value: _format_significant(value / 1e6),
}
_UNITS = {"percent": " (%)", "points": " (points)", "seconds": " (s)", "mega": " (MB)"}


def format_value(value: Value, kind: ColumnKind = "text") -> str:
    if value is None:
        return "" if kind == "text" else MISSING
    if isinstance(value, Estimate):
        estimate, low, high = (format_value(part, kind) for part in astuple(value)[:3])
        return f"{estimate} [{low}, {high}]"
    if isinstance(value, int | float) and kind != "text":
        return _FORMATTERS[kind](value)
    return replace_control_characters(str(value))


def format_heading(column: Column) -> str:
    return column.title + _UNITS.get(column.kind, "")


def to_markdown(table: ReportTable) -> str:
    header, *rows = _format_rows(table, _escape_markdown, "**%s**")
    rule = ["---" if column.kind == "text" else "--:" for column in table.columns]
    lines = "".join(f"| {' | '.join(row)} |\n" for row in (header, rule, *rows))
    return f"{lines}\n**{_escape_markdown(table.title)}.** {_escape_markdown(table.caption)}\n"


def to_latex(table: ReportTable) -> str:
    r"""Return a tabular for ``\\input``. It requires the booktabs package."""
    formatted_rows = _format_rows(table, _escape_latex, r"\textbf{%s}")
    # The empty group stops a row that opens with "[" or "*" from being read as an argument.
    header, *rows = ("{}" + " & ".join(row) + r" \\" for row in formatted_rows)
    alignment = "".join("l" if column.kind == "text" else "r" for column in table.columns)
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", header, r"\midrule", *rows]
    body = "\n".join([*lines, r"\bottomrule", r"\end{tabular}"])
    script = _SCRIPT_MACRO if r"\bdsweepscript" in body else ""
    return (
        f"% {replace_control_characters(table.title)}. "
        f"{replace_control_characters(table.caption)}\n{script}{body}\n"
    )


def to_csv(table: ReportTable) -> str:
    """Return CSV with unrounded values: scores from 0 to 1, and sizes in bytes.

    It starts with the byte order mark that Excel needs.
    """
    text = io.StringIO()
    writer = csv.writer(text)
    units = {"mega": " (bytes)", "seconds": " (s)"}
    writer.writerow(
        escape_csv_formula(column.title + units.get(column.kind, "") + suffix)
        for column in table.columns
        for suffix in (("", " low", " high") if column.interval else ("",))
    )
    for row in table.rows:
        writer.writerow(
            field
            for column, value in zip(table.columns, row, strict=True)
            for field in _get_csv_fields(column, value)
        )
    return "\N{BYTE ORDER MARK}" + text.getvalue()


def _format_rows(
    table: ReportTable, escape: Callable[[str], str], bold_template: str
) -> list[list[str]]:
    """Return the header and the rows as escaped text."""
    rows = [
        [
            (bold_template if (row_index, column) in table.bold else "%s")
            % escape(format_value(value, column.kind))
            for column, value in zip(table.columns, row, strict=True)
        ]
        for row_index, row in enumerate(table.rows)
    ]
    return [[escape(format_heading(column)) for column in table.columns], *rows]


def _get_csv_fields(column: Column, value: Value) -> list[object]:
    if isinstance(value, Estimate):
        return [value.estimate, value.low, value.high]
    field = (
        value if value is None or isinstance(value, int | float) else escape_csv_formula(str(value))
    )
    return [field, None, None] if column.interval else [field]


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#!]", r"\\\g<0>", replace_control_characters(text))


_LATEX_ESCAPES = {
    **{character: f"\\{character}" for character in "#$%&_{}"},
    **{character: f"{{{character}}}" for character in "-'`"},  # no ligatures
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "–": "--",
    "−": "$-$",
    "×": r"$\times$",
    "±": r"$\pm$",
    "°": r"\textdegree{}",
}
_LATIN = "À-ÏÑ-ÖØ-Ýß-ïñ-öø-ýÿ"  # what pdfLaTeX's default fonts can set
_SCRIPT_MACRO = r"""% A name, or its code points where the font lacks its script.
\providecommand{\bdsweepscript}[3]{\ifdefined\Umathcode\iffontchar\font#1 #2\else#3\fi\else#3\fi}%
"""


def _escape_latex(text: str) -> str:
    def escape_match(match: re.Match[str]) -> str:
        if match[1] is None:
            return _LATEX_ESCAPES.get(match[0], match[0])
        codes = " ".join(f"U+{ord(character):04X}" for character in match[1])
        return rf"\bdsweepscript{{{ord(match[1][0])}}}{{{match[1]}}}{{{codes}}}"

    return re.sub(f"([^ -~{_LATIN}–−×±°]+)|.", escape_match, unicodedata.normalize("NFC", text))
