"""Format and escape values for HTML tables in notebooks and for CSV files."""

from collections.abc import Iterable
from html import escape


def format_html_table(header: Iterable[object], rows: Iterable[Iterable[object]]) -> str:
    """Return an HTML table with every value escaped.

    None is shown as a dash, and an empty `header` is omitted.
    """
    head = _format_html_cells("th", header)
    body = "".join(f"<tr>{_format_html_cells('td', row)}</tr>" for row in rows)
    return f"<table>{head and f'<thead><tr>{head}</tr></thead>'}<tbody>{body}</tbody></table>"


def _format_html_cells(tag: str, values: Iterable[object]) -> str:
    texts = ("–" if value is None else escape(str(value)) for value in values)
    return "".join(f"<{tag}>{text}</{tag}>" for text in texts)


def escape_csv_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
