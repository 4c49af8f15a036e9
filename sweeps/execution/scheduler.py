"""Run jobs as Ray Tune trials: in order, in reused actors, and with retries after a fault."""

import math
import tempfile
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ray import tune
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from sweeps.execution import ray_internals
from sweeps.execution.capacity import ClusterCapacity
from sweeps.execution.job_source import JobSource
from sweeps.execution.retries import RetryHandler
from sweeps.execution.watchdog import Watchdog
from sweeps.planning.allocation import ResourceAllocator
from trainables.specs.cell import Job, ResourceAllocation
from trainables.specs.events import Ended, Event, Failed, Started, Stopped
from trainables.tune_trainable import CellTrainable


def schedule_jobs(
    source: JobSource,
    allocator: ResourceAllocator,
    deadline: float = math.inf,
    admit_node: Callable[[str], bool] = lambda _: False,
    check_writable: Callable[[], None] = lambda: None,
) -> None:
    """Run the jobs of `source`. After `deadline`, a `time.monotonic` value, hung cells are killed.

    A worker trains and writes only during a step that the driver requests. `admit_node` gets the
    worker's node id before it trains, and returns whether it had to check the node.
    `check_writable` is called before each further step. An error from either stops all jobs.
    """
    queue = _JobQueue(source, allocator, Watchdog(deadline), admit_node, check_writable)
    with tempfile.TemporaryDirectory(prefix="bdsweep") as storage_directory:
        tune.run(
            CellTrainable,
            name="bdsweep",
            search_alg=queue,
            scheduler=_StopScheduler(queue),
            callbacks=[_PollCallback(queue)],
            num_samples=-1,
            reuse_actors=True,
            raise_on_failed_trial=False,
            storage_path=storage_directory,
            trial_dirname_creator=lambda trial: trial.trial_id,
            verbose=0,
            progress_reporter=tune.CLIReporter(),  # silent, where the default clears a notebook
        )


class _JobQueue(Searcher):
    """Queues jobs outside Ray, whose own queue lets small trials starve large ones.

    Tune gets the jobs that fit now, and one more, because it keeps an actor alive only for a trial
    that it already knows.
    """

    def __init__(
        self,
        source: JobSource,
        allocator: ResourceAllocator,
        watchdog: Watchdog,
        admit_node: Callable[[str], bool],
        check_writable: Callable[[], None],
    ) -> None:
        super().__init__()
        self._admit_node, self._check_writable = admit_node, check_writable
        self._source, self._allocator, self._watchdog = source, allocator, watchdog
        self._waiting: deque[Job] = deque()
        self._trials: dict[str, Job] = {}
        self._pending_allocations: dict[str, ResourceAllocation] = {}
        self._retry_handler = RetryHandler(source, allocator)
        self._capacity = ClusterCapacity()
        self._deferred_error: Exception | None = None

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:  # type: ignore[override]
        allocations = [job.allocation for job in self._trials.values()]
        if not self._waiting and (
            not allocations or self._capacity.can_fit([*allocations, min(allocations)])
        ):
            jobs = self._source.get_next_jobs()
            self._waiting += sorted(jobs, key=lambda job: (job.allocation, job.cost), reverse=True)
        if not self._waiting:
            return None if self._trials else Searcher.FINISHED
        allocations.append(allocation := self._waiting[0].allocation)
        if self._pending_allocations and not (
            {*self._pending_allocations.values()} == {allocation}
            and self._capacity.can_fit(allocations)
        ):
            return None
        if (
            sum(item.gpu for item in allocations)
            > (self._allocator.compute.gpus or math.inf) + 1e-6
        ):
            return None
        self._trials[trial_id], self._pending_allocations[trial_id] = (
            self._waiting.popleft(),
            allocation,
        )
        return {"job": self._trials[trial_id]}

    def handle_step_events(self, trial_id: str, events: list[Event]) -> bool:
        """Handle the events of any step but a trial's last, and return whether it continues."""
        if trial_id not in self._trials:  # it was killed as hung
            return False
        if isinstance(events[-1], Ended):  # its next step raises, so that Tune drops its actor
            self.on_trial_complete(trial_id, {"events": events})
            return True
        if isinstance(events[0], Started) and self._admit_node(
            events[0].location.partition("/")[0]
        ):
            self._watchdog.reset_timers()
        self._check_writable()
        cell = self._trials[trial_id].cell.id
        self._forward_events(trial_id, events)
        if should_stop := self._source.should_stop(cell):
            self._end_trial(trial_id, Stopped(cell))
        return not should_stop

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if job := self._trials.get(trial_id):
            worker_failure = Failed(
                job.cell.id, "its worker died, perhaps for lack of memory", "worker"
            )
            *events, last_event = [worker_failure] if error or result is None else result["events"]
            with self.defer_errors():
                self._forward_events(trial_id, events)
                self._end_trial(trial_id, last_event)

    def poll_trials(self, trials: list[Any]) -> None:
        if self._deferred_error:
            raise self._deferred_error
        for trial_id, seconds in self._watchdog.find_hung_trials().items():
            ray_internals.kill_worker(next(trial for trial in trials if trial.trial_id == trial_id))
            error = f"it made no progress for {seconds:.0f} s, and the deadline had passed"
            self._end_trial(trial_id, Failed(self._trials[trial_id].cell.id, error))
        self._capacity.refresh_resources(
            pending=next(iter(self._pending_allocations.values()), None)
        )
        self._source.on_poll()

    @contextmanager
    def defer_errors(self) -> Iterator[None]:
        """Store an error for `poll_trials` to raise. Tune would only fail the current trial."""
        try:
            yield
        except Exception as error:
            self._deferred_error = error

    def _forward_events(self, trial_id: str, events: list[Event]) -> None:
        for event in events:
            self._pending_allocations.pop(trial_id, None)
            self._watchdog.record_heartbeat(
                trial_id, suspend_timeout=isinstance(event, Started) and event.loading
            )
            self._source.on_event(event)

    def _end_trial(self, trial_id: str, event: Ended) -> None:
        job = self._trials.pop(trial_id)
        self._pending_allocations.pop(trial_id, None)
        self._watchdog.remove_trial(trial_id)
        if retry_job := self._retry_handler.end_attempt(job, event):
            self._waiting.appendleft(retry_job)


class _StopScheduler(FIFOScheduler):
    def __init__(self, queue: _JobQueue) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._queue = queue

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        with self._queue.defer_errors():
            if self._queue.handle_step_events(trial.trial_id, result["events"]):
                return self.CONTINUE
        return self.STOP


class _PollCallback(tune.Callback):
    def __init__(self, queue: _JobQueue) -> None:
        self._queue = queue

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        self._queue.poll_trials(trials)
