"""Mean ranks across datasets."""

from collections.abc import Iterator

import numpy as np

from analysis.report.blocks import MODEL_COLUMN, Block, Column, ReportTable, Value
from analysis.report.columns import get_shared_metric_name
from analysis.report.exhibits import ReportContext
from analysis.results.comparisons import Comparison

POSITION = 20


def build_overview_blocks(context: ReportContext) -> Iterator[Block]:
    # A dataset counts once: by its current split or, if that leaks, the one with the most models.
    datasets: dict[str, Comparison] = {}
    for comparison in sorted(
        context.run.recommendations, key=lambda c: (c.is_current, len(c.candidates))
    ):
        if not comparison.is_leaky:
            datasets[comparison.dataset] = comparison
    comparisons = [datasets[name] for name in sorted(datasets)]
    scores = [
        {c.name: round(c.score.estimate, 12) for c in comparison.candidates}
        for comparison in comparisons
    ]
    names = [
        name
        for name in context.plot_styles
        if all(name in dataset_scores for dataset_scores in scores)
    ]
    if len(comparisons) < 2 or len(names) < 2:
        return

    from scipy.stats import rankdata  # slow to import, and needed only here

    ranks = rankdata(
        [[-dataset_scores[name] for name in names] for dataset_scores in scores], axis=1
    )
    columns = [
        MODEL_COLUMN,
        Column("Mean rank", "number"),
        *(Column(c.title, "number") for c in comparisons),
    ]
    rows: list[list[Value]] = [
        [context.plot_styles[names[index]], ranks[:, index].mean(), *ranks[:, index]]
        for index in np.argsort(ranks.mean(axis=0), kind="stable")
    ]
    caption = (
        f"Rank by held-out {get_shared_metric_name(comparisons) or 'score'}, 1 being the best, "
        "among the models that finished on every dataset, whatever the limits. It describes "
        f"these {len(comparisons)} datasets and claims no significance."
    )
    yield ReportTable("ranks", "Mean rank across datasets", caption, columns, rows)
