"""A run's scores and predictions as DataFrames, with classes by name."""

from collections.abc import Iterable
from math import nan
from typing import Any

import pandas as pd

from analysis.ranking.timings import get_measurement_id
from analysis.results.candidates import Candidate
from analysis.results.cells import CellResult
from analysis.results.comparisons import Comparison

_COST_COLUMNS = ("parameters", "trainable_parameters", "weights_bytes", "train_seconds")
_OUTCOME_COLUMNS = ["true_negatives", "false_positives", "false_negatives", "true_positives"]


def build_scores_frame(comparisons: Iterable[Comparison]) -> pd.DataFrame:
    return pd.DataFrame(
        _build_score_row(comparison, candidate)
        for comparison in comparisons
        for candidate in comparison.candidates
    )


def build_predictions_frame(comparison: Comparison, candidate: Candidate) -> pd.DataFrame:
    classes, cells = comparison.classes, candidate.cells
    parts = [_build_cell_frame(c, split, classes) for c in cells for split in sorted(c.predictions)]
    return pd.concat(parts, ignore_index=True)


def build_confusion_frame(comparison: Comparison, candidate: Candidate) -> pd.DataFrame:
    if comparison.is_multilabel:
        counts = candidate.confusion_matrix.reshape(len(comparison.classes), -1)
        return pd.DataFrame(counts, pd.Index(comparison.classes, name="label"), _OUTCOME_COLUMNS)
    index, columns = (pd.Index(comparison.classes, name=name) for name in ("label", "predicted"))
    return pd.DataFrame(candidate.confusion_matrix, index, columns)


def build_class_scores_frame(comparison: Comparison, candidate: Candidate) -> pd.DataFrame:
    index = pd.Index(comparison.classes, name="class")
    frame = pd.DataFrame(candidate.class_means, index, dtype=float)
    frame = frame.assign(images=candidate.class_scores[0].support)
    if not comparison.is_multilabel:
        return frame
    scores = (
        candidate.pooled_predictions.compute_class_score("average_precision", class_index)
        for class_index in range(len(index))
    )
    return frame.assign(
        average_precision=[score.estimate if score else nan for score in scores],
        threshold=candidate.cells[0].task.thresholds,
    )


def _build_cell_frame(cell: CellResult, split: str, classes: list[str]) -> pd.DataFrame:
    split_predictions = cell.predictions[split]
    return pd.DataFrame(
        {
            **{column: cell.row[column] for column in ("cell", "seed", "fold")},
            "split": split,
            "path": split_predictions.images.paths,
            "label": cell.task.format_labels(split_predictions.images.truth, classes),
            "predicted": cell.task.format_labels(split_predictions.predicted, classes),
            "confidence": cell.compute_confidences(split),
            **{
                f"p({name})": split_predictions.probabilities[:, i]
                for i, name in enumerate(classes)
            },
        }
    )


def _build_score_row(comparison: Comparison, candidate: Candidate) -> dict[str, Any]:
    goal, timing = comparison.goal, comparison.timings.get(candidate, candidate.row)
    return {
        "dataset": comparison.title,
        "candidate": candidate.name,
        "recommended": comparison.is_current and candidate is comparison.winner,
        **{column: candidate.row[column] for column in ("model", "regime", "variant")},
        "cells": [cell.row["cell"] for cell in candidate.cells],
        "seeds": len(candidate.replicates),
        "val_accuracy": candidate.get_validation_score("val_accuracy"),
        goal.ranking_column: candidate.get_validation_score(goal.ranking_column),
        "split": candidate.split,
        "metric": goal.score_metric,
        "score": candidate.score.estimate,
        "low": candidate.score.low,
        "high": candidate.score.high,
        "majority_score": candidate.majority_score,
        "seed_spread": candidate.seed_spread,
        **candidate.mean_metrics,
        "calibration_error": candidate.reliability_curve.calibration_error,
        **{column: candidate.get_mean_cost(column) for column in _COST_COLUMNS},
        "latency_ms": timing["latency_ms"],
        "measurement_id": get_measurement_id(timing),
        "flags": comparison.get_flags(candidate),
    }
