"""The baselines, test scores and winner warnings that commands show beside validation scores."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from analysis.ranking.names import METRIC_NAMES
from analysis.statistics.baseline import BASELINE_NAME, MajorityBaseline
from sweeps.run.tables import Row
from trainables.metrics import METRICS, Metric
from trainables.tasks import get_task

if TYPE_CHECKING:
    from analysis import Run
    from sweeps.planning.plan import Plan


def compute_validation_baseline(plan: "Plan", dataset: str, metric: Metric) -> float:
    """The baseline's validation score on the plan's partitions of `dataset`."""
    splits = {key: data for key, data in plan.data.items() if data.name == dataset}
    first = next(iter(splits.values())).dataset
    classes, task = first.classes, get_task(len(first.classes), first.task_kind)
    labels = {
        (key, split): task.format_labels(data.dataset.labels[rows], classes)
        for key, data in splits.items()
        for split, rows in (("train", data.partition.train), ("val", data.partition.val))
    }
    return (
        MajorityBaseline.from_labels(classes, labels, task.kind).compute_score(metric, "val") or 0
    )


def describe_validation_baselines(plan: "Plan") -> str:
    """The baselines in the metrics that progress views show for the plan's cells."""
    keys = dict.fromkeys((plan.data[c.partition].name, c.recipe.metric) for c in plan.cells)
    scores = (
        f"{dataset} val {METRIC_NAMES[metric]} "
        f"{compute_validation_baseline(plan, dataset, metric):.1%}"
        for dataset, metric in keys
    )
    return f"{BASELINE_NAME.capitalize()}: {', '.join(scores)}"


def build_baseline_rows(run: "Run", partitions: Collection[str]) -> list[Row]:
    """For each partition, the baseline's scores under the column names of `results`."""
    return [
        {
            "dataset": comparison.dataset,
            "fold": row["fold"],
            **{
                f"{split}_{metric}": comparison.baseline.compute_score(
                    metric, split, [row["partition"]]
                )
                for split in ("val", "test")
                for metric in METRICS
            },
        }
        for comparison in run.comparisons
        for row in comparison.partitions
        if row["partition"] in partitions
    ]


def compute_test_scores(run: "Run") -> dict[str, float]:
    """By cell, the test average precision of multi-label cells, which `results` does not store."""
    return {
        cell.row["cell"]: cell.predictions["test"].compute_score("average_precision")
        for comparison in run.comparisons
        if comparison.is_multilabel
        for candidate in comparison.candidates
        for cell in candidate.cells
        if "test" in cell.predictions
    }


def format_winner_lines(winners: dict[str, str], summaries: dict[str, list[str]]) -> list[str]:
    """Each dataset's winner by name, followed by its indented summary."""
    lines = []
    for dataset in winners | summaries:
        name = winners.get(dataset)
        lines.append(f"Winner on {dataset}: {name}" if name else f"No winner on {dataset}.")
        lines += [f"  {line}" for line in summaries.get(dataset, ())]
    return lines
