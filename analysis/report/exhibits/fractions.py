"""Scores by training fraction, and the fraction at which the custom CNN matches the others."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from matplotlib.figure import Figure

from analysis.formatting.text import capitalize_first
from analysis.report.blocks import Block, Column, Plot, ReportTable, Value
from analysis.report.columns import make_score_column
from analysis.report.drawing.axes import add_legend, create_panels, format_percent_axis
from analysis.report.drawing.styles import MAX_PLOTTED, PlotStyle
from analysis.report.exhibits import ReportContext, describe_omitted_models
from analysis.report.formats import format_heading
from analysis.results.candidates import Candidate
from analysis.results.cells import get_train_fraction
from analysis.results.comparisons import Comparison
from analysis.statistics.intervals import ALPHA, Difference, Estimate, apply_holm_correction

POSITION = 25


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    families: dict[str, list[Candidate]] = {}
    for candidate in comparison.candidates:
        recipe = candidate.settings | {"train_fraction": None}
        family = json.dumps([candidate.spec, recipe], sort_keys=True)
        families.setdefault(family, []).append(candidate)
    lines = [sorted(family, key=_get_fraction) for family in families.values() if len(family) > 1]
    if not lines:
        return
    plotted = sorted(lines, key=lambda line: comparison.best_custom not in line)[:MAX_PLOTTED]
    curves = {
        _get_family_style(context.get_style(line[-1])): [(_get_fraction(c), c.score) for c in line]
        for line in plotted
    }
    caption = "The held-out images are the same at every fraction. Bars are 95% intervals."
    yield Plot(
        "fractions",
        f"{capitalize_first(comparison.metric_name)} by training fraction",
        caption + describe_omitted_models(len(plotted), len(lines)),
        partial(_draw_fraction_curves, curves, format_heading(make_score_column(comparison))),
    )
    yield from _build_crossover_table(context, comparison)


def _get_fraction(candidate: Candidate) -> float:
    return get_train_fraction(candidate.row)


def _get_family_style(style: PlotStyle) -> PlotStyle:
    spec, _, variant = style.name.removesuffix(")").rpartition(" (")
    other_settings = ", ".join(
        p for p in variant.split(", ") if not p.startswith("train_fraction=")
    )
    return (
        replace(style, name=f"{spec} ({other_settings})" if other_settings else spec)
        if spec
        else style
    )


def _build_crossover_table(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    tests: dict[float, tuple[Candidate, Candidate, Difference]] = {}
    for fraction in sorted(set(map(_get_fraction, comparison.candidates))):
        candidates = [c for c in comparison.candidates if _get_fraction(c) == fraction]
        custom = next((c for c in candidates if c.is_custom), None)
        best_other = next((c for c in candidates if not c.is_custom), None)
        if (
            custom
            and best_other
            and (difference := custom.compute_difference(best_other, comparison.split))
        ):
            tests[fraction] = custom, best_other, difference
    if not tests:
        return
    adjusted = apply_holm_correction([difference.p_value for _, _, difference in tests.values()])
    rows: list[dict[Column, Value]] = [
        {
            Column("Fraction", "percent"): fraction,
            Column("Training images", "count"): custom.get_mean_cost("train_images"),
            Column("Best other model"): _get_family_style(context.get_style(best_other)),
            Column("Custom CNN less that", "points", interval=True): difference,
            Column("Corrected p", "p"): p,
            Column("Custom CNN is"): _describe_verdict(difference, p),
        }
        for (fraction, (custom, best_other, difference)), p in zip(
            tests.items(), adjusted, strict=True
        )
    ]
    # A gap that is merely not significant is no evidence of catching up.
    last_behind = max(
        (f for f, (_, _, difference) in tests.items() if difference.estimate < 0), default=0
    )
    crossover = next((fraction for fraction in tests if fraction > last_behind), None)
    finding = (
        "does not catch up at any fraction tried"
        if crossover is None
        else f"scores at least as well as the best other model from {100 * crossover:g}% of the "
        "data on"
    )
    caption = (
        f"{comparison.title}: the custom CNN {finding}. Both models are chosen on validation at "
        f"each fraction, and compared in {comparison.split_name} {comparison.metric_name}."
    )
    yield ReportTable.from_rows("catching-up", "Where the custom CNN catches up", caption, rows)


def _describe_verdict(difference: Difference, p: float) -> str:
    return "not told apart" if p >= ALPHA else "ahead" if difference.estimate > 0 else "behind"


def _draw_fraction_curves(
    curves: dict[PlotStyle, list[tuple[float, Estimate]]], label: str, figure: Figure
) -> None:
    (axes,) = create_panels(figure, 1, 1, 3.5)
    for index, (style, points) in enumerate(curves.items()):
        x, y, low, high = np.transpose([(f, s.estimate, s.low, s.high) for f, s in points])
        x += 0.005 * (index - (len(curves) - 1) / 2)  # so that bars do not hide each other
        axes.plot(x, y, color=style.colour, marker=style.marker)
        axes.vlines(x, low, high, color=style.colour, linewidth=1)
    axes.set(xlabel="Fraction of the training split (%)", ylabel=label)
    format_percent_axis(axes.xaxis)
    format_percent_axis(axes.yaxis)
    add_legend(figure, list(curves))
