"""The models' scores on external images, compared with the run's own test score."""

from collections.abc import Iterator
from functools import partial
from math import isnan

from analysis.evaluations import EvaluatedModel, RunEvaluation, is_outdated
from analysis.formatting.text import capitalize_first, format_list
from analysis.ranking.names import get_metric_name
from analysis.report.blocks import MODEL_COLUMN, Block, Column, Plot, ReportTable, TextBlock, Value
from analysis.report.columns import (
    GROUP_COUNT_NOTE,
    LABEL_NOTE,
    build_class_fields,
    build_label_fields,
)
from analysis.report.drawing.labels import format_class_labels
from analysis.report.drawing.styles import GREY, PlotStyle
from analysis.report.exhibits import ReportContext
from analysis.report.exhibits.confusion import (
    MAX_MEDIUM_CLASSES,
    MAX_SMALL_CLASSES,
    describe_annotations,
    draw_matrices,
)
from analysis.report.exhibits.error_pairs import build_error_pairs_table
from analysis.report.exhibits.paired_tests import build_pair_fields
from analysis.results.comparisons import Comparison
from analysis.statistics.baseline import BASELINE_NAME

POSITION = 10

_IMAGES_COLUMN = Column("Images", "count")


def build_unfinished_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    sources = {
        row["source"]
        for row in context.run.tables["evaluations"].to_pylist()
        if is_outdated(row) and row["dataset"] == comparison.dataset and comparison.is_current
    }
    if sources:
        text = (
            f"The scores on {format_list(sorted(sources))} are not shown. An earlier bdsweep "
            "computed them without leaving out every image in a group with a training image, so "
            "they may be too high. Evaluate those sources again."
        )
        yield TextBlock("Outdated evaluations", [text])


def build_evaluation_blocks(context: ReportContext, evaluation: RunEvaluation) -> Iterator[Block]:
    styles = {
        m: context.plot_styles.get(m.name, PlotStyle(m.name, GREY, "o")) for m in evaluation.models
    }
    source, metric = evaluation.source, evaluation.metric_name
    opening = (
        f"Models trained on {evaluation.comparison.dataset} were scored on {source}. Each is one "
        "set of weights, the one that predict uses. These scores had no part in the ranking."
    )
    yield TextBlock("What was scored", [opening, " ".join(evaluation.notes)])

    baseline: dict[Column, Value] = {}
    if evaluation.baseline_score is not None:
        baseline[Column(capitalize_first(BASELINE_NAME), "percent")] = evaluation.baseline_score
    rows: list[dict[Column, Value]] = [
        {
            MODEL_COLUMN: style,
            _IMAGES_COLUMN: model.row["images"],
            Column(capitalize_first(metric), "percent", interval=True): model.score,
            **baseline,
            Column(
                capitalize_first(evaluation.own_score_label), "percent", interval=True
            ): model.own_score,
            **{
                Column(
                    capitalize_first(get_metric_name(name, evaluation.is_multilabel)), "percent"
                ): value
                for name, value in model.class_scores.overall_scores.items()
                if name != model.metric and baseline
            },
        }
        for model, style in styles.items()
    ]
    caption = f"{source}: with 95% intervals, beside the same weights' {metric} in the run."
    yield ReportTable.from_rows("scores", f"Scores on {source}", caption, rows)

    rows = [
        {
            MODEL_COLUMN: style,
            Column("Own classes flagged", "percent", interval=True): model.flagged_share,
            Column("Unseen classes flagged", "percent", interval=True): model.unseen_flagged_share,
            Column("Open-set accuracy", "percent", interval=True): model.open_set_accuracy,
        }
        for model, style in styles.items()
        if model.flagged_share or model.open_set_accuracy
    ]
    caption = (
        f"{source}: the images that a model flags as unlike any of its classes. Its threshold "
        "flags about 5% of the run's held-out images, so a much larger share is a sign of drift."
    )
    yield ReportTable.from_rows("unknown", "Flagged as unknown", caption, rows)

    rows = [
        build_pair_fields(styles[pair.a], styles[pair.b], pair.difference, pair.adjusted_p)
        for pair in evaluation.pairs
    ]
    caption = (
        f"{source}: paired differences in {metric}, on the images that both models were scored "
        "on. The verdict follows the p-value after Holm's correction."
    )
    yield ReportTable.from_rows("pairs", "Paired tests", caption, rows, collapsed=len(rows) > 20)
    build_blocks = _build_label_blocks if evaluation.is_multilabel else _build_class_blocks
    yield from build_blocks(evaluation, styles)


def _build_label_blocks(
    evaluation: RunEvaluation, styles: dict[EvaluatedModel, PlotStyle]
) -> Iterator[Block]:
    rows: list[dict[Column, Value]] = [
        {
            Column("Label"): name,
            MODEL_COLUMN: style,
            **build_label_fields(model.get_predictions(), index),
        }
        for index, name in enumerate(evaluation.classes)
        for model, style in styles.items()
    ]
    caption = f"On {evaluation.source}. {LABEL_NOTE}"
    yield ReportTable.from_rows(
        "labels", "Scores by label", caption, rows, collapsed=len(rows) > 20
    )
    first = evaluation.models[0]
    subject = f"{first.name} on {evaluation.source}"
    yield build_error_pairs_table(first.get_predictions(), evaluation.classes, subject)


def _build_class_blocks(
    evaluation: RunEvaluation, styles: dict[EvaluatedModel, PlotStyle]
) -> Iterator[Block]:
    source, classes = evaluation.source, evaluation.classes
    max_matrices = (
        6 if len(classes) <= MAX_SMALL_CLASSES else 2 if len(classes) <= MAX_MEDIUM_CLASSES else 1
    )
    matrices = {styles[model]: model.confusion for model in evaluation.models[:max_matrices]}
    caption = f"On {source}. Colour is the fraction of the true class. "
    caption += describe_annotations(len(classes), "Numbers are images.")
    draw = partial(draw_matrices, matrices, format_class_labels(classes, 20))
    yield Plot("source-confusion", "Confusion", caption, draw)

    f1_scores = {m: [None if isnan(f1) else float(f1) for f1 in m.class_scores.f1] for m in styles}
    rows: list[dict[Column, Value]] = [
        {
            Column("Number", "count"): index + 1,
            Column("Class"): name,
            MODEL_COLUMN: style,
            **build_class_fields(model.get_predictions(), index, f1_scores[model][index]),
        }
        for index, name in enumerate(classes)
        for model, style in styles.items()
    ]
    yield ReportTable.from_rows(
        "classes",
        "Scores by class",
        f"On {source}. {GROUP_COUNT_NOTE}",
        rows,
        collapsed=len(rows) > 20,
    )
