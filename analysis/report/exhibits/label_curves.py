"""A precision-recall curve for each label of a multi-label dataset."""

from collections.abc import Iterator
from functools import partial
from math import ceil

from matplotlib.figure import Figure

from analysis.report.blocks import Block, Plot
from analysis.report.drawing.axes import add_legend, create_panels, format_percent_axis
from analysis.report.drawing.labels import format_class_labels
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.report.exhibits.roc import ClassCurves, compute_class_curves
from analysis.results.comparisons import Comparison
from analysis.selection.label_tests import rank_hardest_labels
from analysis.statistics.labels import is_constant

POSITION = 52
TASK_KIND = "multilabel"

MAX_PANELS, MAX_COLUMNS, MAX_MODELS = 12, 4, 3

_Panel = tuple[str, float, dict[PlotStyle, ClassCurves]]
"""A label's name, its frequency, and each model's curves."""


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    leader, plotted = comparison.leader, select_top_candidates(comparison, MAX_MODELS)
    if not (hardest := rank_hardest_labels(leader)):
        return
    names = format_class_labels(comparison.classes)
    panels = [
        (
            names[index],
            float(leader.pooled_predictions.truth[:, index].mean()),
            {
                context.get_style(candidate): compute_class_curves(candidate, index)
                for candidate in plotted
                if not is_constant(candidate.pooled_predictions.truth[:, index])
            },
        )
        for index in sorted(hardest[:MAX_PANELS])
    ]
    caption = f"On {comparison.split_name}"
    if len(panels) < len(hardest):
        caption += f", for the {len(panels)} labels that {leader.name} finds hardest"
    caption += (
        ". A marker is the result at the label's threshold, and the dashed line is the label's "
        "frequency."
    )
    if any(len(candidate.replicates) > 1 for candidate in plotted):
        caption += " The curves are of the first seed."
    caption += describe_omitted_models(len(plotted), len(comparison.candidates))
    yield Plot("label-curves", "Precision-recall curves", caption, partial(_draw_panels, panels))


def _draw_panels(panels: list[_Panel], figure: Figure) -> None:
    row_count = ceil(len(panels) / MAX_COLUMNS)
    column_count = ceil(len(panels) / row_count)
    grid = create_panels(figure, row_count, column_count, 0.5 + 2.1 * row_count, sharey=True)
    for axes in grid[len(panels) :]:
        axes.remove()
    for index, (axes, (name, frequency, curves)) in enumerate(zip(grid, panels, strict=False)):
        axes.axhline(frequency, linestyle="--", color=GREY, linewidth=1)
        for style, curve in reversed(curves.items()):  # the leader is drawn on top
            axes.step(*curve.precision_recall, where="post", color=style.colour, linewidth=1.2)
            axes.plot(curve.recall, curve.precision, style.marker, color=style.colour, zorder=3)
        axes.set_title(name, fontsize=9)
        axes.set(
            xlim=(-0.04, 1.04),
            ylim=(-0.04, 1.04),
            xlabel="Recall (%)" if index + column_count >= len(panels) else "",
            ylabel="Precision (%)" if index % column_count == 0 else "",
        )
        format_percent_axis(axes.xaxis)
        format_percent_axis(axes.yaxis)
    add_legend(figure, list(dict.fromkeys(style for *_, curves in panels for style in curves)))
