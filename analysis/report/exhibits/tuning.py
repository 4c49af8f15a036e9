"""A search's progress, sampled settings, setting importances and trial curves."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from analysis.ranking.names import format_model_spec
from analysis.ranking.rule import Row
from analysis.report.blocks import NOTE_COLUMN, Block, Column, Plot, ReportTable, TextBlock, Value
from analysis.report.drawing.axes import (
    add_legend,
    create_panels,
    draw_empty_panel,
    find_pareto_front,
    format_percent_axis,
    set_integer_ticks,
    set_log_scale,
)
from analysis.report.drawing.styles import COLOURS, GREY, PlotStyle
from analysis.report.exhibits import ReportContext
from analysis.results.searches import SearchAnalysis

POSITION = 10

_LOG_SCALE_KEYS = ("width", "learning_rate", "weight_decay", "parameters")


def build_search_blocks(context: ReportContext, search: SearchAnalysis) -> Iterator[Block]:
    yield TextBlock("Result", [search.summary])
    candidates = (c for comparison in context.run.comparisons for c in comparison.candidates)
    colour = next(
        (
            context.get_style(c).colour
            for c in candidates
            if c.spec == format_model_spec(search.row)
        ),
        COLOURS[0],
    )
    styles = {
        "pruned": PlotStyle("pruned", GREY, "."),
        "failed": PlotStyle("failed", GREY, "x"),
        "complete": PlotStyle("complete", colour, "o"),
        "baseline": PlotStyle("baseline", "#333333", "s"),
        "winner": PlotStyle("winner", "#333333", "*"),
    }
    caption = (
        "Scores are from validation. The best of many is optimistic, so only the retrained result "
        "above counts as evidence. Lines follow complete trials only."
    )
    yield Plot("search", "The search", caption, partial(_draw_search, search, styles))
    if search.searched_settings:
        caption = "Trials are shaded by score. Small dots were pruned, so trained for fewer epochs."
        yield Plot("settings", "Settings", caption, partial(_draw_settings, search, styles))
    rows: list[dict[Column, Value]] = [
        {
            Column("Trial", "count"): trial["trial"],
            Column("State"): trial["state"],
            **{
                Column(_format_title(key), "number"): trial[key] for key in search.searched_settings
            },
            Column(f"Validation {search.objective_name}", "percent"): trial["score"],
            Column("Epochs", "count"): trial["epochs"],
            Column("Parameters", "count"): trial["parameters"],
            NOTE_COLUMN: ", ".join(
                filter(None, [*_get_trial_roles(search, trial)[1:], trial["error"]])
            ),
        }
        for trial in search.trials
    ]
    yield ReportTable.from_rows(
        "trials", "Trials", f"Every trial of {search.title}.", rows, collapsed=True
    )


def _format_title(key: str) -> str:
    return key.replace("_", " ").capitalize()


def _get_trial_roles(search: SearchAnalysis, trial: Row) -> list[str]:
    """Return the trial's state, followed by "baseline" and "winner" where they apply."""
    special = {"baseline": 0, "winner": search.row["winner"]}
    return [trial["state"], *(role for role, number in special.items() if trial["trial"] == number)]


def _get_trial_column(search: SearchAnalysis, key: str) -> np.ndarray:
    return np.array([trial[key] for trial in search.trials], dtype=float)


def _draw_trial_markers(
    axes: Axes, search: SearchAnalysis, styles: dict[str, PlotStyle], x: np.ndarray, y: np.ndarray
) -> None:
    for role, style in styles.items():
        has_role = [role in _get_trial_roles(search, trial) for trial in search.trials]
        ring: dict[str, Any] = {"markersize": 15 if role == "winner" else 11, "mfc": "none"}
        options = ring if role in ("baseline", "winner") else {}
        axes.plot(x[has_role], y[has_role], style.marker, color=style.colour, **options)
    axes.margins(0.08)


def _get_used_styles(search: SearchAnalysis, styles: dict[str, PlotStyle]) -> list[PlotStyle]:
    roles = {role for trial in search.trials for role in _get_trial_roles(search, trial)}
    return [style for role, style in styles.items() if role in roles]


def _draw_search(search: SearchAnalysis, styles: dict[str, PlotStyle], figure: Figure) -> None:
    progress, size, curves = create_panels(figure, 1, 3, 3.2)
    scores, parameters = _get_trial_column(search, "score"), _get_trial_column(search, "parameters")
    complete = np.array([trial["state"] == "complete" for trial in search.trials])
    cumulative_epochs = np.nancumsum(_get_trial_column(search, "epochs"))
    colour, label = styles["complete"].colour, f"Validation {search.objective_name} (%)"

    best = np.fmax.accumulate(np.where(complete, scores, np.nan))
    progress.step(cumulative_epochs, best, where="post", color=colour)
    _draw_trial_markers(progress, search, styles, cumulative_epochs, scores)
    progress.set(title="Best score against compute", xlabel="Epochs spent", ylabel=label)

    valid_indices = np.flatnonzero(complete & np.isfinite(parameters + scores))
    steps = valid_indices[
        find_pareto_front(list(parameters[valid_indices]), list(scores[valid_indices]))
    ]
    size.step(parameters[steps], scores[steps], where="post", color=colour)
    _draw_trial_markers(size, search, styles, parameters, scores)
    size.set(title="The size front", xlabel="Parameters", ylabel=label)
    set_log_scale(size.xaxis)

    for trial, epochs in zip(search.trials, search.curves, strict=True):
        style = styles[role := _get_trial_roles(search, trial)[-1]]
        x, y = [row["epoch"] for row in epochs], [row["val_accuracy"] for row in epochs]
        layer = 2 + list(styles).index(role)
        curves.plot(
            x,
            y,
            color=style.colour,
            marker=style.marker,
            markevery=[-1] * len(x[:1]),
            lw=2 if role == "winner" else 1,
            zorder=layer,
        )
    curves.set(title="Each trial's curve", xlabel="Epoch", ylabel="Validation accuracy (%)")
    for axes in (progress, size, curves):
        format_percent_axis(axes.yaxis)
    for axes in (progress, curves):
        set_integer_ticks(axes.xaxis)
    add_legend(figure, _get_used_styles(search, styles))


def _draw_settings(search: SearchAnalysis, styles: dict[str, PlotStyle], figure: Figure) -> None:
    space_axes, importance_axes = create_panels(figure, 1, 2, 3.4, width_ratios=(3, 2))
    keys = [*search.searched_settings, "trial"][:2]
    x, y, scores = (
        *(_get_trial_column(search, key) for key in keys),
        _get_trial_column(search, "score"),
    )
    _draw_trial_markers(
        space_axes,
        search,
        {role: style for role, style in styles.items() if role != "complete"},
        x,
        y,
    )
    if (scored := np.isfinite(scores)).any():
        sizes = np.array([50 if trial["state"] == "complete" else 18 for trial in search.trials])
        scatter = space_axes.scatter(
            x[scored], y[scored], sizes[scored], 100 * scores[scored], zorder=3
        )
        figure.colorbar(scatter, label=f"Validation {search.objective_name} (%)")
    space_axes.set(
        title=" × ".join(map(_format_title, keys)),
        xlabel=_format_title(keys[0]),
        ylabel=_format_title(keys[1]),
    )
    for key, values, axis in zip(keys, (x, y), (space_axes.xaxis, space_axes.yaxis), strict=True):
        if key in _LOG_SCALE_KEYS and not np.any(values <= 0):
            set_log_scale(axis)

    importance_axes.set_title("Importance")
    if importances := dict(sorted(search.importances.items(), key=lambda item: item[1])):
        names = list(map(_format_title, importances))
        importance_axes.barh(
            names, list(importances.values()), 0.5, color=styles["complete"].colour
        )
        importance_axes.set(xlabel="Importance (%)", xlim=(0, 1), ylim=(-0.7, len(names) - 0.3))
        importance_axes.grid(False, axis="y")
        format_percent_axis(importance_axes.xaxis)
    else:
        draw_empty_panel(importance_axes, "Too few complete trials")
    add_legend(
        figure, [style for style in _get_used_styles(search, styles) if style.name != "complete"]
    )
