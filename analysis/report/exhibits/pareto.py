"""The goal's score against size and against inference time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first, format_count
from analysis.ranking.rule import Row
from analysis.ranking.timings import get_device_name
from analysis.report.blocks import Block, Plot
from analysis.report.drawing.axes import (
    add_legend,
    create_panels,
    find_pareto_front,
    format_percent_axis,
    set_log_scale,
)
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext, select_top_candidates
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison

POSITION = 80


@dataclass(frozen=True)
class _Point:
    style: PlotStyle
    cost: float
    score: float
    within_limits: bool


@dataclass(frozen=True)
class _Panel:
    title: str
    points: list[_Point]
    limit: float | None

    @property
    def pareto_front(self) -> list[_Point]:
        points = [point for point in self.points if point.within_limits]
        return [
            points[i]
            for i in find_pareto_front([p.cost for p in points], [p.score for p in points])
        ]


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    candidates = comparison.candidates
    if len(candidates) < 2:
        return

    def build_panel(title: str, column: str, rows: Mapping[Candidate, Row]) -> _Panel:
        points = [
            _Point(context.get_style(c), cost, c.val_score, c.within_limits)
            for c, row in rows.items()
            if (cost := row[column]) and c.val_score is not None
        ]
        return _Panel(title, points, comparison.goal.limits.get(column))

    all_panels = [
        build_panel("Parameters", "parameters", {c: c.row for c in candidates}),
        build_panel("Latency at batch 1 (ms)", "latency_ms", comparison.timings),
    ]
    if not (cost_panels := [cost_panel for cost_panel in all_panels if cost_panel.points]):
        return
    labelled_styles = {
        context.get_style(candidate) for candidate in select_top_candidates(comparison)
    }
    labelled_styles |= {
        point.style for cost_panel in cost_panels for point in cost_panel.pareto_front
    }
    caption = (
        "The steps join the Pareto front: the models that nothing cheaper beats. It is drawn on "
        "validation, since it is there to choose from. "
    )
    if timing := next(iter(comparison.timings.values()), None):
        caption += f"Latency is measured on {get_device_name(timing)}."
    if untimed_count := len(candidates) - len(comparison.timings):
        caption += (
            f" Latency is omitted for {format_count(untimed_count, 'model')} not timed together."
        )
    if comparison.goal.limits:
        caption += " A dashed line is a limit. Hollow models are outside one, and off the front."
    if len(labelled_styles) < len(candidates):
        caption += " Grey dots are the other models."
    styles = [style for style in map(context.get_style, candidates) if style in labelled_styles]
    metric = comparison.metric_name
    title = f"{capitalize_first(metric)} against cost"
    yield Plot("pareto", title, caption, partial(_draw_pareto_fronts, cost_panels, styles, metric))


def _draw_pareto_fronts(
    cost_panels: list[_Panel], labelled_styles: list[PlotStyle], metric: str, figure: Figure
) -> None:
    grid = create_panels(figure, 1, len(cost_panels), 3.1, sharey=True)
    for axes, panel in zip(grid, cost_panels, strict=True):
        if steps := panel.pareto_front:
            end = panel.limit or max(point.cost for point in panel.points)
            xs, ys = [p.cost for p in steps], [p.score for p in steps]
            axes.step([*xs, end], [*ys, ys[-1]], where="post", color=GREY, lw=1)
        if panel.limit:
            axes.axvline(panel.limit, color="#555555", linestyle="--", lw=1)
        for point in reversed(panel.points):
            style = point.style if point.style in labelled_styles else PlotStyle("", GREY, ".")
            fill = style.colour if point.within_limits else "none"
            axes.plot(point.cost, point.score, style.marker, color=style.colour, mfc=fill, ms=7)
        axes.set_xlabel(panel.title)
        axes.margins(y=0.1)
        set_log_scale(axes.xaxis)
    grid[0].set_ylabel(f"Validation {metric} (%)")
    format_percent_axis(grid[0].yaxis)
    add_legend(figure, labelled_styles)
