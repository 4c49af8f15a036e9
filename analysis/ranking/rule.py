"""The ranking rule that every command and the report share. It never uses the test split."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from statistics import fmean
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from trainables.metrics import Metric

Row = Mapping[str, Any]
"""A row of one of the run's tables."""


@dataclass(frozen=True)
class Goal:
    """A dataset's ranking metric and limits. `metric` is a key of `names.METRIC_NAMES`."""

    metric: str = "accuracy"
    max_parameters: int | None = None
    max_latency_ms: float | None = None

    @classmethod
    def from_row(cls, row: Row) -> "Goal":
        """Create a goal from a row of the `goals` table."""
        return cls(row["metric"], row["max_parameters"], row["max_latency_ms"])

    @property
    def ranking_column(self) -> str:
        """The column of `results` that ranks the cells."""
        return self.metric if self.is_cross_validated else self.validation_column

    @property
    def validation_column(self) -> str:
        """The column of `results` that has the metric on the validation split."""
        return f"val_{self.metric.removeprefix('cv_')}"

    @property
    def is_cross_validated(self) -> bool:
        """Whether the metric is measured by cross-validation instead of on the validation split."""
        return self.metric.startswith("cv_")

    @property
    def is_loss(self) -> bool:
        """Whether the metric is a loss, so that lower is better."""
        return self.metric.endswith("log_loss")

    @property
    def score_metric(self) -> "Metric":
        """The metric that is displayed and tested. It is accuracy if `metric` is a loss."""
        return "accuracy" if self.is_loss else cast("Metric", self.metric.removeprefix("cv_"))

    @property
    def limits(self) -> dict[str, float]:
        """The limits that are set, by the column of `results` that each applies to."""
        limits = {"parameters": self.max_parameters, "latency_ms": self.max_latency_ms}
        return {column: limit for column, limit in limits.items() if limit is not None}

    def get_exceeded_limits(self, row: Row) -> list[str]:
        """Return the limited columns in which `row` exceeds the limit or has no value."""
        limits = self.limits.items()
        return [name for name, limit in limits if row.get(name) is None or row[name] > limit]

    def is_within_limits(self, row: Row) -> bool:
        return not self.get_exceeded_limits(row)


def get_current_cells[RowT: Row](
    results: Iterable[RowT], partitions: Iterable[Row], goal: Row
) -> list[RowT]:
    """Return the done rows of `results` for the dataset and scheme of `goal`, a row of `goals`."""
    current = {
        (row["dataset"], row["partition"])
        for row in partitions
        if (row["dataset"], row["scheme"]) == (goal["dataset"], goal["scheme"])
    }
    done = (row for row in results if row["status"] == "done")
    return [row for row in done if (row["dataset"], row["partition"]) in current]


def rank_cells[RowT: Row](rows: Sequence[RowT], goal: Goal) -> list[list[RowT]]:
    """Group one scheme's done cells into candidates, and sort both levels best first.

    The criteria, in order: within the limits, has a score for the goal's metric, more finished
    folds, better mean score, fewer parameters, and the name. The order of `rows` has no effect. The
    winner is the first cell of the first candidate if it is within the limits; otherwise there is
    no winner.
    """
    candidates: defaultdict[tuple[str, str, str], list[RowT]] = defaultdict(list)
    for row in sorted(
        rows, key=lambda row: (*_get_sort_key([row], goal), row["seed"], row["cell"])
    ):
        candidates[get_candidate_key(row)].append(row)
    return sorted(
        candidates.values(),
        key=lambda cells: (*_get_sort_key(cells, goal), get_candidate_key(cells[0])),
    )


def get_candidate_key(row: Row) -> tuple[str, str, str]:
    """Return the key that all seeds and folds of one candidate share."""
    return row["model"], row["regime"], row["variant"] or ""


def compute_mean_score(cells: Iterable[Row], column: str) -> float | None:
    """Average `column` over seeds and then over folds. Return None if no cell has a value."""
    folds = defaultdict(list)
    for cell in cells:
        if cell.get(column) is not None:
            folds[cell.get("fold")].append(cell[column])
    return fmean(map(fmean, folds.values())) if folds else None


def _get_sort_key(cells: Sequence[Row], goal: Goal) -> tuple[float, ...]:
    score = compute_mean_score(cells, goal.ranking_column)
    unscored = score is None
    if unscored:  # cells that were not cross-validated still have an order
        score = compute_mean_score(cells, goal.validation_column)
    # Rounded, so that equal counts of correct images tie however they were summed.
    cost = inf if score is None else round(score if goal.is_loss else -score, 12)
    fold_count, parameters = len({cell.get("fold") for cell in cells}), cells[0]["parameters"]
    size = inf if parameters is None else parameters
    return not goal.is_within_limits(cells[0]), unscored, -fold_count, cost, size


def parse_settings(row: Row) -> dict[str, Any]:
    """Return the recipe and the model's options from a row of `plan` or `results`."""
    return dict(json.loads(row["settings"] or "{}"))
