"""`bdsweep tune`."""

import math
import os
import re
import shlex
import time
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

import analysis
from analysis.ranking.names import METRIC_NAMES
from analysis.ranking.rule import Goal
from analysis.store.directory import Directory
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.config.compute import Compute
from sweeps.config.sweep import Sweep
from sweeps.errors import SweepError
from sweeps.policies.search.policy import SearchPolicy
from sweeps.policies.search.study import SearchStudy
from sweeps.policies.search.winner_file import write_winner_file
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.session.outcome import Outcome
from sweeps.session.session import make_run_plan, open_session, prepare_datasets
from trainables.specs.model import split_spec

if TYPE_CHECKING:
    from analysis import Difference

_MIN_SEQUENTIAL_ROUNDS = 4
"""Limits concurrency on large machines, so that most trials can learn from earlier results."""
_VERDICTS = {
    "better": "Better than the default",
    "worse": "Worse than the default",
    "undecided": "No better than the default, as far as the test can tell",
}


@dataclass(frozen=True, repr=False)
class TuneResult:
    outcome: Outcome
    """The results of the best trial and of the baseline, retrained on new seeds."""
    metric: str
    trial: int | None = None
    """The best trial's number. 0 if none beat the baseline, and None if none completed."""
    settings: dict[str, float] | None = None
    sweep_file: str | None = None
    difference: "Difference | None" = None
    """The best trial minus the baseline on the test split, where they differ and both trained."""

    def format_summary(self) -> list[str]:
        if self.settings is None:
            run = shlex.quote(self.outcome.run)
            return [f"No trial completed within the limits. See: bdsweep status {run}"]
        settings = ", ".join(f"{key}={value:.4g}" for key, value in self.settings.items())
        lines = [f"Best of the search on validation: trial {self.trial} ({settings})"]
        if self.trial == 0:
            lines.append("No better than the default: no trial beat it on validation.")
        elif difference := self.difference:
            lines.append(
                f"{_VERDICTS[difference.verdict]}: {100 * difference.estimate:+z.1f} points of "
                f"{difference.split} {METRIC_NAMES[self.metric]} on fresh seeds (95% interval "
                f"{100 * difference.low:+z.1f} to {100 * difference.high:+z.1f})."
            )
        command = f"bdsweep grid --sweep {shlex.quote(str(self.sweep_file))}"
        return [*lines, f"To run it beside the pretrained models: {command}"]

    def __repr__(self) -> str:
        return f"TuneResult({self.outcome.run!r}, trial={self.trial}, settings={self.settings})"

    def _repr_html_(self) -> str:
        lines = "".join(f"<p>{escape(line)}</p>" for line in self.format_summary())
        return self.outcome._repr_html_() + lines


@raise_gc_threshold()
def tune(
    sweep: Sweep,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> TuneResult:
    """Search the settings of a sweep's one model on its one dataset, and test the best once."""
    deadline, compute = time.monotonic() + (sweep.search.timeout or math.inf), compute or Compute()
    _validate_tune_sweep(sweep)
    with open_progress_view(view) as view:
        datasets = prepare_datasets(sweep, compute, view.progress)
        name = re.sub(r"[:/\\]", "-", f"tune-{Path(sweep.models[0].spec).name}-{datasets[0].name}")
        run = Directory.from_address(out or f"runs/{name}")
        plan = make_run_plan(run, sweep.model_copy(update={"name": "tune"}), datasets)
        (data,), baseline = plan.data.values(), plan.cells[0]
        if not len(data.partition.test):
            raise SweepError(
                f"{data.name} has no test split to try the winner on. "
                "Set `given = false` under [split] in a sweep file, to draw one."
            )
        goal = Goal(baseline.recipe.metric, sweep.search.max_parameters)
        with open_session(run, plan, compute, view, goal) as session:
            study = SearchStudy(run, data.name, baseline, sweep.search, len(plan.cells))
            search = SearchPolicy(study, plan.cells, session.tables, deadline)
            session.train_cells(
                search, max(2, sweep.search.trials // _MIN_SEQUENTIAL_ROUNDS), deadline
            )
            return _add_winner_comparison(
                TuneResult(session.finalize_run(), goal.metric), sweep, study, search
            )


def _add_winner_comparison(
    result: TuneResult, sweep: Sweep, study: SearchStudy, search: SearchPolicy
) -> TuneResult:
    if (best := study.get_best_trial()) is None:
        return result
    settings, run = best.user_attrs["settings"], result.outcome.run
    file = write_winner_file(Directory.from_address(run), sweep, settings)
    result = replace(result, trial=best.number, settings=settings, sweep_file=file)
    if best.number == 0 or result.outcome.failed:
        return result
    a, b = ([cell.id for cell in cells] for cells in (search.winner_cells, search.baseline_cells))
    return replace(result, difference=analysis.compare(run, a, b, result.metric))


def _validate_tune_sweep(sweep: Sweep) -> None:
    tables = [sweep.recipe, *sweep.models, *sweep.dataset.values()]
    axes = [(key, values) for table in tables for key, values in table.axes.items()]
    if len(sweep.datasets) > 1 or len(sweep.models) > 1:
        raise SweepError("tune searches one model on one dataset. Name it with --dataset.")
    if split_spec(sweep.models[0].spec)[1] == "probe":
        raise SweepError("A probe chooses its own strength, so it has nothing to tune. Use grid.")
    if multi_valued_keys := [key for key, values in axes if len(values) > 1]:
        raise SweepError(
            f"tune takes one value of {multi_valued_keys[0]}. Ranges go under [search.space]."
        )
    selects = [values[0].lower() for key, values in axes if key == "select"]
    if sweep.split.folds or not sweep.split.test or "last" in selects:
        raise SweepError(
            "tune ranks trials by their best epoch and tests the winner once, so it needs "
            'select = "best" and one test split, without folds. The default sweep has both.'
        )
