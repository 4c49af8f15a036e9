"""Paired tests between models, and between an ensemble and the best single model."""

from collections import Counter
from collections.abc import Iterator

from analysis.formatting.text import describe_limits, format_list
from analysis.report.blocks import Block, Column, ReportTable, TextBlock, Value
from analysis.report.drawing.styles import PlotStyle
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison
from analysis.selection.ensemble import select_ensemble
from analysis.selection.recommendation import MAX_PAIRWISE_CANDIDATES
from analysis.statistics.intervals import ALPHA, Difference

POSITION = 20

_P_VALUE_COLUMN = Column("p", "p")


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    rows = [
        build_pair_fields(
            context.get_style(pair.a), context.get_style(pair.b), pair.difference, pair.adjusted_p
        )
        for pair in context.run.recommendations[comparison].pairs
    ]
    caption = (
        f"{comparison.title}: paired differences in {comparison.split_name} "
        f"{comparison.metric_name}. The verdict follows the p-value after Holm's correction; the "
        "intervals are not corrected."
    )
    if len(comparison.candidates) > MAX_PAIRWISE_CANDIDATES:
        caption += (
            f" Beyond the first {MAX_PAIRWISE_CANDIDATES}, models are tested against the first "
            "only."
        )
    yield ReportTable.from_rows("pairs", "Paired tests", caption, rows, collapsed=len(rows) > 20)
    yield from _build_ensemble_blocks(comparison)


def build_pair_fields(
    a: PlotStyle, b: PlotStyle, difference: Difference, adjusted_p: float
) -> dict[Column, Value]:
    return {
        Column("Model A"): a,
        Column("Model B"): b,
        Column("A less B", "points", interval=True): difference,
        _P_VALUE_COLUMN: difference.p_value,
        Column("Corrected p", "p"): adjusted_p,
        Column("Verdict"): "differ" if adjusted_p < ALPHA else "not told apart",
    }


def _build_ensemble_blocks(comparison: Comparison) -> Iterator[Block]:
    if (ensemble := select_ensemble(comparison)) is None:
        if len(comparison.candidates) > 1 and comparison.split == "val":
            yield TextBlock(
                "Ensemble", ["None is picked, as there is no test split to judge it on."]
            )
        return
    fold_count = len(ensemble.members)
    member_counts = Counter(cell.row["name"] for cells in ensemble.members for cell in cells)
    members = [
        name if fold_count == 1 else f"{name} in {n} of {fold_count} folds"
        for name, n in member_counts.items()
    ]
    caption = (
        f"{comparison.title}: from the single trained model that is best on validation, others are "
        "added for as long as the mean of their probabilities has a better "
        f"{'log loss' if comparison.goal.is_loss else comparison.metric_name} there. The result's "
        f"{comparison.metric_name} is tested once."
    )
    if comparison.goal.limits:
        caption += f" Its members together must have {describe_limits(comparison.goal)}."
    if fold_count > 1:
        caption += " Each fold picks its own members."
    has_several_members = any(len(cells) > 1 for cells in ensemble.members)
    row: dict[Column, Value] = {
        Column("Members"): format_list(members)
        + ("" if has_several_members else " alone: no other model could improve it"),
        Column("Ensemble on test", "percent", interval=True): ensemble.score
        if has_several_members
        else None,
        Column("Best single on test", "percent", interval=True): ensemble.single_score,
        Column("Gain", "points", interval=True): ensemble.gain if has_several_members else None,
        _P_VALUE_COLUMN: ensemble.gain.p_value if has_several_members else None,
    }
    yield ReportTable.from_rows("ensemble", "Ensemble", caption, [row])
