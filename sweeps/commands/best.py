"""`bdsweep best`."""

import math
import os
import re
import time
from dataclasses import replace

from analysis.ranking.names import METRIC_NAMES, format_candidate_name
from analysis.ranking.rule import Goal, Row
from analysis.statistics.baseline import BASELINE_NAME
from analysis.store.directory import Directory
from datasets_bd.system.garbage_collection import raise_gc_threshold
from datasets_bd.system.parallel import count_usable_cores
from sweeps.config.compute import Compute
from sweeps.config.sweep import GridSettings, Sweep
from sweeps.errors import SweepError
from sweeps.execution.ray_session import resolve_cluster_address
from sweeps.planning.load import LoadSample, count_available_cores
from sweeps.planning.machines import detect_local_machine, should_use_gpu
from sweeps.planning.plan import DatasetPartition
from sweeps.policies.best.budget import NetworkSpeed, TimeBudget
from sweeps.policies.best.decoding_budget import enforce_decoding_budget
from sweeps.policies.best.policy import BestPolicy
from sweeps.policies.best.recipes import build_partial_cell
from sweeps.progress.display import open_progress_view
from sweeps.progress.view import View
from sweeps.run.elapsed_time import read_elapsed_time, write_elapsed_time
from sweeps.session.backbones import download_backbones, list_backbones, uses_builtin_backbones
from sweeps.session.baselines import compute_validation_baseline
from sweeps.session.outcome import Outcome
from sweeps.session.session import RunSession, make_run_plan, open_session, prepare_datasets
from trainables.artifacts.blobs import compute_fingerprint
from trainables.errors import ModelError
from trainables.specs.cell import MIN_VALIDATION_IMAGES, Cell
from trainables.specs.events import Event, Finished

_STARTUP_SECONDS = 7
"""For Ray to start, and its worker to import torch."""
_SHUTDOWN_SECONDS = 3.5
"""To stop Ray, write the report and exit."""

_TIMING_PASSES, _TIMING_SECONDS = 3, 0.4
"""The final measurement passes an image through each network this often on one core, after
loading it in about this long.
"""

_GRACE_FRACTION = 0.05
"""The fraction of the budget by which a cell may overrun."""
_UNUSED_FRACTION = 0.2
"""If more of the budget than this is unused, the command says why."""


@raise_gc_threshold()
def best(
    sweep: Sweep,
    minutes: float = 5,
    max_parameters: int | None = None,
    max_latency_ms: float | None = None,
    out: str | os.PathLike[str] | None = None,
    compute: Compute | None = None,
    view: View | None = None,
    started: float | None = None,
) -> Outcome:
    """Find the best classifier within `minutes`, for a sweep such as ``load_sweep("best", ...)``.

    `minutes` is the run's total budget, so a call with a larger value resumes the previous one. It
    counts from `started`, a `time.monotonic` value, or else from now.
    """
    started, compute = started or time.monotonic(), compute or Compute()
    _validate_arguments(sweep, minutes, max_parameters, max_latency_ms)
    initial_load = LoadSample.read_counters()
    with open_progress_view(view) as view:
        backbones, download_seconds = download_backbones(
            list_backbones(sweep, compute), not uses_builtin_backbones(sweep), view
        )
        started += download_seconds
        recipe = GridSettings(
            **{"train_on_val": True} | sweep.recipe.model_dump(exclude_unset=True)
        )
        sweep = sweep.model_copy(update={"models": backbones, "recipe": recipe, "name": "best"})
        fixed_seconds = _STARTUP_SECONDS + _SHUTDOWN_SECONDS
        datasets = prepare_datasets(
            sweep, compute, enforce_decoding_budget(minutes, started, fixed_seconds, view.progress)
        )
        compute = _limit_to_available_cores(compute, initial_load, view)
        preparation_minutes = (time.monotonic() - started) / 60
        run = Directory.from_address(
            out or "runs/" + re.sub(r"[:/\\]", "-", f"best-{datasets[0].name}")
        )
        plan = make_run_plan(run, sweep, datasets)
        (data,) = plan.data.values()
        goal = Goal(_select_goal_metric(data), max_parameters, max_latency_ms)
        search_id = compute_fingerprint([cell.id for cell in plan.cells], vars(goal))
        with open_session(run, plan, compute, view, goal) as session:
            started += session.lease_wait_seconds
            elapsed_seconds, completed_budget = read_elapsed_time(run, search_id)
            seconds = 60 * minutes - elapsed_seconds if 60 * minutes > completed_budget else 0
            budget = _create_budget(session, data, goal, started + seconds - _SHUTDOWN_SECONDS)
            budget.grace_seconds = _GRACE_FRACTION * seconds
            session.listeners.append(_WinnerNotifier(session, data.name))
            try:
                slot_count = _count_slots(session, budget) if seconds else 1
                session.train_cells(BestPolicy(plan.cells, budget, slot_count), 1, budget.deadline)
            except KeyboardInterrupt:
                write_elapsed_time(
                    run, search_id, elapsed_seconds + time.monotonic() - started, completed_budget
                )
                if session.recorder.get_winner(data.name):
                    outcome = session.finalize_run(include_all_cells=True)
                    lines = ["The best so far can be used.", *outcome.winner_lines]
                    view.note("\n".join([*lines, f"Report: {outcome.report}"]))
                raise
            if not session.recorder.rank_candidates(data.name):
                raise _make_no_result_error(session, budget, minutes, preparation_minutes)
            if budget.remaining_seconds > _UNUSED_FRACTION * 60 * minutes:
                view.note(
                    f"Stopping {budget.remaining_seconds / 60:.1f} minutes early: every further "
                    "step is either unlikely to win or would take longer than that."
                )
            outcome = session.finalize_run(include_all_cells=True)
            if seconds:
                write_elapsed_time(
                    run, search_id, elapsed_seconds + time.monotonic() - started, 60 * minutes
                )
            return outcome


def _select_goal_metric(data: DatasetPartition) -> str:
    """The metric of `CvScores.ranking_loss`, which is cross-validated if validation is small."""
    metric = "average_precision" if data.dataset.task_kind == "multilabel" else "log_loss"
    return f"cv_{metric}" if len(data.partition.val) < MIN_VALIDATION_IMAGES else metric


class _WinnerNotifier:
    """Shows a message whenever the winner changes."""

    def __init__(self, session: RunSession, dataset: str) -> None:
        self._session, self._dataset, self._cell = session, dataset, None
        self._metric = session.plan.cells[0].task.default_metric
        self._baseline = compute_validation_baseline(session.plan, dataset, self._metric)

    def on_event(self, event: Event) -> None:
        recorder = self._session.recorder
        row = recorder.get_winner(self._dataset) if isinstance(event, Finished) else None
        if row and row["cell"] != self._cell:
            self._cell, goal = row["cell"], recorder.get_goal(self._dataset)
            score, ranking_value = row[f"val_{self._metric}"], row[goal.ranking_column]
            relation = "above" if score > self._baseline else "no better than"
            text = f"validation {METRIC_NAMES[self._metric]} {score:.1%}"
            text += f" ({relation} the {BASELINE_NAME} of {self._baseline:.1%})"
            if ranking_value and goal.metric != self._metric:
                number_format = ".3f" if goal.is_loss else ".1%"
                text += f", {METRIC_NAMES[goal.metric]} {ranking_value:{number_format}}"
            self._session.view.note(f"Leading: {format_candidate_name(row)}, with {text}")


def _limit_to_available_cores(compute: Compute, initial_load: LoadSample, view: View) -> Compute:
    """A thread that shares its core delays all the others, by an amount that no timing predicts."""
    cpu_count = count_usable_cores()
    thread_count = count_available_cores(initial_load, LoadSample.read_counters(), cpu_count)
    if thread_count == cpu_count or compute.threads or resolve_cluster_address(compute.address):
        return compute
    if should_use_gpu(compute.gpus) or thread_count >= detect_local_machine().cpu_count:
        return compute
    view.note(f"The CPU is busy, so cells get {thread_count} of {cpu_count} cores.")
    return replace(compute, threads=thread_count)


def _count_slots(session: RunSession, budget: TimeBudget) -> int:
    """Return how many cells run concurrently: one per GPU, or else one per machine."""
    executor = session.get_executor([], concurrency=1)
    slot_count = executor.allocator.device_count
    if slot_count > 1 or not executor.can_time_in_process:
        budget.measure_speeds(session.plan.cells)
    return slot_count


def _validate_arguments(
    sweep: Sweep, minutes: float, max_parameters: int | None, max_latency_ms: float | None
) -> None:
    options = {"minutes": minutes, "max-parameters": max_parameters, "max-latency": max_latency_ms}
    for name, value in options.items():
        if value is not None and not 0 < value < math.inf:
            raise SweepError(f"--{name} must be a number above 0.")
    if len(sweep.datasets) > 1:
        raise SweepError("best works on one dataset. Name it with --dataset.")
    if sweep.split.folds or sweep.seeds > 1:
        raise SweepError("best takes one split and one seed. Use grid for folds or seeds.")


def _create_budget(
    session: RunSession, data: DatasetPartition, goal: Goal, deadline: float
) -> TimeBudget:
    def get_result(cell: Cell) -> Row | None:
        recorder = session.recorder
        return recorder.results[cell.id] if recorder.is_done(cell.id) else None

    partition = data.partition
    return TimeBudget(
        deadline,
        goal,
        len(partition.train),
        len(partition.val),
        len(partition.test),
        measure_speed=lambda cell: _measure_speed(session, goal, cell),
        get_result=get_result,
        estimate_decoding_seconds=lambda cell: data.dataset.estimate_decoding_seconds(
            cell.recipe.image_size, cell.recipe.fit
        ),
        startup_seconds=_STARTUP_SECONDS,
        shutdown_seconds=_SHUTDOWN_SECONDS,
    )


def _measure_speed(session: RunSession, goal: Goal, cell: Cell) -> NetworkSpeed | None:
    """Measured by this command, since a stored figure reflects another time's load.

    `latency_ms` is 0 unless `goal` limits it.
    """
    from sweeps.planning.costs import can_cache_activations, measure_cell_footprint

    try:
        footprint = measure_cell_footprint(cell)
    except ModelError as error:
        session.view.note(f"Skipping it: {error}")
        return None
    parameters, latency_ms, images_per_second = footprint.parameters, 0.0, None
    cores = session.get_executor([], concurrency=1).cores_per_device
    if goal.max_latency_ms:
        if (timing := session.timer.time_alone(cell)) is None:
            return None
        latency_ms = timing["latency_ms"]
        if latency_ms > goal.max_latency_ms:  # it can only be a teacher, so an estimate suffices
            images_per_second = cores * timing["images_per_second"]
    if not (images_per_second := images_per_second or session.timer.measure_throughput(cell)):
        return None
    partial, partition = build_partial_cell(cell), session.plan.data[cell.partition].partition
    sizes = {split: len(getattr(partition, split)) for split in ("train", "val", "test")}
    supports_partial = not cell.model.code and can_cache_activations(partial, footprint, sizes)
    return NetworkSpeed(
        parameters,
        latency_ms,
        images_per_second,
        footprint.can_pool_depths and not cell.model.code,
        footprint.suffixes[partial.recipe.depth].work_fraction if supports_partial else None,
        _TIMING_SECONDS + _TIMING_PASSES * cores / images_per_second,
    )


def _make_no_result_error(
    session: RunSession, budget: TimeBudget, minutes: float, preparation_minutes: float
) -> SweepError:
    if errors := [row["error"] for row in session.recorder.results.values() if row.get("error")]:
        return SweepError(f"Every backbone failed, the first with: {errors[0]}")
    if not (speeds := budget.measured_speeds):
        return SweepError("No backbone could be run on these machines. Try another --model.")
    if budget.shortfall_seconds == math.inf:
        latency_ms = min(speed.latency_ms for speed in speeds)
        quickest = f", and the quickest takes {latency_ms:.1f} ms" if latency_ms else ""
        return SweepError(
            "No backbone is within the limits. The smallest has "
            f"{min(speed.parameters for speed in speeds):,} parameters{quickest}. "
            "Raise the limits, or add a --model."
        )
    required_minutes = math.ceil(10 * (minutes + budget.shortfall_seconds / 60)) / 10
    preparation_note = (
        f", of which {preparation_minutes:.1f} went to preparing the images, now cached"
    )
    return SweepError(
        f"Even the cheapest model needs about {required_minutes:.1f} "
        f"minutes{preparation_note * (preparation_minutes > 0.25)}. Raise --minutes."
    )
