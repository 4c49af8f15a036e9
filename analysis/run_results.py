"""A run loaded into memory: the input of the report, and the base class of the public `Run`."""

from functools import cached_property

from analysis.results.cells import CellReader
from analysis.results.comparisons import Comparison
from analysis.results.schemes import build_comparisons
from analysis.results.searches import SearchAnalysis, build_searches
from analysis.selection.recommendation import Recommendation, build_recommendation
from analysis.store.migration import migrate_run
from analysis.store.schemas import TablesByName


class RunResults:
    """A run's Arrow tables by name, in `tables`, and the results computed from them on demand."""

    def __init__(self, tables: TablesByName) -> None:
        self.tables = migrate_run(tables)

    @cached_property
    def comparisons(self) -> list[Comparison]:
        """One comparison per split scheme of each dataset's current version."""
        return [comparison for comparison in self._all_comparisons if not comparison.is_earlier]

    @cached_property
    def earlier_comparisons(self) -> list[Comparison]:
        """The comparisons on earlier versions of the datasets."""
        return [comparison for comparison in self._all_comparisons if comparison.is_earlier]

    @cached_property
    def recommendations(self) -> dict[Comparison, Recommendation]:
        """The recommendation for each of `comparisons` that has a finished cell."""
        return {
            comparison: build_recommendation(comparison)
            for comparison in self.comparisons
            if comparison.candidates
        }

    @cached_property
    def searches(self) -> list[SearchAnalysis]:
        return [search for search in self._all_searches if not search.is_earlier]

    @cached_property
    def earlier_searches(self) -> list[SearchAnalysis]:
        return [search for search in self._all_searches if search.is_earlier]

    def get_thumbnail(self, partition: str, sample: int) -> bytes | None:
        """Return a held-out image as a small JPEG, or None if the run has no thumbnail of it."""
        row = self._thumbnail_rows.get((partition, sample))
        return None if row is None else bytes(self.tables["thumbnails"]["jpeg"][row].as_py())

    @cached_property
    def _cell_reader(self) -> CellReader:
        return CellReader(self.tables)

    @cached_property
    def _all_comparisons(self) -> list[Comparison]:
        return build_comparisons(self.tables, self._cell_reader)

    @cached_property
    def _all_searches(self) -> list[SearchAnalysis]:
        return build_searches(self.tables, self._all_comparisons, self._cell_reader)

    @cached_property
    def _thumbnail_rows(self) -> dict[tuple[str, int], int]:
        table = self.tables["thumbnails"]
        keys = zip(table["partition"].to_pylist(), table["sample"].to_pylist(), strict=True)
        return {key: row for row, key in enumerate(keys)}
