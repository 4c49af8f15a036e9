"""The policy of `bdsweep grid`."""

from collections.abc import Sequence

from sweeps.policies.policy import Policy
from trainables.specs.cell import Cell


class GridPolicy(Policy):
    """Requests all its cells at once, and stops none."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        self._cells = cells

    def get_next_cells(self) -> Sequence[Cell]:
        cells, self._cells = self._cells, []
        return cells
