"""Precision, recall and F1 of each class."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from analysis.report.blocks import MODEL_COLUMN, Block, Column, Plot, ReportTable, Value
from analysis.report.columns import GROUP_COUNT_NOTE, build_class_fields
from analysis.report.drawing.axes import add_legend, create_panels, draw_dot_plot, label_categories
from analysis.report.drawing.labels import format_class_labels
from analysis.report.drawing.styles import PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.results.comparisons import Comparison

POSITION = 50
TASK_KIND = "multiclass"

MAX_CLASSES = 40


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    plotted, classes = select_top_candidates(comparison), comparison.classes
    scores = {c: c.class_means for c in plotted}
    leader_f1 = scores[comparison.leader]["f1"]
    order = sorted(
        (i for i, f1 in enumerate(leader_f1) if f1 is not None), key=lambda i: leader_f1[i] or 0
    )
    order, labels = order[:MAX_CLASSES], format_class_labels(classes)
    suffix = describe_omitted_models(len(plotted), len(comparison.candidates))
    yield Plot(
        "class-f1",
        "F1 by class",
        f"On {comparison.split_name}, from the class that {comparison.leader.name} finds hardest"
        f"{f', for {len(order)} of {len(classes)} classes' * (len(order) < len(classes))}.{suffix}",
        partial(
            _draw_class_f1,
            {context.get_style(c): [scores[c]["f1"][index] for index in order] for c in plotted},
            [labels[index] for index in order],
        ),
    )
    rows: list[dict[Column, Value]] = [
        {
            Column("Number", "count"): index + 1,
            Column("Class"): name,
            MODEL_COLUMN: context.get_style(candidate),
            **build_class_fields(
                candidate.pooled_predictions, index, scores[candidate]["f1"][index]
            ),
        }
        for index, name in enumerate(classes)
        for candidate in plotted
    ]
    caption = f"{comparison.title}, on {comparison.split_name}: means over seeds.{suffix}"
    caption += f" {GROUP_COUNT_NOTE}"
    yield ReportTable.from_rows("classes", "Scores by class", caption, rows, collapsed=True)


def _draw_class_f1(
    scores: dict[PlotStyle, list[float | None]], labels: list[str], figure: Figure
) -> None:
    row_height = 0.24 if len(labels) > 10 else 0.14 + 0.06 * len(scores)
    (axes,) = create_panels(figure, 1, 1, 0.7 + row_height * len(labels))
    draw_dot_plot(axes, list(scores.values()), list(scores))
    label_categories(axes, labels)
    axes.set(xlabel="F1", xlim=(-0.02, 1.02))
    add_legend(figure, list(scores))
