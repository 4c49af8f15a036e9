"""The best score against cumulative training time, for the ranking metrics of `best`."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first
from analysis.ranking.names import METRIC_NAMES
from analysis.report.blocks import Block, Plot
from analysis.report.drawing.axes import add_legend, create_panels
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison

POSITION = 78


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    goal = comparison.goal
    if not (goal.is_loss or goal.is_cross_validated):
        return
    cells = {
        cell.row["cell"]: (context.get_style(candidate), cell.row)
        for candidate in comparison.candidates
        for cell in candidate.cells
        if cell.row[goal.ranking_column] is not None
    }
    ordered_cells = [
        cells[cell_id]
        for cell_id in context.run.tables["plan"]["cell"].to_pylist()
        if cell_id in cells
    ]
    if len(ordered_cells) < 2:
        return
    styles = [style for style, _ in ordered_cells]
    seconds = np.cumsum([row["train_seconds"] for _, row in ordered_cells])
    scores = np.array([row[goal.ranking_column] for _, row in ordered_cells])
    best_scores = (np.minimum if goal.is_loss else np.maximum).accumulate(scores)
    caption = (
        "The cells in the order in which they were started, after the training time of all so far. "
        f"The steps follow the {'lowest loss' if goal.is_loss else 'highest score'}, which names "
        "the winner."
    )
    label = capitalize_first(METRIC_NAMES[goal.metric])
    yield Plot(
        "over-time",
        "Score against time",
        caption,
        partial(_draw_scores_over_time, styles, seconds, scores, best_scores, label),
    )


def _draw_scores_over_time(
    styles: list[PlotStyle],
    seconds: np.ndarray,
    scores: np.ndarray,
    best_scores: np.ndarray,
    label: str,
    figure: Figure,
) -> None:
    (axes,) = create_panels(figure, 1, 1, 3.1)
    axes.step(seconds, best_scores, where="post", color=GREY, lw=1)
    for style, x, y in zip(styles, seconds, scores, strict=True):
        axes.plot(x, y, style.marker, color=style.colour, ms=7)
    axes.set(xlabel="Seconds of training", ylabel=label, xlim=(0, None))
    add_legend(figure, list(dict.fromkeys(styles)))
