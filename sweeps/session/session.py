"""One command's work in a run: plan, train the cells that a policy requests, and report."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

import analysis
from analysis import write_report
from analysis.ranking.rule import Goal
from analysis.report.write import read_winner_summaries
from analysis.store.directory import Directory
from analysis.store.tables import SCHEMAS
from sweeps.config.compute import Compute
from sweeps.config.sweep import Sweep
from sweeps.execution.ray_session import resolve_cluster_address
from sweeps.planning import machines
from sweeps.planning.forecast import MIN_FORECAST_COST, estimate_seconds, format_forecast
from sweeps.planning.plan import Plan, make_plan, open_datasets
from sweeps.policies.policy import Policy
from sweeps.progress.view import View
from sweeps.run import lease
from sweeps.run.cells import delete_inputs
from sweeps.run.data_tables import record_data, record_goal
from sweeps.run.migration import load_run_tables
from sweeps.run.recorder import RunRecorder
from sweeps.run.splits import get_run_partitions
from sweeps.session.activation_maps import store_activation_maps
from sweeps.session.baselines import (
    build_baseline_rows,
    compute_test_scores,
    describe_validation_baselines,
)
from sweeps.session.outcome import Outcome
from sweeps.session.policy_job_source import EventListener, PolicyJobSource
from sweeps.session.timing import InferenceTimer
from trainables.specs.cell import Cell

if TYPE_CHECKING:
    from datasets_bd import Dataset, ProgressCallback
    from sweeps.execution.executor import Executor
    from sweeps.progress.mlflow.logger import MlflowLogger


def prepare_datasets(
    sweep: Sweep, compute: Compute, progress: "ProgressCallback"
) -> list["Dataset"]:
    """Open the sweep's datasets. That can take minutes, so `--gpus` is validated first."""
    if compute.gpus and not resolve_cluster_address(compute.address):
        machines.select_gpus([machines.detect_local_machine()], compute.gpus)
    return open_datasets(sweep, progress)


def make_run_plan(run: Directory, sweep: Sweep, datasets: Sequence["Dataset"]) -> Plan:
    """Plan the sweep's cells on splits that are consistent with the run's existing ones."""
    tables = load_run_tables(run, datasets, sweep.split)
    tables.check_no_user_files()
    return make_plan(sweep, datasets, partial(get_run_partitions, tables))


@contextmanager
def open_session(
    run: Directory, plan: Plan, compute: Compute, view: View, goal: Goal | None = None
) -> Iterator["RunSession"]:
    """Acquire the run's lease. Without `goal`, each dataset is ranked by its recipe's metric."""
    with ExitStack() as stack:
        yield RunSession(run, plan, compute, view, goal, stack)


class RunSession:
    """Imports neither torch nor Ray until there is a cell to train or to time."""

    def __init__(
        self,
        run: Directory,
        plan: Plan,
        compute: Compute,
        view: View,
        goal: Goal | None,
        stack: ExitStack,
    ) -> None:
        self.run, self.plan, self.view = run, plan, view
        self._compute, self._stack = compute, stack
        self._executor: Executor | None = None
        self._cells: dict[str, Cell] = {}
        running: dict[str, str] = {}
        wait_started = time.monotonic()
        stack.enter_context(lease.acquire_lease(run, running, view.note))
        self.lease_wait_seconds = time.monotonic() - wait_started
        datasets = dict.fromkeys(data.dataset for data in plan.data.values())
        self.tables = load_run_tables(run, datasets, plan.sweep.split)
        self._is_ranked = any(cell.is_ranked for cell in plan.cells)
        """False for a refit, which changes neither the current split nor the ranking."""
        self.recorder = RunRecorder(self.tables, running, read_only=not self._is_ranked)
        self.timer = InferenceTimer(
            self.recorder, plan, view, lambda: self.get_executor([], concurrency=1)
        )
        if self._is_ranked:
            self._record_plan(goal)
        self.listeners: list[EventListener] = []
        if compute.tensorboard:
            from sweeps.progress.tensorboard import TensorBoardLogger

            self.listeners.append(stack.enter_context(TensorBoardLogger(run / "tensorboard")))
        if compute.mlflow:
            from sweeps.progress.mlflow.logger import MlflowLogger

            logger = MlflowLogger(compute.mlflow, run, plan.build_row, view.note)
            self.listeners.append(stack.enter_context(logger))
            stack.callback(self._log_results, logger)

    def train_cells(
        self, policy: Policy, concurrency: int | None = None, deadline: float = math.inf
    ) -> None:
        """Train the cells that `policy` requests, until it requests no more.

        Resources are allocated for `concurrency` equal cells, or if that is None, for the plan's
        cells. After `deadline`, a `time.monotonic` value, a cell that hangs is killed.
        """
        job_source = PolicyJobSource(policy, self.plan, self.recorder, self.view, self.listeners)
        initial_cells = job_source.get_next_cells()
        # If the machines are rejected here, the run is left unchanged.
        executor = self.get_executor(initial_cells, concurrency) if initial_cells else None
        self._stack.callback(self.recorder.flush_tables)
        self.recorder.flush_tables()
        if executor:
            if self._is_ranked:
                self.view.show_baseline(describe_validation_baselines(self.plan))
            job_source.prepare_initial_jobs(initial_cells, executor.prepare_job)
            if self._is_ranked and deadline == math.inf:
                # A search's trials vary about its baseline, which is the plan's first cell.
                typical_cells = (
                    self.plan.cells[:1]
                    if policy.remaining_cell_count
                    else [*initial_cells, *job_source.waiting_students]
                )
                self._show_forecast(
                    executor,
                    {job_source.get_label(c): c for c in typical_cells},
                    policy.remaining_cell_count,
                )
            executor.run_jobs(job_source, deadline)
        self._cells |= job_source.requested_cells

    def finalize_run(self, include_all_cells: bool = False) -> Outcome:
        """Bring the inference timings up to date, and write the tables and the report.

        The outcome has this command's cells, or with `include_all_cells` all on the same splits.
        """
        finished = [cell for cell in self._cells.values() if self.recorder.is_done(cell.id)]
        self.timer.update_timings(finished, has_trained=self._executor is not None)
        self.recorder.flush_tables()
        store_activation_maps(self.tables, self.plan, self.view)
        delete_inputs(self.run)
        self.view.progress("Writing the report", 0, None)
        names = dict.fromkeys(data.name for data in self.plan.data.values())
        partition_cells = (
            c for c, row in self.recorder.plan.items() if row["partition"] in self.plan.data
        )
        report = write_report([self.run.address])
        loaded = analysis.Run({name: self.tables[name] for name in SCHEMAS})
        summaries = read_winner_summaries(self.run)
        return Outcome(
            run=self.run.address,
            report=report,
            results=self.recorder.get_result_rows(
                partition_cells if include_all_cells else self._cells
            ),
            goals={name: self.recorder.get_goal(name) for name in names},
            winners={name: row for name in names if (row := self.recorder.get_winner(name))},
            is_split_by_file=self.plan.sweep.split.by == "file",
            baselines=build_baseline_rows(loaded, self.plan.data),
            test_scores=compute_test_scores(loaded),
            summaries={name: summaries[name] for name in names if name in summaries},
        )

    def get_executor(self, initial_cells: Sequence[Cell], concurrency: int | None) -> "Executor":
        """Return the executor. The first call checks that the machines can run `initial_cells`."""
        from sweeps.execution.executor import Executor

        self._executor = self._executor or Executor(
            self.run,
            self.plan,
            self._compute,
            self.view.progress,
            self._stack,
            initial_cells,
            concurrency,
        )
        return self._executor

    def _log_results(self, logger: "MlflowLogger") -> None:
        """Log every cell of the run, including those that were trained without a tracker."""
        winners = map(self.recorder.get_winner, self.tables.get_keys("goals"))
        logger.log_results(
            self.recorder.get_result_rows(self.recorder.plan),
            self.tables["epochs"].to_pylist(),
            winner_cells={row["cell"] for row in winners if row},
        )

    def _record_plan(self, goal: Goal | None) -> None:
        """Make the plan's splits and goals the run's current ones."""
        self._show_new_dataset_notes()
        self._warn_about_unused_names()
        plan = self.plan
        record_data(self.tables, list(plan.data.values()))
        for partition, data in plan.data.items():
            record_goal(
                self.tables, data, goal or Goal(plan.get_metric(partition)), plan.sweep.names
            )
        self.recorder.recover_results()

    def _show_forecast(
        self, executor: "Executor", cells: dict[str, Cell], remaining_cell_count: int
    ) -> None:
        """Show the expected duration of a long sweep. The report needs these timings anyway."""
        demands = {label: executor.estimate_demand(cell) for label, cell in cells.items()}
        if all(cell.model.traits.is_frozen for cell in cells.values()):
            remaining_cell_count = 0  # they will find the features cached
        costs = [demand.cost for demand in demands.values()]
        if sum(costs) + remaining_cell_count * max(costs) < MIN_FORECAST_COST:
            return
        seconds = {}
        for label, timing in zip(cells, self.timer.time_with_run([*cells.values()]), strict=True):
            if timing is None:
                return
            images_per_second = timing["images_per_second"] * executor.cores_per_device
            seconds[label] = estimate_seconds(demands[label], images_per_second)
        self.view.note(
            format_forecast(seconds, executor.allocator.device_count, remaining_cell_count)
        )

    def _warn_about_unused_names(self) -> None:
        """Not an error, since --model and --dataset may have narrowed the sweep."""
        known_names = {data.name for data in self.plan.data.values()}
        known_names |= {
            name for cell in self.plan.cells for name in (cell.model.name, cell.model.spec)
        }
        for key in self.plan.sweep.names:
            if key not in known_names and key.partition(" (")[0] not in known_names:
                self.view.note(f"[names] has {key!r}, which this command does not use.")

    def _show_new_dataset_notes(self) -> None:
        """Show what was excluded from each dataset, and why, when the run first uses it."""
        known_partitions = self.tables.get_keys("partitions")
        new_data = {
            data.name: data for id_, data in self.plan.data.items() if id_ not in known_partitions
        }
        for data in self.plan.data.values():
            if data.name != data.dataset.name and not data.partition.fold:
                self.view.note(f"This run knows the images of {data.dataset.name} as {data.name}.")
        for name, data in new_data.items():
            for note in data.partition.notes:
                self.view.note(f"{name}: {note}")
