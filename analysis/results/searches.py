"""A hyperparameter search, and whether its winner beat the baseline."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from analysis.formatting.tabular import format_html_table
from analysis.formatting.text import format_count, format_list
from analysis.ranking.names import METRIC_NAMES, SEARCHABLE_SETTINGS, SPLIT_NAMES, format_model_spec
from analysis.ranking.rule import Goal, Row
from analysis.results.cells import CellReader
from analysis.results.comparisons import Comparison
from analysis.statistics.intervals import Difference
from analysis.store.grouping import split_table
from analysis.store.schemas import TablesByName


@dataclass(frozen=True, eq=False, repr=False)
class SearchAnalysis:
    """A row of `studies` with its trials in order."""

    title: str  # unique in a run
    row: Row
    trials: Sequence[Row]
    curves: Sequence[Sequence[Row]]  # each trial's rows of `epochs`
    gain: Difference | None  # of the winner over the baseline, once both are retrained
    is_earlier: bool  # made on an earlier version of its dataset

    @property
    def objective_name(self) -> str:
        return METRIC_NAMES[self.row["objective"]]

    @property
    def searched_settings(self) -> list[str]:
        return [
            key
            for key in SEARCHABLE_SETTINGS
            if any(trial[key] is not None for trial in self.trials)
        ]

    @property
    def importances(self) -> dict[str, float]:
        return dict(json.loads(self.row["importances"] or "{}"))

    @property
    def winning_trial(self) -> Row | None:
        return next((trial for trial in self.trials if trial["trial"] == self.row["winner"]), None)

    @property
    def summary(self) -> str:
        """Whether the search found anything better than the baseline, in a sentence or two."""
        if self.winning_trial is None:
            return f"The search has no winner yet, after {format_count(len(self.trials), 'trial')}."
        if self.winning_trial["trial"] == 0:
            return (
                f"None of {format_count(len(self.trials), 'trial')} beat the baseline on "
                "validation."
            )
        values = {key: self.winning_trial[key] for key in self.searched_settings}
        settings = format_list([f"{key} {v:.3g}" for key, v in values.items() if v is not None])
        opening = f"Trial {self.winning_trial['trial']} won the search, with {settings}."
        if (gain := self.gain) is None:
            return f"{opening} It has not been retrained and compared with the baseline yet."
        outcome = "not shown to beat" if gain.verdict == "undecided" else f"{gain.verdict} than"
        caveat = " Validation also chose it, so this is optimistic." if gain.split == "val" else ""
        return (
            f"{opening} Retrained on fresh seeds, it is {outcome} the baseline: "
            f"{gain} of {SPLIT_NAMES[gain.split]} {self.objective_name}.{caveat}"
        )

    def __repr__(self) -> str:
        return f"<Search of {self.title}: {self.summary}>"

    def _repr_html_(self) -> str:
        rows = [("Search", self.title), ("Trials", len(self.trials)), ("Result", self.summary)]
        return format_html_table((), rows)


def build_searches(
    tables: TablesByName, comparisons: Sequence[Comparison], reader: CellReader
) -> list[SearchAnalysis]:
    """Return every search that has at least one trial."""
    trials = split_table(tables["trials"].sort_by("trial"), "study")
    searches, title_counts = [], Counter[str]()
    for row in tables["studies"].to_pylist():
        if (row["study"],) in trials:
            same_dataset = [
                comparison for comparison in comparisons if comparison.dataset == row["dataset"]
            ]
            search = _build_search(row, trials[row["study"],].to_pylist(), same_dataset, reader)
            title_counts[search.title] += 1
            if (number := title_counts[search.title]) > 1:
                search = replace(search, title=f"{search.title}, search {number}")
            searches.append(search)
    return searches


def _build_search(
    row: Row, trials: list[Row], comparisons: list[Comparison], reader: CellReader
) -> SearchAnalysis:
    winners, baselines = row["winner_cells"] or [], row["baseline_cells"] or []
    matches = [c for c in comparisons if c.partition_row["scheme"] == row["scheme"]]
    comparison = matches[0] if matches else next(c for c in comparisons if c.is_current)
    winner, baseline = (
        comparison.filter_candidates(winners),
        comparison.filter_candidates(baselines),
    )
    gain = None
    if winner and baseline and winners != baselines:
        gain = winner[0].compute_difference(
            baseline[0], comparison.split, Goal(row["objective"]).score_metric
        )
    curves = [reader.read_epochs(trial["cell"]) for trial in trials]
    title = f"{format_model_spec(row)} on {comparison.title}"
    return SearchAnalysis(title, row, trials, curves, gain, comparison.is_earlier)
