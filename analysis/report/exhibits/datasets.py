"""The datasets: an overview, and what their audit found."""

import json
from collections.abc import Iterator

from analysis.ranking.names import SPLIT_NAMES
from analysis.report.blocks import DATASET_COLUMN, Block, Column, ReportTable, TextBlock, Value
from analysis.report.columns import get_shared_metric_name
from analysis.report.exhibits import ReportContext
from analysis.results.cells import HELD_OUT_SPLITS, get_train_fraction
from analysis.results.comparisons import Comparison
from trainables.tasks import get_task

POSITION = 30


def build_overview_blocks(context: ReportContext) -> Iterator[Block]:
    metric = get_shared_metric_name(context.run.comparisons) or "score"
    baseline = Column(f"Commonest class: {metric}", "percent")
    rows: list[dict[Column, Value]] = []
    for comparison in context.run.comparisons:
        first_fold = [tables[0] for tables in comparison.samples.values() if tables]
        groups = {group for table in first_fold for group in table["group"].to_pylist()}
        full_size, training_sizes = (
            comparison.count_images("train"),
            _get_training_sizes(comparison),
        )
        max_size, min_size = max(training_sizes, default=0), min(training_sizes, default=0)
        rows.append(
            {
                DATASET_COLUMN: comparison.title,
                Column("Classes", "count"): len(comparison.classes) or None,
                Column("Labels per image", "number"): _compute_labels_per_image(comparison),
                Column("Images used", "count"): sum(map(len, first_fold))
                - (full_size or 0)
                + max_size
                or None,
                Column("Groups", "count"): len(groups) or None,
                Column("Training", "count"): max_size or None,
                Column("At the smallest fraction", "count"): min_size
                if min_size < max_size
                else None,
                Column("Whole training split", "count"): full_size
                if max_size != full_size
                else None,
                **{
                    Column(SPLIT_NAMES[s].capitalize(), "count"): comparison.count_images(s)
                    for s in HELD_OUT_SPLITS
                },
                baseline: comparison.majority_score,
            }
        )
    caption = (
        "A group holds the images of one original or specimen. With folds, the sizes of the splits "
        'are those of the average fold. "Images used" and "Training" are at the largest training '
        "fraction, and groups are counted over the whole split."
    )
    yield ReportTable.from_rows("datasets", "Datasets", caption, rows)


def _compute_labels_per_image(comparison: Comparison) -> float | None:
    """Return the mean label count of the first fold's images, or None unless multi-label."""
    tables = [folds[0] for folds in comparison.samples.values() if folds]
    if not (comparison.is_multilabel and tables):
        return None
    texts = (text for table in tables for text in table["label"].to_pylist())
    task = get_task(len(comparison.classes), comparison.task_kind)
    return float(task.encode_labels(texts, comparison.classes).sum(axis=1).mean())


def _get_training_sizes(comparison: Comparison) -> list[int]:
    """Return the image count at each `train_fraction`, estimated if no cell has finished."""
    if (full_size := comparison.count_images("train")) is None:
        return []
    sizes = {
        fraction: round(fraction * full_size)
        for fraction in map(get_train_fraction, comparison.unfinished)
    }
    for candidate in comparison.candidates:
        sizes[get_train_fraction(candidate.row)] = round(
            candidate.get_mean_cost("train_images") or 0
        )
    return [full_size if fraction == 1 else size for fraction, size in sizes.items()] or [full_size]


def build_appendix_blocks(context: ReportContext) -> Iterator[Block]:
    comparisons = context.run.comparisons
    for comparison in comparisons:
        partition_row = comparison.partition_row
        credit = partition_row["credit"] and f"Credit: {partition_row['credit']}"
        if paragraphs := list(
            filter(None, [partition_row["description"], *(partition_row["notes"] or ()), credit])
        ):
            yield TextBlock(f"Data: {comparison.title}", paragraphs)
    audits = [json.loads(comparison.partition_row["audit"] or "{}") for comparison in comparisons]
    rows: list[list[Value]] = [
        [key.replace("_", " "), *(audit.get(key) for audit in audits)]
        for key in dict.fromkeys(key for audit in audits for key in audit)
    ]
    columns = [
        Column("Counted"),
        *(Column(comparison.title, "count") for comparison in comparisons),
    ]
    yield ReportTable(
        "audit", "Data audit", "What was found as the images were prepared.", columns, rows
    )
