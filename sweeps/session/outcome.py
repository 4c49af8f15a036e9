"""The result of a training command."""

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from statistics import stdev
from typing import Any

from analysis.formatting.tabular import format_html_table
from analysis.ranking.names import METRIC_NAMES, format_candidate_name
from analysis.ranking.rule import Goal, compute_mean_score
from analysis.statistics.baseline import BASELINE_NAME
from sweeps.session.baselines import format_winner_lines
from trainables.metrics import Metric

Row = dict[str, Any]


@dataclass(frozen=True, repr=False)
class Outcome:
    run: str
    report: str
    results: list[Row]
    """The rows of `results.arrow` for the command's cells."""
    goals: dict[str, Goal]
    """The ranking rule, by dataset."""
    winners: dict[str, Row]
    """By dataset: the winner's best cell, which `predict` and `export` use."""
    is_split_by_file: bool = False
    """If true, duplicates of an image may be in different splits and inflate the scores."""
    baselines: list[Row] = field(default_factory=list)
    """The majority-class baseline's scores on each partition of `results`."""
    summaries: dict[str, list[str]] = field(default_factory=dict)
    """By dataset: the winner's score beside the baseline, and the report's warnings about it."""
    test_scores: dict[str, float] = field(default_factory=dict)
    """By cell: the test average precision of each multi-label cell."""

    @property
    def winner_lines(self) -> list[str]:
        names = {dataset: format_candidate_name(row) for dataset, row in self.winners.items()}
        return format_winner_lines(names, self.summaries)

    @property
    def failed(self) -> list[Row]:
        return [row for row in self.results if row["status"] == "failed"]

    @property
    def table_caption(self) -> str:
        """A description of the numbers in `to_table`."""
        goals = list(dict.fromkeys(self.goals.values()))
        names = " or ".join(dict.fromkeys(METRIC_NAMES[goal.metric] for goal in goals))
        test_names = dict.fromkeys(
            METRIC_NAMES[self._get_test_metric(row["dataset"])]
            for row in self.results
            if row["test_accuracy"] is not None
        )
        unit = "" if any(goal.is_loss for goal in goals) else " in %"
        is_cross_validated = all(goal.is_cross_validated for goal in goals)
        text = (names.capitalize() if is_cross_validated else f"Validation {names}") + unit
        text += f" / test {' or '.join(test_names)} in %" if test_names else ""
        if any("±" in cell for row in self.to_table()[1] for cell in row[1:]):
            text += ". ± is the standard deviation over seeds and folds"
        if self.is_split_by_file:
            text += ". Split by file: duplicate images may span splits and inflate these scores"
        return f"{text}."

    def to_table(self) -> tuple[list[str], list[list[str]]]:
        """Return the header and rows of a table with a row per model and a column per dataset."""
        cells: defaultdict[tuple[str, str], list[Row]] = defaultdict(list)
        for row in self.results:
            test_score = {"test_average_precision": self.test_scores.get(row["cell"])}
            cells[format_candidate_name(row), row["dataset"]].append(row | test_score)
        test_columns = {name: f"test_{self._get_test_metric(name)}" for name in self.goals}
        rows = [
            [
                model,
                *(
                    _format_scores(cells[model, name], goal, test_columns[name])
                    for name, goal in self.goals.items()
                ),
            ]
            for model in dict.fromkeys(map(format_candidate_name, self.results))
        ]
        if self.baselines:
            rows.append([BASELINE_NAME, *map(self._format_baseline, self.goals)])
        return ["", *self.goals], rows

    def _get_test_metric(self, dataset: str) -> Metric:
        rows = (row for row in self.results if row["dataset"] == dataset)
        is_multilabel = any(row.get("task") == "multilabel" for row in rows)
        return "average_precision" if is_multilabel else "accuracy"

    def _format_baseline(self, dataset: str) -> str:
        """A dash stands for the baseline's log loss, which is infinite."""
        rows, goal = (
            [row for row in self.baselines if row["dataset"] == dataset],
            self.goals[dataset],
        )
        val = compute_mean_score(rows, goal.validation_column)
        test = compute_mean_score(rows, f"test_{self._get_test_metric(dataset)}")
        text = "–" if val is None else f"{100 * val:.1f}"
        return text if test is None else f"{text} / {100 * test:.1f}"

    def __repr__(self) -> str:
        winners = {dataset: format_candidate_name(row) for dataset, row in self.winners.items()}
        counts = f"{len(self.results)} cells, {len(self.failed)} failed"
        return f"Outcome({self.run!r}, {counts}, winners={winners})"

    def _repr_html_(self) -> str:
        texts = (self.table_caption, *self.winner_lines, f"Report: {self.report}")
        return format_html_table(*self.to_table()) + "".join(
            f"<p>{escape(text)}</p>" for text in texts
        )


def _format_scores(rows: list[Row], goal: Goal, test_column: str) -> str:
    done, parts = [row for row in rows if row["status"] == "done"], []
    for column in (goal.ranking_column, test_column):
        scale, digits = (1, 3) if column.endswith("loss") else (100, 1)
        if (mean := compute_mean_score(done, column)) is not None:
            values = [scale * row[column] for row in done if row[column] is not None]
            deviation = f" ±{stdev(values):.{digits}f}" if values[1:] else ""
            parts.append(f"{scale * mean:.{digits}f}{deviation}")
    if len(done) < len(rows):
        parts.append(f"{len(rows) - len(done)} failed")
    limit_suffix = " (over the limit)" if done and not goal.is_within_limits(done[0]) else ""
    return " / ".join(parts) + limit_suffix or "–"
