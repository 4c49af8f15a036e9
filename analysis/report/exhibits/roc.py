"""ROC and precision-recall curves, with AUROC and average precision."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first
from analysis.ranking.names import METRIC_NAMES
from analysis.report.blocks import MODEL_COLUMN, Block, Column, Plot, ReportTable, Value
from analysis.report.drawing.axes import add_legend, create_panels, format_percent_axis
from analysis.report.drawing.labels import format_class_labels
from analysis.report.drawing.styles import COLOURS, GREY, MARKERS, MAX_PLOTTED, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.statistics.labels import get_class_masks, is_constant
from analysis.statistics.metrics import FloatArray
from trainables.metrics import PROBABILITY_METRICS, compute_binary_score

POSITION = 55

_MAX_POINTS = 2000
_METRIC_COLUMNS = {
    metric: Column(capitalize_first(METRIC_NAMES[metric]), "percent", interval=True)
    for metric in PROBABILITY_METRICS
}


@dataclass(frozen=True)
class ClassCurves:
    """One class against the rest. A curve is an array of x values and one of y values."""

    roc: FloatArray
    precision_recall: FloatArray
    false_positive_rate: float
    """Of the model's decisions, as are `recall` and `precision`."""
    recall: float
    precision: float


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    leader, plotted = comparison.leader, select_top_candidates(comparison)
    if is_constant(leader.pooled_predictions.truth):
        return
    suffix = describe_omitted_models(len(plotted), len(comparison.candidates))
    if not comparison.is_multilabel:  # `label_curves` draws those
        yield _build_curves_plot(context, comparison, plotted, suffix)
    rows: list[dict[Column, Value]] = [
        {MODEL_COLUMN: context.get_style(c), Column("Class"): name, **fields}
        for c in plotted
        for name, fields in _build_score_fields(c, comparison.classes, by_class=c is leader)
    ]
    caption = (
        f"{comparison.title}, on {comparison.split_name}: each class against the rest, as means "
        f"over seeds with 95% intervals. No threshold affects them.{suffix}"
    )
    title = "AUROC and average precision"
    is_collapsed = len(rows) > 20 or comparison.is_multilabel
    yield ReportTable.from_rows("auroc", title, caption, rows, collapsed=is_collapsed)


def _build_curves_plot(
    context: ReportContext, comparison: Comparison, plotted: list[Candidate], suffix: str
) -> Plot:
    leader, labels = comparison.leader, format_class_labels(comparison.classes)
    truth = leader.pooled_predictions.truth
    present = np.unique(truth)
    if len(comparison.classes) == 2:
        rarer = int(np.bincount(truth).argmin())
        subject = f"for the class {comparison.classes[rarer]}.{suffix}"
        curves = {
            context.get_style(c): compute_class_curves(c, rarer)
            for c in plotted
            if np.ptp(c.pooled_predictions.truth)
        }
    else:
        probabilities = np.concatenate(leader.pooled_predictions.probabilities[0])
        hardest = sorted(
            present.tolist(),
            key=lambda i: compute_binary_score(
                "average_precision", truth == i, probabilities[:, i]
            ),
        )[:MAX_PLOTTED]
        scope = (
            f"its {len(hardest)} hardest classes" if len(hardest) < len(present) else "each class"
        )
        subject = f"for {leader.name}: {scope} against the rest."
        curves = {
            PlotStyle(labels[index], colour, marker): compute_class_curves(leader, index)
            for index, colour, marker in zip(sorted(hardest), COLOURS, MARKERS, strict=False)
        }
    caption = (
        f"On {comparison.split_name}, {subject} A marker is the result of predicting the most "
        "probable class, and the calibrate command selects another point."
        + " The curves are of the first seed."
        * any(len(c.replicates) > 1 for c in plotted)
    )
    return Plot("roc", "ROC and precision-recall curves", caption, partial(_draw_curves, curves))


def compute_class_curves(candidate: Candidate, class_index: int) -> ClassCurves:
    """Return the curves of the first seed, with its folds pooled."""
    from sklearn.metrics import precision_recall_curve, roc_curve

    pooled = candidate.pooled_predictions
    is_positive, is_selected = get_class_masks(pooled.truth, pooled.predicted[0], class_index)
    scores = np.concatenate([fold[:, class_index] for fold in pooled.probabilities[0]])
    precision, recall, _ = precision_recall_curve(is_positive, scores, drop_intermediate=True)
    roc, precision_recall = (
        np.array(curve)[:, np.unique(np.linspace(0, len(curve[0]) - 1, _MAX_POINTS).astype(int))]
        for curve in (roc_curve(is_positive, scores)[:2], (recall, precision))
    )
    return ClassCurves(
        roc,
        precision_recall,
        float(is_selected[~is_positive].mean()),
        float(is_selected[is_positive].mean()),
        float(is_positive[is_selected].mean()) if is_selected.any() else np.nan,
    )


def _build_score_fields(
    candidate: Candidate, classes: list[str], by_class: bool
) -> Iterator[tuple[str, dict[Column, Value]]]:
    pooled = candidate.pooled_predictions
    yield (
        "mean of all classes",
        {column: pooled.compute_score(metric) for metric, column in _METRIC_COLUMNS.items()},
    )
    for index, name in enumerate(classes if by_class else ()):
        yield (
            name,
            {
                column: pooled.compute_class_score(metric, index)
                for metric, column in _METRIC_COLUMNS.items()
            },
        )


def _draw_curves(curves: dict[PlotStyle, ClassCurves], figure: Figure) -> None:
    roc_axes, precision_axes = create_panels(figure, 1, 2, 3.8)
    roc_axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for style, curve in curves.items():
        roc_axes.plot(*curve.roc, color=style.colour, linewidth=1.2)
        precision_axes.step(*curve.precision_recall, where="post", color=style.colour, lw=1.2)
        for axes, point in (
            (roc_axes, (curve.false_positive_rate, curve.recall)),
            (precision_axes, (curve.recall, curve.precision)),
        ):
            axes.plot(*point, style.marker, color=style.colour, markersize=7, zorder=3)
    roc_axes.set(xlabel="False positive rate (%)", ylabel="Recall (%)")
    precision_axes.set(xlabel="Recall (%)", ylabel="Precision (%)")
    for axes in (roc_axes, precision_axes):
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03))
        format_percent_axis(axes.xaxis)
        format_percent_axis(axes.yaxis)
    add_legend(figure, list(curves))
