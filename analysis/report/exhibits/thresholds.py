"""The confidence thresholds at which the winner reaches a target accuracy on validation."""

from collections.abc import Iterator

import numpy as np

from analysis.ranking.names import SPLIT_NAMES
from analysis.report.blocks import NOTE_COLUMN, Block, Column, ReportTable, Value
from analysis.report.exhibits import ReportContext
from analysis.results.cells import CellResult
from analysis.results.comparisons import Comparison
from analysis.statistics.intervals import compute_score_interval
from analysis.statistics.labels import match_labels

POSITION = 71

TARGET_ACCURACIES = (0.95, 0.99)
MIN_IMAGES = 10
_THRESHOLDS = np.arange(1000) / 1000  # three decimals, so that the printed value is exact


def build_dataset_blocks(context: ReportContext, comparison: Comparison) -> Iterator[Block]:
    if (winner := comparison.winner) is None:
        return
    cell = winner.cells[0]
    rows: list[dict[Column, Value]] = []
    for target in TARGET_ACCURACIES:
        threshold = find_lowest_threshold(cell, target)
        row: dict[Column, Value] = {
            Column("To be right", "percent"): target,
            Column("Confidence at least", "score"): threshold,
        }
        for split in sorted(cell.predictions, reverse=True) if threshold is not None else ():
            row |= _build_threshold_fields(cell, split, threshold or 0)
        rows.append(row | {NOTE_COLUMN: "no confidence reaches it" if threshold is None else None})
    caption = (
        f"{comparison.title}: the lowest confidence at which {winner.name} reaches the target on "
        f"validation, over {MIN_IMAGES} images or more. It is for the cell that predict uses. "
        "Validation chose the threshold, so expect less on new images."
    )
    if comparison.is_multilabel:
        caption += " An image is right if all of its labels are."
    yield ReportTable.from_rows("thresholds", "When to trust the winner", caption, rows)


def find_lowest_threshold(cell: CellResult, target: float) -> float | None:
    predictions, confidence = cell.predictions["val"], cell.compute_confidences("val")
    correct_confidence = confidence[match_labels(predictions.images.truth, predictions.predicted)]
    accepted_counts, correct_counts = (
        len(c) - np.sort(c).searchsorted(_THRESHOLDS) for c in (confidence, correct_confidence)
    )
    meets_target = (accepted_counts >= MIN_IMAGES) & (
        correct_counts >= target * accepted_counts - 1e-9
    )
    return float(_THRESHOLDS[meets_target.argmax()]) if meets_target.any() else None


def _build_threshold_fields(cell: CellResult, split: str, threshold: float) -> dict[Column, Value]:
    predictions, split_name = cell.predictions[split], SPLIT_NAMES[split]
    accepted = cell.compute_confidences(split) >= np.float64(threshold)
    images, accuracy = predictions.images, None
    if accepted.any():
        predicted = predictions.predicted[None, accepted]
        accuracy = compute_score_interval(
            images.truth[accepted], predicted, images.groups[accepted]
        )
    return {
        Column(f"Reach it on {split_name}", "percent"): float(accepted.mean()),
        Column(f"Right on {split_name}", "percent", interval=True): accuracy,
    }
