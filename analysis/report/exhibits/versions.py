"""Earlier versions of the datasets: what has changed since, and how the models scored on them."""

from collections.abc import Iterator

from analysis.formatting.text import describe_ranking_metric, format_count, format_list
from analysis.report.blocks import (
    MODEL_COLUMN,
    NOTE_COLUMN,
    Block,
    Column,
    ReportTable,
    TextBlock,
    Value,
)
from analysis.report.columns import build_score_fields
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison, find_comparison
from analysis.results.versions import VersionChanges

POSITION = 10


def build_earlier_version_blocks(context: ReportContext) -> Iterator[Block]:
    run = context.run
    for earlier in run.earlier_comparisons:
        current = find_comparison(run.comparisons, earlier.dataset)
        paragraphs = [_describe_outcome(earlier)]
        if current.count_images("train"):
            paragraphs.insert(
                0,
                _describe_changes(
                    current.dataset_version.compute_changes_since(earlier.dataset_version)
                ),
            )
        yield TextBlock(earlier.title, paragraphs)
        rows: list[dict[Column, Value]] = [
            {
                MODEL_COLUMN: c.name,
                **build_score_fields(earlier, c),
                NOTE_COLUMN: ", ".join(earlier.get_flags(c)),
            }
            for c in earlier.candidates
        ]
        caption = "These scores do not compare with those of the current version."
        yield ReportTable.from_rows(earlier.dataset, f"Scores on {earlier.title}", caption, rows)
    for search in run.earlier_searches:
        yield TextBlock(f"Tuning {search.title}", [search.summary])


def _describe_outcome(earlier: Comparison) -> str:
    if earlier.winner:
        return f"Its winner by {describe_ranking_metric(earlier.goal)} is {earlier.winner.name}."
    return "No model was within the limits." if earlier.candidates else "No cell finished on it."


def _describe_changes(changes: VersionChanges) -> str:
    counts = {"added": changes.added, "removed": changes.removed, "relabelled": changes.relabelled}
    parts = [f"{format_count(count, 'image')} {verb}" for verb, count in counts.items() if count]
    text = f"Changed since: {format_list(parts) or 'no image that a split uses, nor its label'}."
    for label, names in (("New", changes.added_classes), ("Removed", changes.removed_classes)):
        if names:
            text += f" {label} classes: {format_list(names)}."
    if changes.by_path:
        text += (
            " Images are matched by path, so a moved one counts as removed and added, and an "
            "edited one is not counted."
        )
    return text
