"""The warnings above a dataset's answer."""

from collections import Counter
from collections.abc import Iterator

from analysis.formatting.text import describe_limits, format_count, format_list
from analysis.results.comparisons import Comparison, find_comparison
from analysis.run_results import RunResults
from analysis.winner_warnings import list_winner_warnings


def collect_warnings(run: RunResults, comparison: Comparison) -> Iterator[str]:
    if not comparison.is_current:
        current = find_comparison(run.comparisons, comparison.dataset)
        yield f"This is not the current split. For the model to use, see {current.title}."
    elif any(earlier.dataset == comparison.dataset for earlier in run.earlier_comparisons):
        yield (
            "The dataset has changed during this run. This is its current version; the others "
            'are under "Earlier versions".'
        )
    if comparison.partition_row["synthetic"]:
        yield "The data is synthetic. These scores say nothing about real images."
    if comparison.is_leaky:
        yield "Leaky: the split is by file, so duplicates of an image can be in different splits."
    if status_counts := Counter(row["status"] for row in comparison.unfinished):
        states = format_list(
            [f"{format_count(count, 'cell')} {status}" for status, count in status_counts.items()]
        )
        yield f"Incomplete: {states}. The answer may change once the run is finished."
    if comparison.candidates and comparison.winner is None:
        yield (
            "There is no winner: no finished model is known to have "
            f"{describe_limits(comparison.goal)}."
        )
    yield from list_winner_warnings(run, comparison)
