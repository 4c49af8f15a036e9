"""The seeds or images needed to distinguish the winner from each model tied with it."""

from collections.abc import Iterator

from analysis.report.blocks import MODEL_COLUMN, Block, Column, ReportTable, Value
from analysis.report.drawing.styles import MAX_PLOTTED
from analysis.report.exhibits import ReportContext, describe_omitted_models
from analysis.report.tie_advice import describe_tie_resolution
from analysis.results.comparisons import Comparison
from analysis.selection.sample_size import POWER

POSITION = 21


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    recommendation = context.run.recommendations[comparison]
    lead_column = Column("Winner's lead on validation", "points", interval=True)
    rows: list[dict[Column, Value]] = [
        {
            MODEL_COLUMN: context.get_style(candidate),
            lead_column: comparison.leader.compute_difference(candidate, "val"),
            Column("What would settle it"): " ".join(
                describe_tie_resolution(recommendation, candidate)
            ),
        }
        for candidate in recommendation.tied[:MAX_PLOTTED]
    ]
    caption = (
        f"{comparison.title}: what gives a chance of about {POWER:.0%} to find the gap that is "
        "seen, if it is real. The true gap may be anywhere in its interval, and half the gap takes "
        "four times as much." + describe_omitted_models(len(rows), len(recommendation.tied))
    )
    if rows:
        yield ReportTable.from_rows("settling", "What would settle the ties", caption, rows)
