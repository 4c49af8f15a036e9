"""Read the row order of a 0.2.0 review page, which stored its decisions by row index."""

import json
import re
from collections.abc import Collection
from typing import TypedDict

_DATA_PATTERN = re.compile(rb'<script id="data" type="application/json">(.*?)</script>')


class LegacyReview(TypedDict):
    key: str
    """The suffix of the localStorage key that holds the page's array of decisions."""
    rows: list[list[str] | None]
    """The CSV row at each index of that array, or None if its decision is obsolete."""


def read_legacy_review(page: bytes, undecided_ids: Collection[str]) -> LegacyReview | None:
    """Return the review of the 0.2.0 `page`, or of the 0.2.0 page that `page` replaced.

    Rows whose id is not in `undecided_ids` become None, since a correction supersedes their
    decision. Return None if no row remains, or if `page` is not a review page.
    """
    if not (match := _DATA_PATTERN.search(page)):
        return None
    try:
        data = json.loads(match[1])
        review = data.get("legacy", data)
        rows = [row if row and row[-1] in undecided_ids else None for row in review["rows"]]
        return LegacyReview(key=review["key"], rows=rows) if any(rows) else None
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
