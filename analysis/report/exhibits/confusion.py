"""Confusion matrices, and the pairs of classes that are confused most."""

from collections.abc import Iterator
from functools import partial
from math import ceil
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from analysis.report.blocks import Block, Column, Plot, ReportTable, Value
from analysis.report.drawing.axes import create_panels
from analysis.report.drawing.labels import format_class_labels, wrap_text
from analysis.report.drawing.styles import PlotStyle
from analysis.report.exhibits import ReportContext, select_top_candidates
from analysis.results.comparisons import Comparison
from analysis.statistics.metrics import IntArray

POSITION = 40
TASK_KIND = "multiclass"

MAX_SMALL_CLASSES, MAX_MEDIUM_CLASSES, MAX_LABELLED_CLASSES = 4, 10, 50
MIN_ANNOTATED_FRACTION = 0.05  # of a row, in matrices too large to annotate fully
MAX_PAIRS = 10


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    classes = comparison.classes
    if len(classes) <= MAX_SMALL_CLASSES:
        figures = [select_top_candidates(comparison, 6)]
    else:
        pair = select_top_candidates(
            comparison, 2 if comparison.best_custom not in (None, comparison.leader) else 1
        )
        figures = (
            [pair] if len(classes) <= MAX_MEDIUM_CLASSES else [[candidate] for candidate in pair]
        )
    annotation_note = describe_annotations(len(classes), "Numbers are images, summed over seeds.")
    caption = (
        f"On {comparison.split_name}. Colour is the fraction of the true class. {annotation_note}"
    )
    for plotted in figures:
        is_first = plotted is figures[0]
        matrices = {
            context.get_style(candidate): candidate.confusion_matrix for candidate in plotted
        }
        yield Plot(
            "confusion" if is_first else "confusion-custom",
            "Confusion" if is_first else "Confusion of the custom CNN",
            caption,
            partial(draw_matrices, matrices, format_class_labels(classes, 20)),
        )
    yield _build_confused_pairs_table(comparison)


def describe_annotations(class_count: int, small_matrix_note: str) -> str:
    """Explain the numbers in a matrix of `class_count` classes."""
    if class_count > MAX_LABELLED_CLASSES:
        return "Classes are numbered as in the table of scores by class."
    if class_count > MAX_MEDIUM_CLASSES:
        return f"Numbers are percentages of the row, from {MIN_ANNOTATED_FRACTION:.0%} up."
    return small_matrix_note


def _build_confused_pairs_table(comparison: Comparison) -> ReportTable:
    counts = comparison.leader.confusion_matrix
    errors = counts - np.diag(counts.diagonal())
    worst = np.argsort(-errors, axis=None, kind="stable")[:MAX_PAIRS]
    rows: list[dict[Column, Value]] = [
        {
            Column("True class"): comparison.classes[true],
            Column("Taken for"): comparison.classes[predicted],
            Column("Images", "count"): int(errors[true, predicted]),
            Column("Share of the true class", "percent"): errors[true, predicted]
            / counts[true].sum(),
        }
        for true, predicted in zip(*np.unravel_index(worst, errors.shape), strict=True)
        if errors[true, predicted]
    ]
    caption = (
        f"{comparison.title}: the most frequent errors of {comparison.leader.name} on "
        f"{comparison.split_name}, summed over seeds."
    )
    return ReportTable.from_rows("confused-pairs", "Most confused pairs", caption, rows)


def draw_matrices(matrices: dict[PlotStyle, IntArray], labels: list[str], figure: Figure) -> None:
    narrow = len(matrices) != 4 and all(len(style.name) <= 26 for style in matrices)
    columns = min(len(matrices), 3 if narrow else 2)
    rows = ceil(len(matrices) / columns)
    panel_size = 2.0 if len(labels) <= MAX_SMALL_CLASSES else min(2.2 + 0.17 * len(labels), 7.6)
    rotate_labels = max(map(len, labels)) * len(labels) > (
        20 if len(labels) <= MAX_SMALL_CLASSES else 34
    )
    bottom_margin = 0.065 * max(map(len, labels)) if rotate_labels else 0
    grid = create_panels(figure, rows, columns, rows * (panel_size + 0.35) + 0.5 + bottom_margin)
    for axes in grid[len(matrices) :]:
        axes.remove()
    for index, (axes, (style, counts)) in enumerate(zip(grid, matrices.items(), strict=False)):
        _draw_matrix(axes, style, counts)
        axes.set_title(wrap_text(style.name, 84 // columns), fontsize=9)
        left, bottom = index % columns == 0, index + columns >= len(matrices)
        axes.set(xlabel="Predicted" if bottom else "", ylabel="True" if left else "")
        if len(labels) <= MAX_LABELLED_CLASSES:
            font_size, ticks = 8.5 if len(labels) <= 36 else 7, np.arange(len(labels)) + 1
            angle = 0 if not rotate_labels else 40 if len(labels) <= MAX_MEDIUM_CLASSES else 90
            rotation: dict[str, Any] = {"rotation": angle, "rotation_mode": "xtick"}
            axes.set_xticks(
                ticks if bottom else [], labels if bottom else [], fontsize=font_size, **rotation
            )
            axes.set_yticks(ticks if left else [], labels if left else [], fontsize=font_size)
    if len(matrices) == 1 and len(labels) <= MAX_MEDIUM_CLASSES:
        grid[0].set_box_aspect(0.7)


def _draw_matrix(axes: Axes, style: PlotStyle, counts: IntArray) -> None:
    class_count = len(counts)
    fractions = counts / counts.sum(axis=1, keepdims=True).clip(1)
    colormap = LinearSegmentedColormap.from_list("", ["white", style.colour])
    edges = np.arange(class_count + 1) + 0.5
    # In large matrices, the square root keeps small, unannotated error counts visible.
    intensity = fractions if class_count <= MAX_MEDIUM_CLASSES else np.sqrt(fractions)
    axes.pcolormesh(
        edges,
        edges,
        intensity,
        cmap=colormap,
        vmin=0,
        vmax=1,
        rasterized=class_count > MAX_LABELLED_CLASSES,
    )
    axes.invert_yaxis()
    axes.grid(False)
    axes.tick_params(length=0)
    axes.spines[:].set(visible=True, color="#BBBBBB")
    if class_count > MAX_LABELLED_CLASSES:
        return
    show_counts = class_count <= MAX_MEDIUM_CLASSES
    annotated = (
        (counts > 0) | (class_count <= MAX_SMALL_CLASSES)
        if show_counts
        else fractions >= MIN_ANNOTATED_FRACTION
    )
    for row, column in np.argwhere(annotated).tolist():
        is_dark = np.dot(colormap(intensity[row, column])[:3], (0.3, 0.59, 0.11)) < 0.5
        axes.text(
            column + 1,
            row + 1,
            str(counts[row, column]) if show_counts else f"{100 * fractions[row, column]:.0f}",
            color="white" if is_dark else "black",
            fontsize=8.5 if class_count <= 20 else 7 if class_count <= 36 else 5,
            ha="center",
            va="center",
            in_layout=False,
        )
