"""Keep `plan`, `results`, `epochs` and `predictions` in sync with the cells and their events."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict

import pyarrow as pa
import pyarrow.compute as pc

from analysis.ranking.names import label_variants
from analysis.ranking.rule import Goal, get_current_cells, parse_settings, rank_cells
from analysis.store.tables import SCHEMAS
from sweeps.run.cells import CellIndex, get_cell_directory, read_predictions
from sweeps.run.tables import Row, RunTables
from sweeps.run.winner import find_winner
from trainables.specs import events
from trainables.specs.regimes import REGIMES
from trainables.specs.result import EpochScores, Result
from trainables.tasks import Task, get_task

_FLUSH_SECONDS = 2
_TIMING_COLUMNS = ("latency_ms", "images_per_second", "timing_device")


class RunRecorder:
    """Records events in the tables. The stored plan has the finished and the requested cells."""

    def __init__(self, tables: RunTables, running: dict[str, str], read_only: bool = False) -> None:
        """Keep the location of each running cell in `running`, which the lease publishes.

        With `read_only`, `flush_tables` leaves the stored plan and results of the last command
        unchanged.
        """
        self._read_only = read_only
        self.tables, self._run = tables, tables.run
        results = {row["cell"]: row for row in tables["results"].to_pylist()}
        self.plan: dict[str, Row] = {
            row["cell"]: {name: row[name] for name in SCHEMAS["plan"].names}
            for row in (*tables["plan"].to_pylist(), *results.values())
        }
        self.results = {cell: row for cell, row in results.items() if row["status"] == "done"}
        self.running = running
        self._changed, self._next_flush = True, 0.0
        self._timings = {
            get_architecture(row): {column: row[column] for column in _TIMING_COLUMNS}
            for row in results.values()
            if row["latency_ms"] is not None
        }
        self._cell_index = CellIndex(self._run)
        self._requested_ids: set[str] = set()
        """The cells of `plan` that this command has requested."""
        self._max_colocated: dict[str, int] = {}
        self._curves: dict[str, list[Row]] = {}
        self._labels: dict[str, dict[int, str]] = {}

    def recover_results(self) -> None:
        """Record the results that an interrupted command missed, and rebuild lost tables."""
        recorded = (
            self.tables.get_keys("predictions")
            & self.tables.get_keys("epochs")
            & self.results.keys()
        )
        for cell in recorded:
            if self.results[cell]["latency_ms"] is None:
                self.results[cell] |= self.get_timing(self.plan[cell]) or {}
            if (row := self.results[cell])["val_roc_auc"] is None:  # recorded before format 3
                predictions = self.tables.select_rows("predictions", cell)
                scores = self._compute_validation_scores(
                    row["partition"], predictions, row["classes"], get_task(len(row["classes"]))
                )
                row |= {column: value for column, value in scores.items() if row[column] is None}
        for cell in self.plan.keys() - recorded:
            previous_row = self.results.pop(cell, {})
            if result := self._cell_index.read_intact_result(cell):
                self._record_result(cell, result, previous_row)
        self._cell_index.delete_stale_files()

    def register_cells(self, rows: Sequence[Row]) -> None:
        """Add cells to the plan, and label each with the settings that distinguish it."""
        if not rows:
            return
        self._requested_ids.update(row["cell"] for row in rows)
        self.plan |= {row["cell"]: row for row in rows if row["cell"] not in self.plan}
        plan_rows = self._get_plan_rows_to_store()
        for row, variant in zip(plan_rows, label_variants(plan_rows), strict=True):
            row["variant"] = variant

    def read_finished_result(self, cell: str) -> Result | None:
        """Return a finished cell's result, and record it. Raises `DamagedFileError`."""
        result = self._cell_index.read_finished_result(cell, is_recorded=self.is_done(cell))
        if result and not self.is_done(cell):
            self._record_result(cell, result, {})
        return result

    def reset_cell(self, cell: str) -> None:
        """Mark a finished cell as unfinished, so that it is trained again."""
        self.results.pop(cell, None)
        self.tables.put_rows("predictions", cell, [])
        self._cell_index.reset_cell(cell)

    def on_event(self, event: events.Event) -> None:
        cell, self._changed = event.cell, True
        match event:
            case events.Started(location=device_id):
                self.running[cell], self._curves[cell] = device_id, []
                colocated = [other for other in self.running if self.running[other] == device_id]
                for other in colocated:
                    self._max_colocated[other] = max(
                        self._max_colocated.get(other, 0), len(colocated)
                    )
            case events.Resumed(history=history):
                self._extend_curve(cell, history)
            case events.Epoch(scores=scores):
                self._extend_curve(cell, [scores])
            case events.Finished(result=result) if cell in self._requested_ids:
                self._record_result(cell, result, {"sharing": self._max_colocated.get(cell)})
            case events.Failed(error=error) if cell in self._requested_ids:
                self.results[cell] = {"status": "failed", "error": error}
            case events.Stopped():
                self._requested_ids.discard(cell)
                get_cell_directory(self._run, cell).delete_recursively()
        if isinstance(event, events.Ended | events.Retrying):
            self.running.pop(cell, None)
            self._curves.pop(cell, None)

    def get_timing(self, row: Row) -> Row | None:
        """Return the inference timing of the architecture in a row of `plan`, if it is known."""
        return self._timings.get(get_architecture(row))

    def record_timing(self, row: Row, timing: Row) -> None:
        self._timings[architecture := get_architecture(row)] = timing
        for cell, result in self.results.items():
            if self.is_done(cell) and get_architecture(self.plan[cell]) == architecture:
                result |= timing

    def get_result_rows(self, cells: Iterable[str]) -> list[Row]:
        """Return the rows of `results` for those of `cells` that have finished or failed."""
        ended = (self.results[cell] | self.plan[cell] for cell in cells if cell in self.results)
        return [{name: row.get(name) for name in SCHEMAS["results"].names} for row in ended]

    def get_unfinished_rows(self) -> list[Row]:
        """Return the rows of `plan` for the requested cells that are waiting or have failed."""
        return [self.plan[cell] for cell in self._requested_ids if not self.is_done(cell)]

    def is_done(self, cell: str) -> bool:
        return bool(self.results.get(cell, {}).get("status") == "done")

    def get_winner(self, dataset: str) -> Row | None:
        return find_winner(*self._get_ranking_inputs(dataset))

    def get_goal(self, dataset: str) -> Goal:
        return Goal.from_row(self.tables.select_rows("goals", dataset).to_pylist()[0])

    def rank_candidates(self, dataset: str) -> list[list[Row]]:
        """Return the candidates on the dataset's current version, best first by its goal."""
        return rank_cells(
            get_current_cells(*self._get_ranking_inputs(dataset)), self.get_goal(dataset)
        )

    def flush_tables(self, *, if_due: bool = False) -> None:
        is_due = self._changed and time.monotonic() >= self._next_flush
        if self._read_only or (if_due and not is_due):
            return
        start, self._changed = time.monotonic(), False
        plan_rows = self._get_plan_rows_to_store()
        self.tables.replace_table("plan", plan_rows)
        self.tables.replace_table("results", self.get_result_rows(row["cell"] for row in plan_rows))
        self.tables.write_changes()
        # Periodic flushing takes at most 2% of the time.
        self._next_flush = start + max(_FLUSH_SECONDS, 50 * (time.monotonic() - start))

    def _get_ranking_inputs(self, dataset: str) -> tuple[list[Row], list[Row], Row]:
        partitions = self.tables["partitions"].select(["dataset", "partition", "scheme"])
        (goal,) = self.tables.select_rows("goals", dataset).to_pylist()
        return self.get_result_rows(self.plan), partitions.to_pylist(), goal

    def _get_plan_rows_to_store(self) -> list[Row]:
        return [
            row for c, row in self.plan.items() if c in self._requested_ids or c in self.results
        ]

    def _extend_curve(self, cell: str, epochs: Iterable[EpochScores]) -> None:
        self._curves.setdefault(cell, []).extend(
            {"cell": cell, **asdict(epoch_scores)} for epoch_scores in epochs
        )
        self.tables.put_rows("epochs", cell, self._curves[cell])

    def _record_result(self, cell: str, result: Result, base_row: Row) -> None:
        predictions = read_predictions(self._run, cell, result)
        self.tables.put_rows(
            "epochs",
            cell,
            [{"cell": cell, **asdict(epoch_scores)} for epoch_scores in result.history],
        )
        self.tables.put_rows("predictions", cell, predictions)
        row = result.model_dump(exclude={"history", "recipe"})
        row |= {"classes": [*result.classes], "task": result.task_kind}
        row["thresholds"] = result.thresholds and [*result.thresholds]
        scores = self._compute_validation_scores(
            self.plan[cell]["partition"], predictions, result.classes, result.task
        )
        timing = self.get_timing(self.plan[cell]) or {}
        self.results[cell] = base_row | row | scores | timing | {"status": "done"}

    def _compute_validation_scores(
        self, partition: str, predictions: pa.Table, classes: Sequence[str], task: Task
    ) -> Row:
        if partition not in self._labels:
            samples = self.tables.select_rows("samples", partition).to_pydict()
            self._labels[partition] = dict(zip(samples["sample"], samples["label"], strict=True))
        if not (label_by_sample := self._labels[partition]):
            return {}
        val = predictions.filter(pc.equal(predictions["split"], "val"))
        texts = (label_by_sample[sample] for sample in val["sample"].to_pylist())
        labels = task.encode_labels(texts, classes)
        probabilities = pc.list_flatten(val["probabilities"]).to_numpy().reshape(len(val), -1)
        return dict(task.compute_validation_scores(labels, probabilities))


def get_architecture(row: Row) -> tuple[object, ...]:
    """Return the settings that determine a cell's inference time."""
    settings = parse_settings(row)
    values = (settings[key] for key in ("width", "code", "image_size", "precision"))
    return row["model"], REGIMES[row["regime"]].pools_depths, *values
