"""Axes, legends and markers that several figures share."""

from collections.abc import Sequence
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, FuncFormatter, LogLocator, MaxNLocator, NullLocator

from analysis.report.drawing.labels import wrap_text
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.statistics.intervals import Estimate

FIGURE_WIDTH = 9.0
"""In inches."""


def create_panels(
    figure: Figure, rows: int, columns: int, height: float, **options: Any
) -> list[Axes]:
    figure.set_size_inches(FIGURE_WIDTH, height)
    return list(figure.subplots(rows, columns, squeeze=False, **options).flat)


def add_legend(figure: Figure, styles: Sequence[PlotStyle]) -> None:
    """Add a legend of the models below the panels, and enlarge the figure to fit it."""
    labels = [wrap_text(style.name, 60) for style in styles]
    max_length = max(len(line) for label in labels for line in label.splitlines())
    rows = ceil(len(labels) / (130 // (max_length + 8)))
    columns = ceil(len(labels) / rows)
    line_count = rows * max(label.count("\n") + 1 for label in labels)
    figure.set_figheight(figure.get_figheight() + 0.1 + 0.19 * line_count)
    handles = [Line2D([], [], color=style.colour, marker=style.marker, ls="") for style in styles]
    figure.legend(handles, labels, loc="outside lower center", ncols=columns)


def draw_dot_plot(
    axes: Axes, values: Sequence[Sequence[float | Estimate | None]], styles: Sequence[PlotStyle]
) -> None:
    """Draw one row per category and one dot per style. `values` is by style, then by category."""
    step = 0.7 / len(styles)
    for index, (style, series) in enumerate(zip(styles, values, strict=True)):
        rows = np.arange(len(series)) + (index - (len(styles) - 1) / 2) * step
        centres = [v.estimate if isinstance(v, Estimate) else v for v in series]
        axes.plot(np.array(centres, float), rows, style.marker, color=style.colour)
        bars = [
            (r, v.low, v.high) for r, v in zip(rows, series, strict=True) if isinstance(v, Estimate)
        ]
        if bars:
            axes.hlines(*np.transpose(bars), color=style.colour, linewidth=1.2)


def draw_baseline_bars(axes: Axes, scores: Sequence[float | None]) -> None:
    """Mark a baseline's score in each row of `draw_dot_plot`."""
    for row, score in enumerate(scores):
        if score is not None:
            axes.plot([score, score], [row - 0.4, row + 0.4], color=GREY, linewidth=2.5)


def label_categories(axes: Axes, labels: Sequence[str], *, show_labels: bool = True) -> None:
    """Label the rows of `draw_dot_plot` from the top down, and shade alternate rows."""
    axes.set_yticks(range(len(labels)) if show_labels else [], labels if show_labels else [])
    axes.set_ylim(len(labels) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    for row in range(1, len(labels), 2):
        axes.axhspan(row - 0.5, row + 0.5, color="#F3F4F6", linewidth=0, zorder=0)


def format_percent_axis(axis: Axis) -> None:
    def format_tick(fraction: float, _: int) -> str:
        percentage = round(100 * fraction, 6)
        return "" if percentage > 100 else f"{percentage:zg}".replace("-", "−")

    axis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(FuncFormatter(format_tick))


def set_integer_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def set_log_scale(axis: Axis) -> None:
    """Switch `axis` to a log scale with a few plain labels. Call it after drawing the data."""
    low, high = axis.get_minpos(), axis.get_data_interval()[1]
    if not 0 < low <= high < np.inf:
        return
    name = "x" if axis is axis.axes.xaxis else "y"
    margin = max((high / low) ** 0.08, 1.6 if high < 3 * low else 1)
    axis.axes.set(**{f"{name}scale": "log", f"{name}lim": (low / margin, high * margin)})
    steps = (1, 2, 3, 5) if high < 10 * low else (1, 2, 5) if high < 40 * low else (1,)
    axis.set_major_locator(LogLocator(subs=steps, numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(EngFormatter(sep="") if high >= 1e4 else "{x:g}")


def draw_empty_panel(axes: Axes, reason: str) -> None:
    """Show `reason` instead of data."""
    axes.set(xticks=[], yticks=[])
    axes.text(0.5, 0.5, reason, ha="center", va="center", transform=axes.transAxes, color="#555")


def find_pareto_front(costs: Sequence[float], scores: Sequence[float]) -> list[int]:
    """Return the indices of the Pareto front, cheapest first."""
    front_indices: list[int] = []
    for index in sorted(range(len(costs)), key=lambda i: (costs[i], -scores[i])):
        if not front_indices or scores[index] > scores[front_indices[-1]]:
            front_indices.append(index)
    return front_indices
