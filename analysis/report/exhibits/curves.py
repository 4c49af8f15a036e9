"""Accuracy and loss by epoch."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first
from analysis.ranking.names import get_metric_name
from analysis.ranking.rule import Row
from analysis.report.blocks import Block, Plot
from analysis.report.drawing.axes import (
    add_legend,
    create_panels,
    format_percent_axis,
    set_integer_ticks,
    set_log_scale,
)
from analysis.report.drawing.styles import MAX_PLOTTED, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, select_top_candidates
from analysis.results.comparisons import Comparison
from analysis.statistics.metrics import FloatArray

POSITION = 30

_LINE_CAPTION = "Solid lines with markers are validation; dotted lines are training."
_COLUMNS = ("train_accuracy", "val_accuracy", "train_loss", "val_loss")


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    plotted = [c for c in select_top_candidates(comparison) if all(cell.epochs for cell in c.cells)]
    if not plotted:
        return
    caption = _LINE_CAPTION
    if any(len(candidate.cells) > 1 for candidate in plotted):
        caption += (
            " Each is the mean of a model's cells, over the epochs that all of them ran, and the "
            "band is their range on validation."
        )
    caption += describe_omitted_models(len(plotted), len(comparison.candidates))
    curves = [
        (context.get_style(c), _stack_history([cell.epochs for cell in c.cells])) for c in plotted
    ]
    yield _build_plot("curves", "Learning curves", caption, comparison, curves)


def build_unfinished_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    started = [row for row in comparison.unfinished if row["epochs"]]
    names = list(dict.fromkeys(row["name"] for row in started))
    curves = []
    for row in started:
        if row["name"] in names[:MAX_PLOTTED]:
            state = "failed" if row["status"] == "failed" else "unfinished"
            style = replace(context.plot_styles[row["name"]], name=f"{row['name']}, {state}")
            curves.append((style, _stack_history([row["epochs"]])))
    caption = (
        f"{_LINE_CAPTION} Each pair is one cell, as far as it has trained. No score counts these."
    )
    if len(names) > MAX_PLOTTED:
        caption += f" It shows {MAX_PLOTTED} models of {len(names)}."
    if curves:
        yield _build_plot("unfinished-curves", "Unfinished cells", caption, comparison, curves)


def _build_plot(
    name: str,
    title: str,
    caption: str,
    comparison: Comparison,
    curves: list[tuple[PlotStyle, FloatArray]],
) -> Plot:
    accuracy_name = capitalize_first(get_metric_name("accuracy", comparison.is_multilabel))
    if comparison.is_multilabel:
        caption += " An image counts as correct if all of its labels are, at a threshold of 0.5."
    return Plot(name, title, caption, partial(_draw_curves, curves, accuracy_name))


def _stack_history(cells: Sequence[Sequence[Row]]) -> FloatArray:
    """Convert each cell's rows of `epochs` to an array indexed by column, cell and epoch."""
    length = min(map(len, cells))
    values = [[[row[column] for row in rows[:length]] for rows in cells] for column in _COLUMNS]
    return np.array(values, dtype=float)


def _draw_curves(
    curves: list[tuple[PlotStyle, FloatArray]], accuracy_name: str, figure: Figure
) -> None:
    accuracy, loss = create_panels(figure, 1, 2, 3.3)
    for style, history in curves:
        epochs = np.arange(history.shape[2]) + 1
        for axes, (train, val) in ((accuracy, history[:2]), (loss, history[2:])):
            train_marker = "." if len(epochs) == 1 else ""
            axes.plot(epochs, train.mean(axis=0), ":", color=style.colour, marker=train_marker)
            marker_interval = 1 + len(epochs) // 16
            axes.plot(
                epochs,
                val.mean(axis=0),
                color=style.colour,
                marker=style.marker,
                markevery=marker_interval,
                ms=4,
            )
            if len(val) > 1:
                axes.fill_between(
                    epochs, val.min(axis=0), val.max(axis=0), color=style.colour, alpha=0.12, lw=0
                )
    accuracy.set(xlabel="Epoch", ylabel=f"{accuracy_name} (%)")
    loss.set(xlabel="Epoch", ylabel="Loss")
    format_percent_axis(accuracy.yaxis)
    for axes in (accuracy, loss):
        set_integer_ticks(axes.xaxis)
    # One spike would flatten every other curve on a linear scale.
    losses = np.concatenate([history[3].ravel() for _, history in curves])
    median_loss = np.median(np.nan_to_num(losses))
    if 0 < median_loss < loss.dataLim.y1 / 10:
        set_log_scale(loss.yaxis)
    add_legend(figure, list(dict.fromkeys(style for style, _ in curves)))
