"""The listener that describes a run as one parent MLflow run, with a child run per cell."""

import hashlib
import json
import math
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import asdict, replace
from pathlib import PurePath
from typing import Self

from analysis.ranking.names import format_cell_name
from analysis.ranking.rule import Row
from analysis.report.write import DEFAULT_DIRECTORY
from analysis.store.directory import Directory
from analysis.store.schemas import SCHEMAS
from sweeps.progress.mlflow.snapshot import RunSnapshot
from sweeps.progress.mlflow.uploader import SnapshotUploader
from trainables.specs import events
from trainables.specs.cell import Cell
from trainables.specs.result import EpochScores

ID_FILE = "mlflow-id"

_PARAMETER_COLUMNS = ("dataset", "partition", "fold", "model", "regime", "seed")
_CURVE_COLUMNS = [name for name in SCHEMAS["epochs"].names if name not in ("cell", "epoch")]
_SCORE_COLUMNS = [name for name in SCHEMAS["results"].names if name not in SCHEMAS["plan"].names]


class MlflowLogger:
    def __init__(
        self,
        uri: str,
        run: Directory,
        build_plan_row: Callable[[Cell], Row],
        show_note: Callable[[str], None],
    ) -> None:
        self._run, self._build_plan_row, self._show_note = run, build_plan_row, show_note
        self._parent = RunSnapshot(PurePath(run.address).name, tags={"bdsweep.run": run.address})
        self._cells: dict[str, RunSnapshot] = {}
        self._started_cells: set[str] = set()
        self._has_shown_error = False
        self._uploader = SnapshotUploader(uri, _ensure_run_id(run), self._parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        is_interrupted = error_type is KeyboardInterrupt
        for cell in self._started_cells:
            if self._cells[cell].status == "RUNNING":
                self._uploader.submit_snapshot(replace(self._cells[cell], status="KILLED"))
        self._uploader.submit_snapshot(
            replace(
                self._parent,
                status="KILLED" if is_interrupted else "FAILED" if error_type else "FINISHED",
                report=(self._run / DEFAULT_DIRECTORY).address,
            )
        )
        if error := self._uploader.close(is_interrupted):
            self._show_note(f"The MLflow log is incomplete: {error}")
            self._show_note("Repeat the command to complete it. No finished cell trains again.")

    def on_event(self, event: events.Event) -> None:
        if self._uploader.error and not self._has_shown_error:
            self._has_shown_error = True
            self._show_note(f"Logging to MLflow failed and will be retried: {self._uploader.error}")
        if isinstance(event, events.Queued):
            row = self._build_plan_row(event.definition)
            self._cells[event.cell] = _create_snapshot(event.label, row)
        elif snapshot := _apply_event(self._cells[event.cell], event):
            self._submit_cell(event.cell, snapshot)

    def log_results(
        self, results: Iterable[Row], epochs: Iterable[Row], winner_cells: Collection[str]
    ) -> None:
        """Log rows of the tables `results` and `epochs`, which have more scores than events."""
        epochs_by_cell = defaultdict(list)
        for row in epochs:
            epochs_by_cell[row["cell"]].append(row)
        for row in results:
            cell = row["cell"]
            snapshot = replace(
                _create_snapshot(format_cell_name(row), row),
                status="FINISHED" if row["status"] == "done" else "FAILED",
                tags={
                    "bdsweep.winner": json.dumps(cell in winner_cells),
                    "bdsweep.error": row["error"] or "",
                },
                scores=_select_numbers(row, _SCORE_COLUMNS),
                curves=_list_curve_points(epochs_by_cell[cell]),
            )
            self._submit_cell(cell, snapshot)

    def _submit_cell(self, cell: str, snapshot: RunSnapshot) -> None:
        self._cells[cell] = snapshot
        self._started_cells.add(cell)
        self._uploader.submit_snapshot(snapshot)


def _ensure_run_id(run: Directory) -> str:
    """Return the id that links `run` to its MLflow runs, even after it is moved."""
    if not run.exists(ID_FILE):
        run.write(ID_FILE, uuid.uuid4().hex.encode())
    return hashlib.sha256(run.read(ID_FILE)).hexdigest()[:32]


def _create_snapshot(name: str, plan_row: Row) -> RunSnapshot:
    values = json.loads(plan_row["settings"]) | {key: plan_row[key] for key in _PARAMETER_COLUMNS}
    params = {key: str(value) for key, value in values.items() if value is not None}
    return RunSnapshot(name, cell=plan_row["cell"], params=params)


def _apply_event(snapshot: RunSnapshot, event: events.Event) -> RunSnapshot | None:
    """Return the snapshot after `event`, or None if the event is not logged."""

    def list_points(history: Iterable[EpochScores]) -> list[tuple[str, int, float]]:
        return _list_curve_points(map(asdict, history))

    match event:
        case events.Started():
            return replace(snapshot, curves=[], tags={"bdsweep.error": ""})
        case events.Resumed(history=history):
            return replace(snapshot, curves=list_points(history))
        case events.Epoch(scores=scores):
            return replace(snapshot, curves=snapshot.curves + list_points([scores]))
        case events.Finished(result=result):
            return replace(
                snapshot,
                status="FINISHED",
                scores=_select_numbers(vars(result), _SCORE_COLUMNS),
                curves=list_points(result.history),
            )
        case events.Failed(error=error):
            return replace(snapshot, status="FAILED", tags={"bdsweep.error": error})
        case events.Stopped():
            return replace(snapshot, status="KILLED")
    return None


def _list_curve_points(epochs: Iterable[Row]) -> list[tuple[str, int, float]]:
    return [
        (f"curve/{name}", row["epoch"], value)
        for row in epochs
        for name, value in _select_numbers(row, _CURVE_COLUMNS).items()
    ]


def _select_numbers(row: Row, columns: Iterable[str]) -> dict[str, float]:
    return {
        name: float(value)
        for name in columns
        if isinstance(value := row.get(name), int | float) and math.isfinite(value)
    }
