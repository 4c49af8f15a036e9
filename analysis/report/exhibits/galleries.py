"""Sample predictions, the winner's errors, and the images that every model gets wrong."""

import io
from collections.abc import Iterator, Sequence
from functools import partial
from math import ceil

from matplotlib.figure import Figure
from PIL import Image

from analysis.formatting.text import format_count
from analysis.report.blocks import Block, Column, GalleryImage, Plot, ReportTable, Value
from analysis.report.drawing.axes import FIGURE_WIDTH
from analysis.report.drawing.labels import format_class_labels, truncate_middle
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison
from analysis.results.examples import ExampleImage, find_unanimous_errors, select_examples

POSITION = 60

GALLERY_COLUMNS, MAX_LISTED_IMAGES = 6, 200
_MAX_LINE_LENGTH = 26


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    leader, selection = comparison.leader, select_examples(comparison)
    source = f"{comparison.split_name} images, with the probabilities from {leader.name}"
    if len(leader.replicates) > 1:
        source += " (its best seed on validation)"
    build_gallery = partial(_build_gallery, context, comparison)

    top_k = 3 if comparison.is_multilabel else 1
    yield from build_gallery(
        "samples", "Sample predictions", f"Random {source}.", selection.samples, top_k
    )
    errors, image_count = selection.errors, selection.image_count
    total = f"Errors in all: {len(errors):,} of {format_count(image_count, 'image')}."
    if comparison.is_multilabel:
        total += " An image is an error if it has a missed or an extra label."
    caption = f"The most confidently wrong {source}. {total} The table below lists every one."
    yield from build_gallery("failures", "Worst failures", caption, selection.failures, 3)
    if errors:
        yield ReportTable.from_rows(
            "all-errors",
            f"All errors ({len(errors):,})",
            f"{comparison.title}: the misclassified {source}, the most confident first. {total}",
            _build_error_rows(comparison, errors),
            collapsed=True,
        )

    stored = context.run.tables["activation_maps"].to_pylist()
    maps = {(row["cell"], row["sample"]): row["jpeg"] for row in stored}
    target = "the label on the second line" if comparison.is_multilabel else "the predicted class"
    caption = (
        f"The worst failures and the samples, as inputs to {leader.name}. Yellow marks what "
        f"contributed most to {target}. Yellow on a background or a label suggests that "
        "the model has learnt a shortcut."
    )
    examples = list(
        {
            example.sample_key: example for example in (*selection.failures, *selection.samples)
        }.values()
    )
    jpegs = [
        maps.get((selection.cells[example.sample_key[0]], example.sample_key[1]))
        for example in examples
    ]
    yield from build_gallery(
        "activation-maps", "Where the model looks", caption, examples, 1, jpegs
    )

    if len(comparison.candidates) > 1 and (misclassified := find_unanimous_errors(comparison)):
        yield from _build_label_error_blocks(context, comparison, misclassified)


def _build_error_rows(
    comparison: Comparison, examples: list[ExampleImage]
) -> list[dict[Column, Value]]:
    return [
        {
            Column("Image"): example.image_path,
            **{
                Column(title): text
                for title, text in example.describe_error(comparison.classes).items()
            },
            Column("Probability", "percent"): float(example.probabilities[example.predicted_class]),
        }
        for example in examples
    ]


def _build_label_error_blocks(
    context: ReportContext, comparison: Comparison, examples: list[ExampleImage]
) -> Iterator[Block]:
    scope = " about the same label" if comparison.is_multilabel else ""
    caption = (
        f"Every model is wrong{scope} on {len(examples):,} of the {comparison.split_name} images. "
        "Where they agree with confidence, suspect the label. Probabilities are means over all "
        "cells."
    )
    yield from _build_gallery(
        context,
        comparison,
        "always-wrong",
        "Likely label errors",
        caption,
        examples[:GALLERY_COLUMNS],
        1,
    )
    rows = _build_error_rows(comparison, examples[:MAX_LISTED_IMAGES])
    caption = f"{comparison.title}: {len(rows):,} of {len(examples):,}, the most confident first."
    yield ReportTable.from_rows(
        "label-errors", "Images that every model gets wrong", caption, rows, collapsed=True
    )


def _build_gallery(
    context: ReportContext,
    comparison: Comparison,
    name: str,
    title: str,
    caption: str,
    examples: list[ExampleImage],
    top_k: int,
    jpegs: Sequence[bytes | None] = (),
) -> Iterator[Plot]:
    """Yield a gallery of `examples`. `jpegs`, if given, replace their thumbnails."""
    labels = format_class_labels(comparison.classes, 17)
    gallery_images, figure_images = [], []
    jpegs = jpegs or [context.run.get_thumbnail(*example.sample_key) for example in examples]
    for example, jpeg in zip(examples, jpegs, strict=True):
        if jpeg:
            make_image = partial(
                GalleryImage,
                jpeg,
                example.image_path,
                misclassified=example.is_misclassified,
            )
            gallery_images.append(
                make_image(example.format_caption_lines(comparison.classes, top_k))
            )
            lines = example.format_caption_lines(labels, top_k)
            figure_images.append(
                make_image([truncate_middle(line, _MAX_LINE_LENGTH) for line in lines])
            )
    if gallery_images:
        yield Plot(name, title, caption, partial(_draw_gallery, figure_images), gallery_images)


def _draw_gallery(gallery_images: list[GalleryImage], figure: Figure) -> None:
    # One Axes in inches holds them all, since an Axes for each image takes four times as long.
    step = FIGURE_WIDTH / GALLERY_COLUMNS
    line_count = max(len(gallery_image.lines) for gallery_image in gallery_images)
    tile_size, pitch = step - 0.14, step + 0.15 * line_count
    height = pitch * ceil(len(gallery_images) / GALLERY_COLUMNS) + 0.07
    figure.set_size_inches(FIGURE_WIDTH, height)
    axes = figure.add_subplot()
    axes.set_axis_off()
    for index, gallery_image in enumerate(gallery_images):
        left, top = (
            step * (index % GALLERY_COLUMNS) + 0.07,
            pitch * (index // GALLERY_COLUMNS) + 0.07,
        )
        image = Image.open(io.BytesIO(gallery_image.jpeg)).convert("RGB")
        image_width, image_height = (tile_size * length / max(image.size) for length in image.size)
        axes.imshow(
            image,
            extent=(left, left + image_width, top + tile_size, top + tile_size - image_height),
            interpolation="none",
        )
        colour = "#A33E00" if gallery_image.misclassified else "black"
        axes.text(
            left,
            top + tile_size + 0.05,
            "\n".join(gallery_image.lines),
            va="top",
            fontsize=7,
            color=colour,
        )
    axes.set(xlim=(0, FIGURE_WIDTH), ylim=(height, 0))
