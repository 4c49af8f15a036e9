"""Average precision, precision, recall and F1 of each label of a multi-label dataset."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from analysis.report.blocks import MODEL_COLUMN, Block, Column, Plot, ReportTable, Value
from analysis.report.columns import LABEL_NOTE, build_label_fields
from analysis.report.drawing.axes import (
    add_legend,
    create_panels,
    draw_baseline_bars,
    draw_dot_plot,
    format_percent_axis,
    label_categories,
)
from analysis.report.drawing.labels import format_class_labels
from analysis.report.drawing.styles import PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.report.exhibits.paired_tests import build_pair_fields
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.selection.label_tests import compare_by_label, rank_hardest_labels
from analysis.statistics.intervals import Estimate

POSITION = 50
TASK_KIND = "multilabel"

MAX_PLOTTED_LABELS, MAX_PLOTTED_MODELS = 30, 4
_LABEL_COLUMN = Column("Label")


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    leader, indices = comparison.leader, range(len(comparison.classes))
    caption = f"{comparison.title}: {leader.name} on {comparison.split_name}. {LABEL_NOTE}"
    if len(leader.cells) > 1:
        caption += (
            " Each seed and fold is scored at its own thresholds. Those shown are of the best cell."
        )
    rows = [_build_row(comparison, leader, index) for index in indices]
    yield ReportTable.from_rows(
        "labels", "Scores by label", caption, rows, collapsed=len(rows) > 40
    )
    yield from _build_plot(context, comparison)
    if len(models := select_top_candidates(comparison)) > 1:
        rows = [
            {MODEL_COLUMN: context.get_style(candidate)} | _build_row(comparison, candidate, index)
            for index in indices
            for candidate in models
        ]
        caption = f"{comparison.title}, on {comparison.split_name}: the table above for each model."
        caption += describe_omitted_models(len(models), len(comparison.candidates))
        title = "Scores by label and model"
        yield ReportTable.from_rows("labels-by-model", title, caption, rows, collapsed=True)
        yield _build_paired_tests_table(context, comparison)


def _build_row(comparison: Comparison, candidate: Candidate, index: int) -> dict[Column, Value]:
    thresholds = candidate.cells[0].task.thresholds
    return {
        Column("Number", "count"): index + 1,
        _LABEL_COLUMN: comparison.classes[index],
        **build_label_fields(candidate.pooled_predictions, index),
        Column("Threshold", "score"): thresholds[index] if thresholds else None,
    }


def _build_paired_tests_table(context: ReportContext, comparison: Comparison) -> ReportTable:
    first, second = comparison.candidates[:2]
    styles = context.get_style(first), context.get_style(second)
    rows: list[dict[Column, Value]] = [
        {_LABEL_COLUMN: comparison.classes[test.class_index]}
        | build_pair_fields(*styles, test.difference, test.adjusted_p)
        for test in compare_by_label(first, second)
    ]
    caption = (
        f"{comparison.title}: paired differences in each label's {comparison.split_name} average "
        "precision, between the two best-ranked models. The verdict follows the p-value after "
        "Holm's correction for the number of labels."
    )
    title = "Paired tests by label"
    return ReportTable.from_rows("label-pairs", title, caption, rows, collapsed=True)


def _build_plot(context: ReportContext, comparison: Comparison) -> Iterator[Plot]:
    leader, names = comparison.leader, format_class_labels(comparison.classes)
    if not (order := rank_hardest_labels(leader)[:MAX_PLOTTED_LABELS]):
        return
    plotted = select_top_candidates(comparison, MAX_PLOTTED_MODELS)
    scores = {
        context.get_style(candidate): [
            candidate.pooled_predictions.compute_class_score("average_precision", index)
            for index in order
        ]
        for candidate in plotted
    }
    frequencies = leader.pooled_predictions.truth.mean(axis=0)[order].tolist()
    scope = f", for {len(order)} of {len(names)} labels" if len(order) < len(names) else ""
    caption = (
        f"On {comparison.split_name}, from the label that {leader.name} finds hardest{scope}. "
        "Lines are 95% intervals. Grey bars are the label's frequency, which a constant prediction "
        f"scores.{describe_omitted_models(len(plotted), len(comparison.candidates))}"
    )
    draw = partial(_draw_scores, scores, frequencies, [names[index] for index in order])
    yield Plot("label-precision", "Average precision by label", caption, draw)


def _draw_scores(
    scores: dict[PlotStyle, list[Estimate | None]],
    frequencies: list[float],
    names: list[str],
    figure: Figure,
) -> None:
    (axes,) = create_panels(figure, 1, 1, 0.7 + (0.14 + 0.08 * len(scores)) * len(names))
    draw_baseline_bars(axes, frequencies)
    draw_dot_plot(axes, list(scores.values()), list(scores))
    label_categories(axes, names)
    axes.set(xlabel="Average precision (%)", xlim=(-0.02, 1.02))
    format_percent_axis(axes.xaxis)
    add_legend(figure, list(scores))
