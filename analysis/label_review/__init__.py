"""Write suspected label issues as a CSV file, and as an HTML page for reviewing them."""

import base64
import csv
import hashlib
import io
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files

import jinja2

from analysis.formatting.tabular import escape_csv_formula
from analysis.label_review.legacy_page import LegacyReview
from trainables.tasks import LABEL_SEPARATOR

COLUMNS = ("path", "label", "suggested", "reason", "score", "decision", "suggested_by", "id")


@dataclass(frozen=True)
class LabelIssue:
    id: str
    path: str
    label: str
    suggested: str
    """The label that the model prefers, or empty if there is none. It is model-labelled."""
    reason: str
    score: float
    """From 0 to 1. It ranks the issues, and is not a calibrated probability."""
    votes: str = ""
    """The annotators' votes, such as `moss 2, fern 1`, if they disagree."""

    def format_reason(self) -> str:
        return f"{self.reason} (votes: {self.votes})" if self.votes else self.reason


@dataclass(frozen=True)
class ReviewSheet:
    dataset: str
    classes: Sequence[str]
    model: str
    issues: Sequence[LabelIssue]
    empty_label: str | None = None
    """How a suggestion or a decision says "no class". None unless the dataset is multi-label."""

    def format_row(self, issue: LabelIssue) -> list[str]:
        """Return the CSV fields of `issue`, in the order of `COLUMNS`."""
        suggested_by = f"model-labelled by {self.model}" if issue.suggested else ""
        reason, score = issue.format_reason(), f"{issue.score:.4f}"
        texts = [issue.path, issue.label, issue.suggested, reason, score]
        return [*map(escape_csv_formula, texts), "", suggested_by, issue.id]


@dataclass(frozen=True)
class SaveTarget:
    """What the page needs to save decisions, and to show the command that applies them."""

    dataset_id: str
    """Equal for all checks of one dataset. It scopes the decisions on unlisted images."""
    file_stem: str
    command: str
    """The `data correct` command line, without the file."""


def format_review_csv(sheet: ReviewSheet) -> bytes:
    """Return the CSV file, with the byte order mark that Excel needs."""
    text = io.StringIO()
    csv.writer(text).writerows([COLUMNS, *map(sheet.format_row, sheet.issues)])
    return text.getvalue().encode("utf-8-sig")


def render_review_page(
    sheet: ReviewSheet,
    target: SaveTarget,
    images: Sequence[bytes],
    typical_images: Mapping[str, Sequence[bytes]],
    legacy_review: LegacyReview | None = None,
) -> bytes:
    """Return the HTML page.

    `images` are JPEGs of the first issues, and `typical_images` has JPEGs for each class.
    """
    templates = files(__name__) / "templates"
    page, style, *scripts = (
        (templates / name).read_text(encoding="utf-8")
        for name in ("review.html", "review.css", "labels.js", "decision_store.js", "review.js")
    )
    script = "".join(scripts)
    data = {
        "key": hashlib.sha256(format_review_csv(sheet)).hexdigest()[:16],
        "legacy": legacy_review,
        "datasetId": target.dataset_id,
        # Neither a browser nor a shell alters these characters.
        "fileStem": re.sub(r"\W+", "-", target.file_stem).strip("-") or "review",
        "command": target.command,
        "columns": COLUMNS,
        "rows": [sheet.format_row(issue) for issue in sheet.issues],
        "issues": [
            vars(issue) | {"reason": issue.format_reason(), "image": _encode_base64(jpeg)}
            for issue, jpeg in zip(sheet.issues, images, strict=False)
        ],
        "classes": sheet.classes,
        "emptyLabel": sheet.empty_label,
        "separator": LABEL_SEPARATOR,
        "typical": [[*map(_encode_base64, typical_images.get(name, ()))] for name in sheet.classes],
    }
    template = jinja2.Template(page, autoescape=True, undefined=jinja2.StrictUndefined)
    script_hash = _encode_base64(hashlib.sha256(script.encode()).digest())
    html: str = template.render(
        sheet=sheet, data=data, style=style, script=script, script_hash=script_hash
    )
    return html.encode(errors="replace")


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()
