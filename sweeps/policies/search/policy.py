"""The policy of `bdsweep tune`: Optuna's trials, and then the test of their winner."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from optuna.trial import Trial, TrialState

from sweeps.policies.policy import Policy
from sweeps.policies.search.space import count_cell_parameters
from sweeps.policies.search.study import SearchStudy
from sweeps.policies.search.tables import record_study
from sweeps.run.cells import get_cell_directory
from sweeps.run.tables import RunTables
from trainables.specs import events
from trainables.specs.cell import Cell
from trainables.specs.result import EpochScores

_FIRST_FINAL_SEED = 1000
_MAX_LOST_TRIALS = 3


@dataclass
class _RunningTrial:
    """Its first seed decides whether it is pruned. The other seeds start once that one is done."""

    trial: Trial
    cells: list[Cell]
    curves: dict[str, list[EpochScores]] = field(default_factory=dict)
    seconds: dict[str, float] = field(default_factory=dict)
    end_events: list[events.Ended] = field(default_factory=list)


class SearchPolicy(Policy):
    def __init__(
        self,
        study: SearchStudy,
        baseline: Sequence[Cell],
        tables: RunTables,
        deadline: float = math.inf,
    ) -> None:
        """`baseline` has the model with the sweep's settings, once for each seed."""
        self._study, self._baseline, self._tables = study, baseline, tables
        self._deadline, self._reserved_seconds = deadline, 0.0
        self._interrupted = study.get_interrupted_trials()
        self._running: dict[str, _RunningTrial] = {}
        self._ready: list[Cell] = []
        self._lost_trial_count = 0
        self._final_seed_count = max(3, len(baseline))
        self._requested_final_cells: set[Cell] = set()
        self._max_concurrency = 1
        self._in_final_evaluation = False
        self.winner_cells: list[Cell] = []
        self.baseline_cells: list[Cell] = []

    def get_next_cells(self) -> Sequence[Cell]:
        if not (self._ready or self._in_final_evaluation):
            if self._interrupted:
                self._start_trial(self._interrupted.pop(0))
            elif self._study.remaining_trial_count and not (
                self._study.trials and self._is_past_deadline()
            ):
                self._start_trial(self._study.ask())
            elif not self._running:
                self._start_final_evaluation()
            elif self._study.get_best_trial():  # the baseline's final cells can use idle cores
                self._queue_final_cells(self._make_final_cells({}))
        final_cell_count = 2 * self._final_seed_count - len(self._requested_final_cells)
        self.remaining_cell_count = (
            0
            if self._in_final_evaluation
            else self._study.remaining_trial_count * len(self._baseline) + final_cell_count
        )
        ready, self._ready = self._ready, []
        return ready

    def get_label(self, cell: Cell) -> str | None:
        if cell.id not in self._running:
            return None
        trial = self._running[cell.id].trial
        settings = ", ".join(f"{k}={v:.4g}" for k, v in trial.user_attrs["settings"].items())
        return f"trial {trial.number} ({settings}) seed {cell.seed}"

    def on_event(self, event: events.Event) -> None:
        if not (running := self._running.get(cell := event.cell)):
            return
        match event:
            case events.Started():
                running.curves[cell] = []
            case events.Resumed(history=history):
                running.curves[cell] = list(history)
            case events.Epoch():
                running.curves[cell].append(event.scores)
                running.seconds[cell] = event.seconds
                if cell == running.cells[0].id:
                    self._study.report_score(running.trial, running.curves[cell])
            case events.Finished(result=result):
                running.curves[cell] = list(result.history)
                running.seconds[cell] = result.train_seconds - (result.feature_seconds or 0)
        if isinstance(event, events.Ended):
            running.end_events.append(event)
            is_first = cell == running.cells[0].id
            if is_first and isinstance(event, events.Finished):
                self._ready += running.cells[1:]
            elif is_first:
                del running.cells[1:]
            if len(running.end_events) == len(running.cells):
                self._finish_trial(running)

    def should_stop(self, cell: str) -> bool:
        running = self._running.get(cell)
        if not running or running.trial.number == 0:
            return False
        first_cell, curve = running.cells[0], running.curves[cell]
        if len(curve) == first_cell.recipe.epochs:
            return False
        prunable = cell == first_cell.id and bool(curve)
        return self._is_past_deadline() or (prunable and self._study.should_prune(running.trial))

    def _start_trial(self, trial: Trial) -> None:
        settings = trial.user_attrs["settings"]
        cells = [
            baseline_cell.with_settings(**settings).as_trial() for baseline_cell in self._baseline
        ]
        self._running |= dict.fromkeys((cell.id for cell in cells), _RunningTrial(trial, cells))
        self._ready.append(cells[0])

    def _finish_trial(self, running: _RunningTrial) -> None:
        first_cell = running.cells[0]
        attributes: dict[str, Any] = {
            "cell": first_cell.id,
            "parameters": count_cell_parameters(first_cell),
        }
        failures = [event for event in running.end_events if isinstance(event, events.Failed)]
        if failures:
            state, is_lost = TrialState.FAIL, all(failure.is_transient for failure in failures)
            self._lost_trial_count += is_lost
            if is_lost and (
                running.trial.number == 0 or self._lost_trial_count == _MAX_LOST_TRIALS
            ):
                raise OSError(f"trial {running.trial.number} keeps failing: {failures[0].error}")
            attributes |= {"error": failures[0].error, "lost": is_lost}
        else:
            stopped = any(isinstance(event, events.Stopped) for event in running.end_events)
            state = TrialState.PRUNED if stopped else TrialState.COMPLETE
            attributes |= _summarize_trial(running)
        self._study.tell(running.trial, state, attributes)
        record_study(self._tables, self._study)
        self._update_reserved_time()
        for cell in running.cells:
            get_cell_directory(self._tables.run, cell.id).delete_recursively()
        for cell in running.cells[1:]:  # a trial's curve is its first seed's
            self._tables.put_rows("epochs", cell.id, [])
        self._running = {
            cell: other_trial
            for cell, other_trial in self._running.items()
            if other_trial is not running
        }

    def _start_final_evaluation(self) -> None:
        """Train the winner and the baseline on seeds that the search did not use, and test them."""
        self._in_final_evaluation = True
        if winner := self._study.get_best_trial():
            self.baseline_cells = self._make_final_cells({})
            self.winner_cells = self._make_final_cells(winner.user_attrs["settings"])
        self._queue_final_cells(self.winner_cells + self.baseline_cells)
        record_study(self._tables, self._study, self.winner_cells, self.baseline_cells)

    def _make_final_cells(self, settings: dict[str, Any]) -> list[Cell]:
        seeds = range(_FIRST_FINAL_SEED, _FIRST_FINAL_SEED + self._final_seed_count)
        return [replace(self._baseline[0].with_settings(**settings), seed=seed) for seed in seeds]

    def _queue_final_cells(self, cells: Sequence[Cell]) -> None:
        self._ready += (
            cell for cell in dict.fromkeys(cells) if cell not in self._requested_final_cells
        )
        self._requested_final_cells.update(cells)

    def _update_reserved_time(self) -> None:
        """Estimate the final cells' duration from those of the baseline and the best trial."""
        started = sum(
            len(running.curves) - len(running.end_events)
            for cell, running in self._running.items()
            if cell == running.cells[0].id
        )
        self._max_concurrency = max(self._max_concurrency, started + 1)
        final_trials = filter(None, (self._study.trials[0], self._study.get_best_trial()))
        seconds = sum(trial.user_attrs.get("train_seconds", 0) for trial in final_trials)
        rounds = max(0.5, self._final_seed_count / self._max_concurrency)
        self._reserved_seconds = rounds * seconds / len(self._baseline)

    def _is_past_deadline(self) -> bool:
        return time.monotonic() + self._reserved_seconds > self._deadline


def _summarize_trial(running: _RunningTrial) -> dict[str, Any]:
    curves = [curve for curve in running.curves.values() if curve]
    if not curves:
        return {}
    scores = ([epoch.get_validation_scores() for epoch in curve] for curve in curves)
    best = [max(pairs, key=lambda pair: pair[0]) for pairs in scores]
    return {
        "score": fmean(score for score, _ in best),
        "val_accuracy": fmean(accuracy for _, accuracy in best),
        "epochs": sum(map(len, curves)),
        "train_seconds": sum(running.seconds.values()),
        "history": [vars(epoch) for epoch in running.curves[running.cells[0].id]],
    }
