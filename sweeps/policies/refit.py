"""The policy of `bdsweep refit`."""

from sweeps.policies.grid import GridPolicy
from trainables.specs.cell import Cell
from trainables.specs.events import Event, Failed


class RefitPolicy(GridPolicy):
    """Trains one unranked cell. The run's tables do not record it, so its error is kept here."""

    def __init__(self, cell: Cell, label: str) -> None:
        super().__init__([cell])
        self._label = label
        self.error: str | None = None

    def get_label(self, cell: Cell) -> str:
        return self._label

    def on_event(self, event: Event) -> None:
        if isinstance(event, Failed):
            self.error = event.error
