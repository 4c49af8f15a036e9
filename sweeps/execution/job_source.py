"""The protocol through which the scheduler gets jobs and reports events."""

from collections.abc import Sequence
from typing import Protocol

from trainables.specs.cell import Job
from trainables.specs.events import Event


class JobSource(Protocol):
    def get_next_jobs(self) -> Sequence[Job]:
        """Called when no job is queued and resources are free.

        Scheduling ends when it returns no job and none is running.
        """

    def on_event(self, event: Event) -> None: ...

    def should_stop(self, cell: str) -> bool:
        """Called whenever a running cell has sent events."""

    def on_poll(self) -> None:
        """Called several times a second."""
