"""The methods, written from what was run, and the state of every cell."""

import json
from collections.abc import Iterable, Iterator, Sequence

from analysis.formatting.text import describe_ranking_rule, format_count, format_list
from analysis.report.blocks import (
    DATASET_COLUMN,
    MODEL_COLUMN,
    NOTE_COLUMN,
    Block,
    Column,
    ReportTable,
    TextBlock,
    Value,
)
from analysis.report.columns import METRIC_COLUMN, get_shared_metric_name
from analysis.report.exhibits import ReportContext
from analysis.results.cells import CellResult
from analysis.results.comparisons import Comparison
from trainables.metrics import DEFAULT_THRESHOLD, MIN_THRESHOLD_POSITIVES

POSITION = 90

STATISTICS_TEXT = (
    "Intervals are at 95%. Their variance comes from a jackknife over groups of images, so that "
    "duplicates of an image do not count as independent, plus the variance between seeds if there "
    "are several. A score has Wilson's interval at the effective number of images. A difference is "
    "paired on the same images and has a t interval and test, and p-values are corrected within a "
    "dataset by Holm's method. Models that cannot be told apart may still differ by as much as the "
    "interval allows. No interval covers another draw of training images, or external images."
)
MULTILABEL_TEXT = (
    "An image of {datasets} can have any number of labels. Each label has its own sigmoid output, "
    "trained with binary cross-entropy. Average precision and AUROC are unweighted means over the "
    "labels that have a positive image. A label is predicted if its probability reaches the "
    "threshold that maximised its F1 on validation or out-of-fold predictions, or {default:g} if "
    "those had fewer than {min_positives} positives. Test images never set a threshold, so only "
    "the validation scores of decisions are optimistic. Accuracy is the fraction of images whose "
    "labels are all correct. The baseline predicts the most frequent set of training labels. "
    "Intervals of average precision and of the macro means of decisions are extended on one side "
    "by the jackknife's estimate of the bias, which matters for rare labels."
)


def build_appendix_blocks(context: ReportContext) -> Iterator[Block]:
    comparisons = context.run.comparisons
    cells = [
        cell
        for comparison in comparisons
        for candidate in comparison.candidates
        for cell in candidate.cells
    ]
    if cells:
        yield TextBlock(
            "Methods",
            [
                _describe_training(cells),
                _describe_environment(cells),
                _describe_ranking(comparisons),
                *_describe_multilabel_task(comparisons),
                STATISTICS_TEXT,
            ],
        )
        caption = "The settings of the finished cells, with the models or datasets that have each."
        yield ReportTable.from_rows("recipe", "Recipe", caption, list(_build_recipe_rows(cells)))
    metric = get_shared_metric_name(comparisons)
    rows: list[dict[Column, Value]] = [
        {
            DATASET_COLUMN: comparison.title,
            MODEL_COLUMN: row["name"],
            Column("Seed", "count"): row["seed"],
            Column("Fold", "count"): row["fold"],
            Column("Status"): row["status"],
            Column("Epoch", "count"): row.get("epoch"),
            METRIC_COLUMN: None if metric else comparison.metric_name,
            Column(f"Validation {metric or 'score'}", "percent"): _compute_cell_score(
                comparison, cell, "val"
            ),
            Column(f"Test {metric or 'score'}", "percent"): _compute_cell_score(
                comparison, cell, "test"
            ),
            Column("Cell"): row["cell"],
            NOTE_COLUMN: row["error"],
        }
        for comparison in comparisons
        for row, cell in (
            *((row, None) for row in comparison.unfinished),
            *((cell.row, cell) for candidate in comparison.candidates for cell in candidate.cells),
        )
    ]
    caption = "Each cell that was requested, with the epoch whose weights were scored."
    yield ReportTable.from_rows("cells", "Cells", caption, rows, collapsed=len(rows) == len(cells))


def _compute_cell_score(
    comparison: Comparison, cell: CellResult | None, split: str
) -> float | None:
    if cell is None or (predictions := cell.predictions.get(split)) is None:
        return None
    return predictions.compute_score(comparison.goal.score_metric)


def _describe_ranking(comparisons: Sequence[Comparison]) -> str:
    goals = {comparison.dataset: comparison.goal for comparison in comparisons}
    rules = []
    for goal in dict.fromkeys(goals.values()):
        datasets = [dataset for dataset, dataset_goal in goals.items() if dataset_goal == goal]
        scope = f" on {format_list(datasets)}" if len(datasets) < len(goals) else ""
        rules.append(f"Models{scope} are ranked by mean {describe_ranking_rule(goal)}.")
    return " ".join([*rules, "A tie goes to fewer parameters."])


def _describe_multilabel_task(comparisons: Sequence[Comparison]) -> Iterator[str]:
    if datasets := list(dict.fromkeys(c.dataset for c in comparisons if c.is_multilabel)):
        yield MULTILABEL_TEXT.format(
            datasets=format_list(datasets),
            default=DEFAULT_THRESHOLD,
            min_positives=MIN_THRESHOLD_POSITIVES,
        )


def _join_distinct(values: Iterable[object]) -> str:
    return " or ".join(dict.fromkeys(str(value) for value in values if value is not None))


def _describe_training(cells: Sequence[CellResult]) -> str:
    may_stop = any(cell.settings.get("patience") for cell in cells)
    phrases = {
        "epochs": "for up to {} epochs" if may_stop else "for {} epochs",
        "image_size": "on images of {} pixels square",
        "batch_size": "in batches of {}",
        "optimizer": "with the {} optimizer",
        "learning_rate": "at a learning rate of {}",
    }
    values = {
        key: _join_distinct(cell.settings.get(key) for cell in cells)
        for key in (*phrases, "select")
    }
    recipe = " ".join(phrase.format(values[key]) for key, phrase in phrases.items() if values[key])
    seeds = sorted({cell.row["seed"] for cell in cells})
    text = (
        f"The report covers {format_count(len(cells), 'trained cell')} of "
        f"{format_list(sorted({cell.row['model'] for cell in cells}))}, from "
        f"{'seeds' if len(seeds) > 1 else 'seed'} {format_list(list(map(str, seeds)))}."
    )
    if recipe:
        text += f" Training ran {recipe}."
    if select := values["select"].replace("best", "best-on-validation"):
        text += f" Scores are those of the {select} epoch's weights."
    if any(cell.settings.get("train_on_val") for cell in cells):
        text += (
            " Probes with train_on_val also learnt from the validation images, and their "
            "validation scores come from fits that left those images out."
        )
    return text


def _describe_environment(cells: Sequence[CellResult]) -> str:
    rows = [cell.row for cell in cells]
    details = {
        label: _join_distinct(row[column] for row in rows)
        for label, column in (
            ("Device", "device"),
            ("Precision", "precision"),
            ("Threads per cell", "threads"),
        )
    }
    versions = [json.loads(row["versions"] or "{}") for row in rows]
    packages = dict.fromkeys(package for cell_versions in versions for package in cell_versions)
    details["Versions"] = ", ".join(
        f"{p} {_join_distinct(v.get(p) for v in versions)}" for p in packages
    )
    text = " ".join(f"{label}: {detail}." for label, detail in details.items() if detail)
    if (sharing := max(row["sharing"] or 1 for row in rows)) > 1:
        text += (
            f" Up to {sharing} cells shared a device, so training times are marked and compare "
            "only roughly. Inference was timed with nothing else of the run training."
        )
    return text


def _build_recipe_rows(cells: Sequence[CellResult]) -> Iterator[dict[Column, Value]]:
    for key in dict.fromkeys(key for cell in cells for key in cell.settings):
        cells_by_value: dict[str, list[CellResult]] = {}
        for cell in cells:
            if (value := cell.settings.get(key)) is not None:
                text = value if isinstance(value, str) else json.dumps(value)
                cells_by_value.setdefault(text, []).append(cell)
        for value, subset in cells_by_value.items():
            yield {
                Column("Setting"): key,
                Column("Value"): value,
                Column("Used by"): _describe_subset(subset, cells),
            }


def _describe_subset(subset: Sequence[CellResult], cells: Sequence[CellResult]) -> str:
    """Return the shortest description that distinguishes `subset` from the rest of `cells`."""
    if len(subset) == len(cells):
        return "all"
    for column in ("dataset", "model", "name"):
        names = {cell.row[column] for cell in subset}
        if sum(cell.row[column] in names for cell in cells) == len(subset):
            return ", ".join(sorted(names))
    return ", ".join(sorted({f"{cell.row['name']} on {cell.row['dataset']}" for cell in subset}))
