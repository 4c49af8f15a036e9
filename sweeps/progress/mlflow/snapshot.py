"""The message that the driver sends to the worker."""

from dataclasses import dataclass, field
from typing import Literal

Status = Literal["RUNNING", "FINISHED", "FAILED", "KILLED"]


@dataclass(frozen=True)
class RunSnapshot:
    """The whole state of one MLflow run, so that a newer snapshot supersedes an unsent one."""

    name: str
    status: Status = "RUNNING"
    cell: str | None = None
    """The cell's id, or None for the parent run."""
    params: dict[str, str] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    curves: list[tuple[str, int, float]] = field(default_factory=list)
    """Each point's metric, epoch and value."""
    report: str | None = None
    """The address of the report's directory."""
