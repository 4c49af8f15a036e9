"""The errors of a multi-label model that occur together on one image."""

from collections.abc import Iterator, Sequence

from analysis.report.blocks import Block, Column, ReportTable, Value
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison
from analysis.results.pooling import PooledPredictions
from analysis.statistics.error_pairs import LabelError, find_error_pairs

POSITION = 53
TASK_KIND = "multilabel"

MAX_PAIRS = 10


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    leader = comparison.leader
    subject = f"{leader.name} on the {comparison.split_name} images of {comparison.title}"
    yield build_error_pairs_table(leader.pooled_predictions, comparison.classes, subject)


def build_error_pairs_table(
    pooled: PooledPredictions, classes: Sequence[str], subject: str
) -> ReportTable:
    def describe_error(error: LabelError) -> str:
        return f"{'missed' if error.is_missed else 'extra'} {classes[error.class_index]}"

    rows: list[dict[Column, Value]] = [
        {
            Column("Error"): describe_error(pair.first),
            Column("Together with"): describe_error(pair.second),
            Column("Images", "count"): pair.image_count,
            Column("Expected if independent", "number"): pair.expected_count,
        }
        for pair in find_error_pairs(pooled.truth, pooled.predicted, MAX_PAIRS)
    ]
    seed_note = ", summed over seeds" if len(pooled.predicted) > 1 else ""
    caption = (
        f"The most frequent pairs of errors of {subject}{seed_note}. If a missed label and an "
        "extra one occur together far more often than expected, the model confuses them."
    )
    return ReportTable.from_rows("error-pairs", "Co-occurring errors", caption, rows)
