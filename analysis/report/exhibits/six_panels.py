"""The transfer study's six-panel comparison, and its first panel alone."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first, format_list
from analysis.report.blocks import Block, Plot
from analysis.report.columns import get_shared_metric_name
from analysis.report.drawing.axes import (
    add_legend,
    create_panels,
    draw_baseline_bars,
    draw_dot_plot,
    draw_empty_panel,
    format_percent_axis,
    label_categories,
    set_log_scale,
)
from analysis.report.drawing.labels import wrap_text
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models, sort_by_priority
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.statistics.intervals import Estimate

POSITION = 5

MAX_MODELS = 10
_REGIME_STYLES = [
    PlotStyle("scratch", "#9A9FA7", "X"),
    PlotStyle("frozen", "#686E77", "P"),
    PlotStyle("probe", "#4D525A", "*"),
    PlotStyle("multiprobe", "#4D525A", "d"),
    PlotStyle("partial", "#40444B", "p"),
    PlotStyle("finetune", "#33373D", "h"),
]

_Values = list[list[float | Estimate | None]]


@dataclass(frozen=True)
class _Panel:
    title: str
    unit: str
    values: _Values  # by style, then by dataset
    styles: Sequence[PlotStyle]
    scale: str = "percent"  # or "points", "log" or "linear"


def build_overview_blocks(context: ReportContext) -> Iterator[Block]:
    comparisons = list(context.run.recommendations)
    if not comparisons:
        return
    by_rank = zip_longest(*map(sort_by_priority, comparisons))
    names = list(dict.fromkeys(c.name for rank in by_rank for c in rank if c))[:MAX_MODELS]
    styles = [style for name, style in context.plot_styles.items() if name in names]
    by_name = [{candidate.name: candidate for candidate in c.candidates} for c in comparisons]

    def collect_values(
        value: Callable[[Comparison, Candidate], float | Estimate | None],
    ) -> _Values:
        return [
            [
                value(comparison, candidates[style.name]) if style.name in candidates else None
                for comparison, candidates in zip(comparisons, by_name, strict=True)
            ]
            for style in styles
        ]

    splits = {comparison.split_name for comparison in comparisons}
    split = splits.pop().capitalize() if len(splits) == 1 else "Held-out"
    shared_device = any(
        c.has_shared_device
        for dataset_comparison in comparisons
        for c in dataset_comparison.candidates
    )
    regimes: _Values = [
        [
            _get_best_regime_score(dataset_comparison, regime.name)
            for dataset_comparison in comparisons
        ]
        for regime in _REGIME_STYLES
    ]
    metric = get_shared_metric_name(comparisons) or "score"
    unit = f"{split} {metric} (%)"
    all_panels = [
        _Panel(
            f"(a) {capitalize_first(metric)}", unit, collect_values(lambda _, c: c.score), styles
        ),
        _Panel(
            "(b) Size",
            "Parameters",
            collect_values(lambda _, c: c.get_mean_cost("parameters")),
            styles,
            "log",
        ),
        _Panel(
            "(c) Training time",
            "Seconds, on a shared device" if shared_device else "Seconds",
            collect_values(lambda _, c: c.get_mean_cost("train_seconds")),
            styles,
            "log",
        ),
        _Panel("(d) Best of each regime", unit, regimes, _REGIME_STYLES),
        _Panel(
            "(e) F1",
            f"{split} weighted F1",
            collect_values(lambda _, c: c.mean_metrics["weighted_f1"]),
            styles,
            "linear",
        ),
        _Panel(
            "(f) Gain over the custom CNN",
            f"Points of {metric}",
            collect_values(_compute_gain),
            styles,
            "points",
        ),
    ]
    labels = [
        wrap_text(c.title, 18)
        + (f"\n{c.split_name}" if split == "Held-out" else "")
        + (f"\n{c.metric_name}" if metric == "score" else "")
        for c in comparisons
    ]
    suffix = describe_omitted_models(len(styles), len(set().union(*by_name)))
    for dataset_comparison in comparisons:
        if over_limit := [
            c.name for c in dataset_comparison.candidates if not c.within_limits and c.name in names
        ]:
            suffix += (
                f" Outside the limits on {dataset_comparison.title}: {format_list(over_limit)}."
            )
    yield Plot(
        "accuracy",
        f"{capitalize_first(metric)} by dataset",
        f"Lines are 95% intervals. Grey bars are the majority-class baseline.{suffix}",
        partial(_draw_scores, all_panels[0], labels, [c.majority_score for c in comparisons]),
    )
    yield Plot(
        "six-panels",
        "The comparison in six panels",
        "Lines are 95% intervals, paired in (f). The best model of a regime, and the custom CNN "
        f"where there are several, are chosen on validation.{suffix}",
        partial(_draw_six_panels, all_panels, labels),
    )


def _get_best_regime_score(comparison: Comparison, regime: str) -> Estimate | None:
    return next((c.score for c in comparison.candidates if c.row["regime"] == regime), None)


def _compute_gain(comparison: Comparison, candidate: Candidate) -> Estimate | None:
    custom = comparison.best_custom
    return (
        candidate.compute_difference(custom, comparison.split)
        if custom and custom is not candidate
        else None
    )


def _compute_height(panel: _Panel, labels: list[str]) -> float:
    lines = max(label.count("\n") + 1 for label in labels)
    return max(0.8 + len(labels) * max(0.1 * len(panel.styles) + 0.1, 0.5, 0.16 * lines), 2.1)


def _draw_scores(
    panel: _Panel, labels: list[str], majority: list[float | None], figure: Figure
) -> None:
    (axes,) = create_panels(figure, 1, 1, _compute_height(panel, labels))
    draw_baseline_bars(axes, majority)
    _draw_panel(axes, panel, labels, show_labels=True)
    add_legend(figure, panel.styles)


def _draw_six_panels(all_panels: list[_Panel], labels: list[str], figure: Figure) -> None:
    grid = create_panels(figure, 2, 3, 2 * _compute_height(all_panels[0], labels))
    for index, (axes, panel) in enumerate(zip(grid, all_panels, strict=True)):
        axes.set_title(panel.title)
        _draw_panel(axes, panel, labels, show_labels=index % 3 == 0)
    used_regimes = [
        style for style, row in zip(_REGIME_STYLES, all_panels[3].values, strict=True) if any(row)
    ]
    add_legend(
        figure,
        [
            *all_panels[0].styles,
            *(PlotStyle(f"(d) {r.name}", r.colour, r.marker) for r in used_regimes),
        ],
    )


def _draw_panel(axes: Axes, panel: _Panel, labels: list[str], *, show_labels: bool) -> None:
    if all(value is None for row in panel.values for value in row):
        draw_empty_panel(
            axes,
            "Needs a custom CNN\nand another model" if panel.scale == "points" else "Not measured",
        )
        return
    draw_dot_plot(axes, panel.values, panel.styles)
    label_categories(axes, labels, show_labels=show_labels)
    axes.set_xlabel(panel.unit)
    if panel.scale == "log":
        set_log_scale(axes.xaxis)
    elif panel.scale != "linear":
        format_percent_axis(axes.xaxis)
    if panel.scale == "points":
        axes.axvline(0, color=GREY, linewidth=1)
