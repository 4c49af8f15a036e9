"""The progress of each cell of a command, derived from its events."""

import time
from collections import Counter
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

from analysis.ranking.names import METRIC_NAMES
from trainables.specs import events
from trainables.specs.recipe import Recipe
from trainables.specs.result import EpochScores

CellState = Literal["running", "failed", "damaged", "waiting", "done", "pruned"]
DISPLAY_PRIORITY: tuple[CellState, ...] = ("running", "failed", "waiting", "done", "pruned")
"""The order in which states are displayed when not all cells fit on screen."""

_MIN_RATE_SAMPLE_SECONDS = 5


@dataclass
class CellProgress:
    label: str
    recipe: Recipe
    cost: float
    state: CellState = "waiting"
    completed_epochs: float = 0
    """Includes the completed fraction of the current epoch."""
    features_fraction: float | None = None
    """The completed fraction, while a frozen backbone's features are computed."""
    selected_scores: EpochScores | None = None
    error: str = ""

    @property
    def completed_fraction(self) -> float:
        """From 0 to 1. Feature extraction counts as all of a frozen cell's work."""
        return (
            self.completed_epochs / self.recipe.epochs
            if self.features_fraction is None
            else self.features_fraction
        )

    def format_columns(self) -> list[str]:
        """Return the state, the label, the stage and the selected epoch's score."""
        stage, score = f"epoch {round(self.completed_epochs, 2):g}/{self.recipe.epochs}", ""
        if self.features_fraction is not None:
            stage = f"features {self.features_fraction:.0%}"
        if self.selected_scores and self.selected_scores.score is not None:
            metric = METRIC_NAMES[self.recipe.metric]
            score = (
                f"val {metric} {self.selected_scores.score:.1%} (epoch "
                f"{self.selected_scores.epoch})"
            )
        return [self.state, self.label, stage, score]


class SweepProgress:
    def __init__(self) -> None:
        self.cells: dict[str, CellProgress] = {}
        self._remaining_cell_count = 0
        self._start_time: float | None = None
        self._first_progress: tuple[float, float] | None = None
        """The time and completed cost at the first progress. The rate excludes start-up."""

    def on_event(self, event: events.Event) -> CellProgress:
        if isinstance(event, events.Queued):
            self._remaining_cell_count = event.remaining_cell_count
            self.cells[event.cell] = CellProgress(event.label, event.definition.recipe, event.cost)
        cell = self.cells[event.cell]
        match event:
            case events.Started():
                cell.state, cell.error, cell.completed_epochs = "running", "", 0
                self._start_time = self._start_time or time.monotonic()
            case events.Resumed(history=history):
                cell.completed_epochs = len(history)
            case events.Advanced(stage="features"):
                cell.features_fraction = event.fraction
            case events.Advanced():
                cell.completed_epochs, cell.features_fraction = (
                    int(cell.completed_epochs) + min(event.fraction, 0.99),
                    None,
                )
            case events.Epoch():
                cell.completed_epochs, cell.selected_scores, cell.features_fraction = (
                    event.scores.epoch,
                    event.selected_scores,
                    None,
                )
            case events.Finished(result=result):
                cell.state, cell.selected_scores = "done", result.history[result.epoch - 1]
                cell.completed_epochs, cell.features_fraction = len(result.history), None
            case events.Failed():
                cell.state, cell.error = "failed", event.error
            case events.Retrying():
                cell.state, cell.error = "waiting", f"{event.error}; trying again"
            case events.Stopped():
                cell.state = "pruned"
        if cell.completed_fraction and not self._first_progress:
            self._first_progress = time.monotonic(), cell.cost * cell.completed_fraction
        return cell

    def get_visible_cells(self, max_count: int) -> list[CellProgress]:
        """Return all cells, or the first `max_count` by `DISPLAY_PRIORITY` if there are more."""
        cells = list(self.cells.values())
        if len(cells) <= max_count:
            return cells
        return sorted(cells, key=lambda cell: DISPLAY_PRIORITY.index(cell.state))[:max_count]

    def format_summary(self) -> str:
        counts = Counter(cell.state for cell in list(self.cells.values()))
        parts = [f"{count} {state}" for state, count in sorted(counts.items())]
        if self._start_time:
            parts.append(f"{timedelta(seconds=round(time.monotonic() - self._start_time))} so far")
        if remaining_seconds := self.estimate_remaining_seconds():
            parts.append(f"about {timedelta(seconds=round(remaining_seconds))} left")
        return ", ".join(parts)

    def estimate_remaining_seconds(self) -> float | None:
        """Extrapolate from the rate of progress so far. Returns None until that is known."""
        if (
            not self._first_progress
            or (elapsed := time.monotonic() - self._first_progress[0]) < _MIN_RATE_SAMPLE_SECONDS
        ):
            return None
        cells = list(self.cells.values())
        completed_cost = sum(cell.cost * cell.completed_fraction for cell in cells)
        remaining_cost = sum(
            c.cost * (1 - c.completed_fraction) for c in cells if c.state in ("waiting", "running")
        )
        remaining_cost += (
            self._remaining_cell_count * (completed_cost + remaining_cost) / len(cells)
        )
        return (
            elapsed * remaining_cost / sampled_cost
            if (sampled_cost := completed_cost - self._first_progress[1]) > 0
            else None
        )
