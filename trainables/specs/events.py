"""The lifecycle events of a cell. Workers send nothing else, and every listener gets them all."""

from dataclasses import dataclass
from typing import Literal

from trainables.specs.cell import Cell
from trainables.specs.result import EpochScores, Result

Fault = Literal["cell", "memory", "device", "graph", "storage", "worker"]
"""The source of an error. An error in the `cell` itself would recur, so it is never retried."""


@dataclass(frozen=True)
class Event:
    cell: str
    """The cell's id."""


@dataclass(frozen=True)
class Queued(Event):
    """The cell waits for a worker. The driver sends this, `Retrying` and `Stopped`."""

    definition: Cell
    label: str
    cost: float
    """The estimated time in seconds on one CPU core."""
    remaining_cell_count: int = 0
    """The estimated number of cells that the policy has yet to request."""


@dataclass(frozen=True)
class Started(Event):
    location: str
    """The node and the device."""
    loading: bool = False
    """The worker must first import torch or download its inputs, which can take minutes."""


@dataclass(frozen=True)
class Resumed(Event):
    """The cell continues from a checkpoint."""

    history: tuple[EpochScores, ...]


@dataclass(frozen=True)
class Advanced(Event):
    """Progress within a long epoch, or while a frozen backbone's features are computed."""

    stage: Literal["features", "epoch"]
    fraction: float
    """The completed fraction of `stage`, from 0 to 1."""


@dataclass(frozen=True)
class Epoch(Event):
    scores: EpochScores
    selected_scores: EpochScores
    """The scores of the epoch that would be selected if training ended now."""
    seconds: float
    """The training time so far."""
    last: bool


@dataclass(frozen=True)
class Ended(Event):
    """The last event of a cell is one of the three kinds below."""


@dataclass(frozen=True)
class Finished(Ended):
    result: Result


@dataclass(frozen=True)
class Failed(Ended):
    error: str
    fault: Fault = "cell"

    @property
    def is_transient(self) -> bool:
        """Whether the error is unrelated to the cell's settings."""
        return self.fault in ("storage", "worker")


@dataclass(frozen=True)
class Stopped(Ended):
    """The policy stopped the cell early."""


@dataclass(frozen=True)
class Retrying(Event):
    """An attempt failed, and the cell waits for another."""

    error: str
