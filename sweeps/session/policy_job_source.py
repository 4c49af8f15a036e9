"""Connect a policy to the scheduler: convert its cells to jobs, and dispatch their events."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol

from analysis.ranking.names import format_cell_name
from sweeps.errors import SweepError
from sweeps.planning.plan import Plan
from sweeps.policies.policy import Policy
from sweeps.progress.view import View
from sweeps.run.recorder import RunRecorder
from sweeps.run.weight_retention import BestWeightsRetention, get_winner_to_retrain
from sweeps.session.teacher_queue import TeacherQueue
from trainables.errors import DamagedFileError
from trainables.specs.cell import Cell, Job
from trainables.specs.events import Ended, Event, Failed, Finished, Queued


class EventListener(Protocol):
    def on_event(self, event: Event) -> None: ...


class PolicyJobSource:
    """The scheduler's `JobSource`. Cells that the run has finished never reach the scheduler."""

    _make_job: Callable[[Cell, str], Job]

    def __init__(
        self,
        policy: Policy,
        plan: Plan,
        recorder: RunRecorder,
        view: View,
        listeners: Sequence[EventListener],
    ) -> None:
        self._policy, self._plan, self._recorder, self._view = policy, plan, recorder, view
        self._listeners = listeners
        """Listeners in addition to the recorder, the view and the policy."""
        self._weight_retention = (
            BestWeightsRetention(recorder) if plan.sweep.keep == "best" else None
        )
        self._ready: list[Job] = []
        self._active: set[str] = set()
        self._retrained: set[str] = set()
        """The winners and teachers that train for their weights, unknown to the policy."""
        self._teacher_queue = TeacherQueue(recorder.tables.run)
        self.requested_cells: dict[str, Cell] = {}
        """The cells that the policy has requested, excluding tuning trials."""

    def get_next_cells(self) -> list[Cell]:
        """Return the policy's next unfinished cells, and at its end any winner without weights."""
        if students := self._teacher_queue.release_students():
            return students
        while cells := self._policy.get_next_cells():
            planned = {cell.id: cell for cell in cells if cell.is_ranked}
            self.requested_cells |= planned
            self._recorder.register_cells([self._plan.build_row(cell) for cell in planned.values()])
            new_cells = {cell.id: cell for cell in cells if cell.id not in self._active}
            if unfinished := self._add_missing_teachers(
                [cell for cell in new_cells.values() if not self._replay_finished_cell(cell)]
            ):
                return unfinished
        return [] if self._active else self._add_missing_teachers(self._get_winners_to_retrain())

    @property
    def waiting_students(self) -> list[Cell]:
        """The requested cells that start when their teachers have been trained."""
        return list(self._teacher_queue.waiting_students.values())

    def prepare_initial_jobs(
        self, initial_cells: Sequence[Cell], make_job: Callable[[Cell, str], Job]
    ) -> None:
        """Create the jobs of `initial_cells` now, so that any error is raised before Ray starts."""
        self._make_job = make_job
        self._ready = [self._create_job(cell) for cell in initial_cells]
        for cell, job in zip(initial_cells, self._ready, strict=True):
            self._mark_queued(cell, job.cost)

    def get_next_jobs(self) -> Sequence[Job]:
        jobs, self._ready = self._ready, []
        while not jobs and (cells := self.get_next_cells()):
            for cell in cells:
                try:
                    jobs.append(self._create_job(cell))
                    self._mark_queued(cell, jobs[-1].cost)
                except SweepError as error:
                    self._mark_queued(cell, 0)
                    self.on_event(Failed(cell.id, str(error)))
        return jobs

    def on_event(self, event: Event) -> None:
        policy = [] if event.cell in self._retrained else [self._policy]
        listeners: list[EventListener] = [self._recorder, self._view, *self._listeners, *policy]
        for listener in listeners:
            listener.on_event(event)
        if isinstance(event, Ended):
            self._active.discard(event.cell)
            self._teacher_queue.mark_ended(event.cell)
        if (
            self._weight_retention
            and isinstance(event, Finished)
            and event.cell in self._recorder.plan
        ):
            self._weight_retention.delete_outranked_weights(event.cell)

    def should_stop(self, cell: str) -> bool:
        return cell not in self._retrained and self._policy.should_stop(cell)

    def on_poll(self) -> None:
        self._recorder.flush_tables(if_due=True)

    def get_label(self, cell: Cell) -> str:
        row = self._recorder.plan.get(cell.id) or self._plan.build_row(cell) | {"variant": ""}
        if cell.id in self._teacher_queue.started_teachers:
            return f"{format_cell_name(row)}, as a teacher"
        return self._policy.get_label(cell) or format_cell_name(row)

    def _add_missing_teachers(self, cells: Sequence[Cell]) -> list[Cell]:
        """Replace each student whose teacher lacks weights with that teacher."""
        ready = self._teacher_queue.schedule_cells(cells)
        teachers = self._teacher_queue.started_teachers
        self._retrained |= teachers.keys()
        self._recorder.register_cells(
            [self._recorder.plan[id_] for id_ in teachers if id_ in self._recorder.plan]
        )
        if self._weight_retention:
            self._weight_retention.retain_teachers([*cells, *teachers.values()])
        return ready

    def _create_job(self, cell: Cell) -> Job:
        job = self._make_job(cell, self.get_label(cell))
        if cell.id in self._teacher_queue.started_teachers and job.metadata.keep == "none":
            return replace(job, metadata=replace(job.metadata, keep="all"))
        return job

    def _replay_finished_cell(self, cell: Cell) -> bool:
        """If the run has this cell's complete result, replay its events and return True."""
        try:
            result = self._recorder.read_finished_result(cell.id) if cell.is_ranked else None
        except DamagedFileError as error:
            self._view.note(f"{error.path} is damaged or missing, so its cell trains again.")
            self._recorder.reset_cell(cell.id)
            return False
        if result:
            for event in (
                Queued(cell.id, cell, self.get_label(cell), 0),
                Finished(cell.id, result),
            ):
                for listener in (*self._listeners, self._policy):
                    listener.on_event(event)
        return result is not None

    def _get_winners_to_retrain(self) -> list[Cell]:
        cells = []
        for name in {data.name for data in self._plan.data.values()}:
            winner = self._recorder.get_winner(name) if self._plan.sweep.keep != "none" else None
            if winner and winner["partition"] in self._plan.data:
                cell = get_winner_to_retrain(self._recorder, winner)
                if cell and cell.id not in self._retrained:
                    self._view.note(
                        f"{format_cell_name(winner)} wins, and trains again for its weights."
                    )
                    self._retrained.add(cell.id)
                    self._recorder.register_cells([winner])
                    cells.append(cell)
        return cells

    def _mark_queued(self, cell: Cell, cost: float) -> None:
        self._active.add(cell.id)
        self.on_event(
            Queued(cell.id, cell, self.get_label(cell), cost, self._policy.remaining_cell_count)
        )
