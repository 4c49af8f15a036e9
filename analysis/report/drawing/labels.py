"""Fit user-supplied names into figures: choose fonts for their scripts, and truncate them."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache

from matplotlib import font_manager, ft2font

BASE_FONT = "DejaVu Sans"


def replace_control_characters(text: str) -> str:
    """Replace control characters and line breaks with spaces."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]+", " ", text)


def truncate_middle(text: str, width: int) -> str:
    """Truncate `text` to `width` in the middle, because long names tend to differ at the ends."""
    text = replace_control_characters(text)
    return text if len(text) <= width else f"{text[: width // 2]}…{text[-(width - 1) // 2 :]}"


def wrap_text(text: str, width: int, max_lines: int = 3) -> str:
    return textwrap.fill(
        truncate_middle(text, (width - 4) * max_lines), width, break_on_hyphens=False
    )


def format_class_labels(classes: Sequence[str], width: int = 24) -> list[str]:
    """Return a label for each class.

    A name that no font can draw, or that is not unique once truncated, becomes its number in the
    per-class table, such as "#3".
    """
    labels = [truncate_middle(name, width) for name in classes]
    return [
        label if labels.count(label) == 1 and all(map(_find_font_family, label)) else f"#{number}"
        for number, label in enumerate(labels, start=1)
    ]


def select_font_families(text: str) -> list[str]:
    """Return the base font, then installed fonts for the characters of `text` that it lacks."""
    families = (
        _find_font_family(character) for character in sorted(set(replace_control_characters(text)))
    )
    return list(dict.fromkeys([BASE_FONT, *filter(None, families)]))


@cache
def _find_font_family(character: str) -> str | None:
    if character.isascii():
        return BASE_FONT
    return next(
        (name for name, path in _list_fonts() if ord(character) in _read_code_points(path)), None
    )


@cache
def _list_fonts() -> list[tuple[str, str]]:
    """Return (name, path) of the upright fonts, with the base font and other sans-serifs first."""
    fonts = {
        (font.name, font.fname)
        for font in font_manager.fontManager.ttflist
        if (font.style, font.weight) == ("normal", 400)
        and not re.search("Last ?Resort|Emoji", font.name)
    }
    return sorted(fonts, key=lambda font: (font[0] != BASE_FONT, "Sans" not in font[0], font))


@cache
def _read_code_points(path: str) -> frozenset[int]:
    try:
        return frozenset(ft2font.FT2Font(path).get_charmap())
    except (OSError, RuntimeError):  # removed since matplotlib listed it
        return frozenset()
