"""The papers' tables of scores and costs, overall and for each dataset."""

from collections.abc import Iterator

from analysis.formatting.text import capitalize_first
from analysis.ranking.names import get_metric_name
from analysis.ranking.rule import Row
from analysis.ranking.timings import TIMED_SEPARATELY, get_device_name
from analysis.report.blocks import (
    DATASET_COLUMN,
    MODEL_COLUMN,
    NOTE_COLUMN,
    Block,
    Column,
    ReportTable,
    Value,
)
from analysis.report.columns import (
    METRIC_COLUMN,
    build_baseline_row,
    build_score_fields,
    get_shared_metric_name,
    make_score_column,
)
from analysis.report.exhibits import ReportContext
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison
from analysis.statistics.baseline import BASELINE_NAME

POSITION = 10

_Fields = dict[Column, Value]
_BASELINE = Column(BASELINE_NAME.capitalize(), "percent")
_F1_COLUMN = Column("Weighted F1", "score")
_TIME_COLUMN = Column("Training", "seconds")
_PARAMETERS_COLUMN = Column("Parameters", "count")
_SHARED_NOTE = "shared device"
_BOLD_NOTE = " Bold marks the winner, and the models that validation cannot tell apart from it."


def build_overview_blocks(context: ReportContext) -> Iterator[Block]:
    metric = get_shared_metric_name(context.run.comparisons)
    validation = Column(f"Validation {metric or 'score'}", "percent")
    test = Column(f"Test {metric or 'score'}", "percent", interval=True)
    rows: list[_Fields] = []
    bold: set[tuple[int, Column]] = set()
    for comparison in context.run.comparisons:
        scored = test if comparison.split == "test" else validation
        bold |= {(len(rows) + index, scored) for index in _get_best_indices(context, comparison)}
        for candidate in comparison.candidates:
            notes = [
                *comparison.get_flags(candidate),
                *[_SHARED_NOTE] * candidate.has_shared_device,
            ]
            rows.append(
                {
                    DATASET_COLUMN: comparison.title,
                    MODEL_COLUMN: context.get_style(candidate),
                    METRIC_COLUMN: None if metric else comparison.metric_name,
                    validation: candidate.val_score,
                    test: candidate.score if candidate.split == "test" else None,
                    _BASELINE: candidate.majority_score,
                    _F1_COLUMN: candidate.mean_metrics["weighted_f1"],
                    _TIME_COLUMN: candidate.get_mean_cost("train_seconds"),
                    _PARAMETERS_COLUMN: candidate.get_mean_cost("parameters"),
                    NOTE_COLUMN: ", ".join(notes),
                }
            )
        rows += [
            {DATASET_COLUMN: comparison.title} | row for row in _build_unfinished_rows(comparison)
        ]
    caption = (
        "In the order of the ranking. The baseline and weighted F1 are on test, or else on "
        "validation. "
        f'"{_SHARED_NOTE.capitalize()}" marks a time taken while other cells were training.'
    )
    title = "All models on all datasets"
    yield ReportTable.from_rows(
        "scores", title, caption + _BOLD_NOTE, rows, collapsed=len(rows) > 40, bold=bold
    )


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    split, candidates = comparison.split_name, comparison.candidates
    secondary_metric = (
        "balanced_accuracy" if comparison.goal.score_metric == "accuracy" else "accuracy"
    )
    secondary_name = get_metric_name(secondary_metric, comparison.is_multilabel)
    rows: list[_Fields] = [
        {
            MODEL_COLUMN: context.get_style(c),
            **build_score_fields(comparison, c),
            Column("Seeds", "count"): len(c.replicates),
            Column("SD over seeds", "percent"): c.seed_spread,
            Column(capitalize_first(secondary_name), "percent"): c.mean_metrics[secondary_metric],
            NOTE_COLUMN: ", ".join(comparison.get_flags(c)),
        }
        for c in candidates
    ]
    rows += _build_unfinished_rows(comparison)
    rows.append(build_baseline_row(comparison))
    pooling_note = " The folds' predictions are pooled." if comparison.has_folds else ""
    caption = f"{comparison.title}: means over seeds, with 95% intervals.{pooling_note}{_BOLD_NOTE}"
    bold = {
        (index, make_score_column(comparison)) for index in _get_best_indices(context, comparison)
    }
    yield ReportTable.from_rows(
        "accuracy", capitalize_first(comparison.metric_name), caption, rows, bold=bold
    )

    caption = (
        f"{comparison.title}, on {split}. Weighted averages count images; macro ones, classes."
    )
    rows = [{MODEL_COLUMN: context.get_style(c)} | _build_average_fields(c) for c in candidates]
    yield ReportTable.from_rows("precision-recall", "Precision, recall and F1", caption, rows)

    caption = f"{comparison.title}: means over cells. Latency is for one image at a time."
    if timing := next(iter(comparison.timings.values()), None):
        caption += f" Inference was timed in one measurement on {get_device_name(timing)}."
    if len(comparison.timings) < len(candidates):
        caption += " A model that was timed separately has no comparable inference time."
    if any(c.row["regime"] in ("frozen", "probe") for c in candidates):
        caption += " A frozen model's training time includes computing its features."
    rows = [
        {MODEL_COLUMN: context.get_style(c)} | _build_cost_fields(c, comparison.timings.get(c, {}))
        for c in candidates
    ]
    yield ReportTable.from_rows("costs", "Time and size", caption, rows)


def _get_best_indices(context: ReportContext, comparison: Comparison) -> list[int]:
    """Return the indices in `comparison.candidates` of the winner and those tied with it."""
    recommendation = context.run.recommendations.get(comparison)
    best = [recommendation.winner, *recommendation.tied] if recommendation else []
    return [index for index, candidate in enumerate(comparison.candidates) if candidate in best]


def _build_average_fields(candidate: Candidate) -> _Fields:
    return {
        Column(f"{average} {name}", "score"): candidate.mean_metrics[f"{average}_{name}".lower()]
        for average in ("Weighted", "Macro")
        for name in ("precision", "recall", "F1")
    }


def _build_cost_fields(candidate: Candidate, timing: Row) -> _Fields:
    sharing = max(cell.row["sharing"] or 1 for cell in candidate.cells)
    notes = [f"{_SHARED_NOTE} ({sharing} cells)"] * (sharing > 1)
    notes += [TIMED_SEPARATELY] * (not timing and candidate.row["latency_ms"] is not None)
    return {
        _TIME_COLUMN: candidate.get_mean_cost("train_seconds"),
        Column("Of which features", "seconds"): candidate.get_mean_cost("feature_seconds") or None,
        _PARAMETERS_COLUMN: candidate.get_mean_cost("parameters"),
        Column("Trainable", "count"): candidate.get_mean_cost("trainable_parameters"),
        Column("Weights file", "mega"): candidate.get_mean_cost("weights_bytes"),
        Column("Latency (ms)", "number"): timing.get("latency_ms"),
        Column("Images per second", "number"): timing.get("images_per_second"),
        NOTE_COLUMN: ", ".join(notes) or None,
    }


def _build_unfinished_rows(comparison: Comparison) -> list[_Fields]:
    """Return a row for each model that has no finished cell."""
    states: dict[str, set[str]] = {}
    for row in comparison.unfinished:
        states.setdefault(row["name"], set()).add(row["status"])
    for candidate in comparison.candidates:
        states.pop(candidate.name, None)
    return [
        {MODEL_COLUMN: name, NOTE_COLUMN: ", ".join(sorted(states[name]))}
        for name in sorted(states)
    ]
