"""Reliability diagrams and the expected calibration error."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure

from analysis.report.blocks import MODEL_COLUMN, Block, Column, Plot, ReportTable, Value
from analysis.report.drawing.axes import add_legend, create_panels, format_percent_axis
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.results.comparisons import Comparison
from analysis.statistics.metrics import CALIBRATION_BINS, ReliabilityCurve

POSITION = 70

MIN_BIN_IMAGES = 5
_AXIS_NAMES = {"multiclass": ("confidence", "accuracy"), "multilabel": ("probability", "frequency")}


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    plotted = select_top_candidates(comparison)
    x_name, y_name = _AXIS_NAMES[comparison.task_kind]
    explanation = (
        "Every label of every image is one prediction, and the frequency is the fraction that are "
        "true. Below the diagonal the probabilities are too high."
        if comparison.is_multilabel
        else "Below the diagonal a model is overconfident."
    )
    caption = (
        f"On {comparison.split_name}, in {CALIBRATION_BINS} bins of {x_name}. {explanation} "
        f"Bins of fewer than {MIN_BIN_IMAGES} predictions are hollow."
        + describe_omitted_models(len(plotted), len(comparison.candidates))
    )
    curves = {context.get_style(candidate): candidate.reliability_curve for candidate in plotted}
    yield Plot(
        "calibration", "Calibration", caption, partial(_draw_reliability, curves, x_name, y_name)
    )
    rows: list[dict[Column, Value]] = [
        {
            MODEL_COLUMN: context.get_style(candidate),
            Column(y_name.capitalize(), "percent"): candidate.reliability_curve.mean_accuracy,
            Column(f"Mean {x_name}", "percent"): candidate.reliability_curve.mean_confidence,
            Column(
                "Expected calibration error", "percent"
            ): candidate.reliability_curve.calibration_error,
        }
        for candidate in comparison.candidates
    ]
    caption = f"{comparison.title}, on {comparison.split_name}. Few images inflate the error."
    yield ReportTable.from_rows(
        "calibration-error", "Calibration error", caption, rows, collapsed=True
    )


def _draw_reliability(
    curves: dict[PlotStyle, ReliabilityCurve], x_name: str, y_name: str, figure: Figure
) -> None:
    (axes,) = create_panels(figure, 1, 1, 3.4)
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    for style, curve in curves.items():
        populated = curve.image_counts >= MIN_BIN_IMAGES
        axes.plot(
            curve.confidence[populated],
            curve.accuracy[populated],
            color=style.colour,
            marker=style.marker,
        )
        axes.plot(
            curve.confidence[~populated],
            curve.accuracy[~populated],
            style.marker,
            color=style.colour,
            mfc="none",
        )
    min_confidence = min(float(curve.confidence.min()) for curve in curves.values())
    axes.set(
        xlabel=f"{x_name.capitalize()} (%)",
        ylabel=f"{y_name.capitalize()} (%)",
        xlim=(min(min_confidence, 0.5) - 0.05, 1.02),
    )
    format_percent_axis(axes.xaxis)
    format_percent_axis(axes.yaxis)
    add_legend(figure, list(curves))
