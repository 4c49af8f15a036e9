"""The protocol between a command and the policy that chooses its cells."""

from collections.abc import Sequence
from typing import Protocol

from trainables.specs.cell import Cell
from trainables.specs.events import Event


class Policy(Protocol):
    """The base class of policies. Only `get_next_cells` has no default."""

    remaining_cell_count: int = 0
    """About how many more cells it will request, for the estimate of the remaining time."""

    def get_next_cells(self) -> Sequence[Cell]:
        """Return the cells to train next, or none while waiting for results.

        It is called whenever a worker is free. The command ends when it returns none while no cell
        is running. A cell that the run has already finished gets its `Finished` event immediately,
        and is not trained again.
        """

    def on_event(self, event: Event) -> None:
        """Handle an event of one of its cells. Each cell's last event is an `Ended`."""
        return

    def should_stop(self, cell: str) -> bool:
        """Return whether to stop a running cell, which deletes its files."""
        return False

    def get_label(self, cell: Cell) -> str | None:
        """Return a display name for the cell, or None to use its dataset, model and seed."""
        return None
