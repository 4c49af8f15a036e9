"""The stored runs of `benchmarks.best`, one JSON object a line, and their paired summary."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean

import numpy as np

from analysis.statistics.intervals import compute_paired_difference


@dataclass(frozen=True)
class BenchmarkRun:
    dataset: str
    seed: int
    partition: str
    device: str
    name: str
    rival: str
    """The name of the run to compare it with, if any."""
    budget: float | None
    seconds: float
    model: str
    marks: str
    """For each test image, "." if the prediction was correct and "x" if it was wrong."""

    def __str__(self) -> str:
        time = f"{self.seconds:.0f} s" + (f" of {self.budget:.0f}" if self.budget else "")
        accuracy = self.marks.count(".") / len(self.marks)
        return f"{self.dataset} {self.seed}, {self.name}: {time}, {accuracy:.1%}, {self.model}"


def read_runs(file: Path) -> list[BenchmarkRun]:
    lines = file.read_text().splitlines() if file.exists() else []
    return [BenchmarkRun(**json.loads(line)) for line in lines]


def append_run(file: Path, run: BenchmarkRun) -> None:
    with file.open("a") as stream:
        stream.write(json.dumps(asdict(run)) + "\n")


def summarise_runs(runs: list[BenchmarkRun], groups: dict[str, list[str]]) -> Iterator[str]:
    """Each comparison on each device, by dataset and then over all of them.

    `groups` has the group of each test image, by partition.
    """
    stored = {(r.partition, r.device, r.name): r for r in runs if r.partition in groups}
    comparisons: dict[str, list[tuple[BenchmarkRun, BenchmarkRun]]] = {}
    for run in stored.values():
        if baseline := stored.get((run.partition, run.device, run.rival)):
            title = f"{run.name} against {baseline.name}, on {run.device}"
            comparisons.setdefault(title, []).append((run, baseline))
    for title, pairs in comparisons.items():
        yield title
        for dataset in dict.fromkeys(run.dataset for run, _ in pairs):
            yield (
                f"  {dataset}: "
                f"{_format_comparison([p for p in pairs if p[0].dataset == dataset], groups)}"
            )
        yield f"  all: {_format_comparison(pairs, groups)}"


def _format_comparison(
    pairs: list[tuple[BenchmarkRun, BenchmarkRun]], groups: dict[str, list[str]]
) -> str:
    runs, baselines = zip(*pairs, strict=True)
    correct, baseline_correct = (
        np.array([[m == "." for r in method_runs for m in r.marks]], int)
        for method_runs in (runs, baselines)
    )
    # An image that is tested in several splits is one group, and so counts once.
    group_ids = np.unique([g for r in runs for g in groups[r.partition]], return_inverse=True)[1]
    difference = compute_paired_difference(
        np.ones(len(group_ids), int), correct, baseline_correct, group_ids, "test"
    )
    seconds = [fmean(run.seconds for run in method_runs) for method_runs in (runs, baselines)]
    budget_fractions = [run.seconds / run.budget for run in runs if run.budget]
    return (
        f"{len(pairs)} splits, {correct.mean():.1%} in {seconds[0]:.0f} s against "
        f"{baseline_correct.mean():.1%} in {seconds[1]:.0f} s, {100 * difference.estimate:+.1f} "
        f"points [{100 * difference.low:+.1f}, {100 * difference.high:+.1f}]; "
        f"{(1 - correct).sum()} errors against {(1 - baseline_correct).sum()}; "
        f"{min(budget_fractions):.0%} to {max(budget_fractions):.0%} of the budget"
    )
