"""The API for reading a run from Python and notebooks."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from analysis.errors import RunError
from analysis.formatting.tabular import format_html_table
from analysis.formatting.text import format_count
from analysis.results.candidates import Candidate
from analysis.results.comparisons import Comparison, find_candidate, find_comparison
from analysis.run_results import RunResults
from analysis.selection.recommendation import Recommendation, build_recommendation
from analysis.statistics.intervals import Difference
from analysis.store.runs import Address, open_runs, read_runs
from analysis.winner_warnings import list_winner_warnings
from trainables.metrics import METRICS

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

    from analysis.report.figures import FigureCatalog

ModelReference = str | Sequence[str]
"""A candidate's name or spec, or the ids of some of its cells."""


def load(*runs: Address) -> "Run":
    """Load one run, or merge several. Raises `RunError` for a directory that is not a run."""
    return Run(read_runs(open_runs(runs)))


def compare(
    run: Address,
    a: ModelReference,
    b: ModelReference,
    metric: str | None = None,
    dataset: str | None = None,
) -> Difference:
    """Load `run` and call `Run.compare`."""
    return load(run).compare(a, b, metric, dataset)


class Run(RunResults):
    """A run's results, with methods that select them by dataset and model.

    In the methods, `dataset` is either a dataset's name, which selects its current version and
    split, or a title from the report. It is optional for a run with one dataset. `model` defaults
    to the winner.
    """

    def recommendation(self, dataset: str | None = None) -> Recommendation:
        comparison = find_comparison(self._all_comparisons, dataset)
        if not comparison.candidates:
            raise RunError(f"No cell of {comparison.title} has finished yet.")
        return self.recommendations.get(comparison) or build_recommendation(comparison)

    def compare(
        self,
        a: ModelReference,
        b: ModelReference,
        metric: str | None = None,
        dataset: str | None = None,
    ) -> Difference:
        """Return the paired difference `a` minus `b` on test, or on validation if there is no test.

        `metric` defaults to the one that the report shows for the dataset.
        """
        if metric is not None and metric not in METRICS:
            raise RunError(f"Unknown metric {metric!r}. Choose from {', '.join(METRICS)}.")
        first, second = (self._resolve_model(model, dataset)[1] for model in (a, b))
        difference = first.compute_difference(second, first.split, metric)
        if difference is None:
            raise RunError("These cells were not scored on the same images, so cannot be paired.")
        return difference

    def scores(self) -> "pd.DataFrame":
        """A row per dataset and candidate with a finished cell, best on validation first."""
        from analysis.results import frames

        return frames.build_scores_frame(self.comparisons)

    def predictions(
        self, model: ModelReference | None = None, dataset: str | None = None
    ) -> "pd.DataFrame":
        """A row per cell and held-out image, with a column ``p(name)`` for each class.

        If multi-label, `label` and `predicted` join the names with ";".
        """
        from analysis.results import frames

        return frames.build_predictions_frame(*self._resolve_model(model, dataset))

    def confusion(
        self, model: ModelReference | None = None, dataset: str | None = None
    ) -> "pd.DataFrame":
        """Images by label (rows) and predicted class (columns), summed over seeds.

        If multi-label, the columns count each label's true and false positives and negatives.
        """
        from analysis.results import frames

        return frames.build_confusion_frame(*self._resolve_model(model, dataset))

    def class_scores(
        self, model: ModelReference | None = None, dataset: str | None = None
    ) -> "pd.DataFrame":
        """Each class's precision, recall and F1, as means over seeds.

        If multi-label, it also has `average_precision`, and the best cell's `threshold`.
        """
        from analysis.results import frames

        return frames.build_class_scores_frame(*self._resolve_model(model, dataset))

    def figures(self, dataset: str | None = None) -> list[str]:
        """The names of the report's figures: all of them, or those of one dataset."""
        return self._figure_catalog.list_names(dataset)

    def figure(self, name: str, dataset: str | None = None) -> "Figure":
        """Draw one of the report's figures, and return it."""
        return self._figure_catalog.draw_figure(name, dataset)

    def __repr__(self) -> str:
        datasets = format_count(len(self.tables["goals"]), "dataset")
        done_count = self.tables["results"]["status"].to_pylist().count("done")
        return f"<Run: {datasets}, {format_count(done_count, 'finished cell')}>"

    def _repr_html_(self) -> str:
        rows = [
            (
                c.title,
                len(c.candidates),
                c.winner and c.winner.name,
                c.winner and c.winner.score_text + c.winner.baseline_suffix,
                " ".join(list_winner_warnings(self, c)),
            )
            for c in self.comparisons
        ]
        return format_html_table(("Dataset", "Models", "Winner", "Score", "Warnings"), rows)

    @cached_property
    def _figure_catalog(self) -> "FigureCatalog":
        from analysis.report.figures import FigureCatalog

        return FigureCatalog(self)

    def _resolve_model(
        self, model: ModelReference | None, dataset: str | None
    ) -> tuple[Comparison, Candidate]:
        if model is None or isinstance(model, str):
            comparison = find_comparison(self._all_comparisons, dataset)
            return comparison, find_candidate(comparison, model)
        matches = [
            (c, subset) for c in self._all_comparisons for subset in c.filter_candidates(model)
        ]
        known_cells = {cell.row["cell"] for _, subset in matches for cell in subset.cells}
        if unknown_cells := [cell for cell in model if cell not in known_cells]:
            raise RunError(f"The run has no finished cell {unknown_cells[0]!r}.")
        if len(matches) != 1:
            raise RunError("Pass the cells of one model and settings on one dataset.")
        return matches[0]
