"""Keeps the inference timings of a run's architectures in one measurement."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from analysis.ranking.rule import Goal
from analysis.ranking.timings import format_timing_device, get_measurement_id
from sweeps.planning.plan import Plan
from sweeps.progress.view import View
from sweeps.run.recorder import RunRecorder, get_architecture
from sweeps.run.stored_cells import load_cell
from sweeps.run.tables import Row
from trainables.errors import DamagedFileError
from trainables.specs.cell import Cell

if TYPE_CHECKING:
    from sweeps.execution.executor import Executor


class InferenceTimer:
    """A measurement that fails leaves nulls and a note, so the next command tries it again."""

    def __init__(
        self, recorder: RunRecorder, plan: Plan, view: View, get_executor: Callable[[], "Executor"]
    ) -> None:
        self._recorder, self._plan, self._view = recorder, plan, view
        self._get_executor = get_executor

    def time_alone(self, cell: Cell) -> Row | None:
        """Time one network, for comparison with a latency limit. None if that fails."""
        return self._measure_cells([(self._plan.build_row(cell), cell)]).get(self._get_key(cell))

    def measure_throughput(self, cell: Cell) -> float | None:
        """Images per second on a whole device now. It is not recorded. None if that fails."""
        from trainables.inference.latency import TimingFailure

        self._view.progress(f"Timing {cell.model.name}", 0, None)
        executor = self._get_executor()
        try:
            result = executor.measure_throughput(cell)
        except Exception as error:  # a node can fail in any way
            result = TimingFailure(f"{error!r:.200}")
        if isinstance(result, TimingFailure):
            self._view.note(f"{cell.model.spec} could not be timed: {result.error}")
            return None
        return result

    def time_with_run(self, cells: Sequence[Cell]) -> list[Row | None]:
        """Time these cells' networks together with those of all the run's finished cells."""
        subjects = {self._get_key(cell): (self._plan.build_row(cell), cell) for cell in cells}
        for row in self._list_finished_rows():
            if (key := get_architecture(row)) not in subjects and (cell := self._load_cell(row)):
                subjects[key] = row, cell
        timings = self._measure_cells(list(subjects.values()))
        return [timings.get(self._get_key(cell)) for cell in cells]

    def update_timings(self, cells: Sequence[Cell], has_trained: bool) -> None:
        """Time the run again, unless its finished cells are already in one measurement.

        Some cells cannot join it, such as those whose code is absent. So that a repeated command
        stays quick, it times only if one of its own finished `cells` is in no measurement.
        """
        own_ids = [
            get_measurement_id(row) for row in self._recorder.get_result_rows(c.id for c in cells)
        ]
        run_ids = set(map(get_measurement_id, self._list_finished_rows()))
        if None in own_ids or (has_trained and cells and len(run_ids) > 1):
            self.time_with_run(cells)

    def _measure_cells(self, subjects: Sequence[tuple[Row, Cell]]) -> dict[object, Row]:
        """Record the timings, and return them by architecture."""
        from trainables.inference.latency import Timing, TimingFailure

        cells = [cell for _, cell in subjects]
        self._view.progress("Timing inference", 0, None)
        executor = self._get_executor()
        try:
            results = executor.measure_timing(cells)
        except Exception as error:  # the cells are safe, and their scores matter more
            results = [TimingFailure(f"{error!r:.200}")] * len(cells)
        timings: dict[object, Row] = {}
        limited_cells = self._list_latency_limited_cells()
        for (row, cell), result in zip(subjects, results, strict=True):
            if not isinstance(result, Timing):
                self._view.note(f"{cell.model.spec} could not be timed: {result.error}")
                continue
            timings[get_architecture(row)] = timing = {
                "latency_ms": result.latency_ms,
                "images_per_second": result.images_per_second,
                "timing_device": format_timing_device(result.device, result.measurement_id),
            }
            if not _would_disqualify(limited_cells, row, timing):
                self._recorder.record_timing(row, timing)
        return timings

    def _list_latency_limited_cells(self) -> list[tuple[Row, Goal]]:
        """The finished cells that have met a latency limit, each with its dataset's goal."""
        goals = {
            row["dataset"]: Goal.from_row(row) for row in self._recorder.tables["goals"].to_pylist()
        }
        pairs = ((row, goals.get(row["dataset"], Goal())) for row in self._list_finished_rows())
        return [
            (row, goal) for row, goal in pairs if goal.max_latency_ms and goal.is_within_limits(row)
        ]

    def _get_key(self, cell: Cell) -> object:
        return get_architecture(self._plan.build_row(cell))

    def _list_finished_rows(self) -> list[Row]:
        return self._recorder.get_result_rows(filter(self._recorder.is_done, self._recorder.plan))

    def _load_cell(self, row: Row) -> Cell | None:
        """An earlier command's cell, unless its record or the files of its user code are absent."""
        with suppress(DamagedFileError):
            run = self._recorder.tables.run
            cell = load_cell(run, row["cell"], row["seed"], row["partition"], with_teacher=False)
            model = cell.model
            if all(blob.path.is_file() for blob in (model.weights, model.code) if blob):
                return cell
            if not model.code:
                return replace(cell, model=replace(model, weights=None))
        return None


def _would_disqualify(limited_cells: Sequence[tuple[Row, Goal]], row: Row, timing: Row) -> bool:
    """Whether `timing` would put a finished cell of `row`'s architecture over its latency limit.

    Load only adds time, so such an architecture keeps its earlier, separate timing.
    """
    return any(
        get_architecture(cell) == get_architecture(row) and not goal.is_within_limits(cell | timing)
        for cell, goal in limited_cells
    )
