"""The test scores of a calibrated model, from its row of `calibrations`."""

from dataclasses import dataclass

from analysis.ranking.rule import Row
from analysis.results.pooling import PooledPredictions
from analysis.statistics.class_intervals import Proportion, compute_precision, compute_recall


@dataclass(frozen=True)
class ClassOperatingPoint:
    class_name: str
    is_calibrated: bool
    precision: Proportion
    recall: Proportion


def get_test_predictions(row: Row, is_calibrated: bool = True) -> PooledPredictions | None:
    """Return None if the model has no test images."""
    if not row["truth"]:
        return None
    return PooledPredictions.from_row(row, "predicted" if is_calibrated else "uncalibrated")


def compute_operating_points(row: Row) -> list[ClassOperatingPoint]:
    """Score the target class, or else every class, with and without the calibration."""
    points = []
    for is_calibrated in (True, False):
        if test := get_test_predictions(row, is_calibrated):
            points += [
                ClassOperatingPoint(
                    name,
                    is_calibrated,
                    compute_precision(test.truth, test.predicted, test.groups, index),
                    compute_recall(test.truth, test.predicted, test.groups, index),
                )
                for index, name in enumerate(row["classes"])
                if row["class_name"] in (None, name)
            ]
    return sorted(points, key=lambda point: row["classes"].index(point.class_name))
