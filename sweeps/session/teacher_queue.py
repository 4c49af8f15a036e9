"""Defer each student until the run has its teacher's weights."""

from collections.abc import Iterable

from analysis.store.directory import Directory
from sweeps.run.cells import get_cell_directory
from sweeps.run.weight_retention import has_intact_weights
from trainables.specs.cell import WEIGHTS_FILE, Cell


class TeacherQueue:
    """A teacher lacks weights if the run deleted them, or if it must be fitted without validation.

    Each teacher is trained at most once. If that fails, creating its student's job raises an error.
    """

    def __init__(self, run: Directory) -> None:
        self._run = run
        self.waiting_students: dict[str, Cell] = {}
        self.started_teachers: dict[str, Cell] = {}
        self._pending_ids: set[str] = set()

    def schedule_cells(self, cells: Iterable[Cell]) -> list[Cell]:
        """Return the cells that can start now, and the teachers of the students that must wait."""
        ready = []
        for cell in cells:
            teacher = cell.fitted_teacher
            if teacher and self._needs_training(teacher.id):
                get_cell_directory(self._run, teacher.id).delete(WEIGHTS_FILE)  # if it is truncated
                self.started_teachers[teacher.id] = teacher
                self._pending_ids.add(teacher.id)
                ready += self.schedule_cells([teacher])
            if teacher and teacher.id in self._pending_ids:
                self.waiting_students[cell.id] = cell
            else:
                ready.append(cell)
        return ready

    def mark_ended(self, cell_id: str) -> None:
        self._pending_ids.discard(cell_id)

    def release_students(self) -> list[Cell]:
        """Return the waiting students whose teachers have ended."""
        students, self.waiting_students = self.waiting_students, {}
        return self.schedule_cells(students.values())

    def _needs_training(self, teacher_id: str) -> bool:
        return not (
            teacher_id in self.started_teachers or has_intact_weights(self._run, teacher_id)
        )
