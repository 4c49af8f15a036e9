"""`bdsweep grid`, and `run_policy` for a user-defined policy."""

import os
from collections.abc import Callable, Sequence

from analysis.store.directory import Directory
from datasets_bd.system.garbage_collection import raise_gc_threshold
from sweeps.config.compute import Compute
from sweeps.config.sweep import Sweep
from sweeps.policies.grid import GridPolicy
from sweeps.policies.policy import Policy
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.session.outcome import Outcome
from sweeps.session.session import make_run_plan, open_session, prepare_datasets
from trainables.specs.cell import Cell


def grid(
    sweep: Sweep,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> Outcome:
    """Train the cells that the run lacks, and write its report. A failed cell raises nothing."""
    return run_policy(GridPolicy, sweep, out, compute, view)


@raise_gc_threshold()
def run_policy(
    policy: Callable[[Sequence[Cell]], Policy],
    sweep: Sweep,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
) -> Outcome:
    """Train the cells that a policy requests. `policy` builds it from the sweep's cells."""
    run, compute = Directory.from_address(out or f"runs/{sweep.name}"), compute or Compute()
    with open_progress_view(view) as view:
        plan = make_run_plan(run, sweep, prepare_datasets(sweep, compute, view.progress))
        with open_session(run, plan, compute, view) as session:
            session.train_cells(policy(plan.cells))
            return session.finalize_run()
