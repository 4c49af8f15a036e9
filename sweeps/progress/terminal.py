"""Progress on standard error: a live table on a terminal, and plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr

from rich.console import Console, Group, RenderableType
from rich.file_proxy import FileProxy
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from sweeps.progress.state import SweepProgress
from sweeps.progress.view import View
from trainables.specs.events import Ended, Event, Queued, Retrying

_STYLES = {"running": "cyan", "failed": "red", "done": "green"}


@contextmanager
def open_live_view() -> Iterator["LiveView | None"]:
    """Yield a view that is redrawn in place, or None if standard error is not a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield None
        return
    view = LiveView(console)
    live = Live(
        console=console, get_renderable=view.render_progress, transient=True, refresh_per_second=2
    )
    with live, redirect_stderr(_ProgressBarProxy(view, console)):
        yield view


class PlainView(View):
    """Prints a line when a cell ends, and one every ten seconds in between."""

    def __init__(self) -> None:
        self._last_print_time = time.monotonic()
        self._current_step = ""
        self._sweep_progress = SweepProgress()

    def note(self, text: str) -> None:
        self._last_print_time = time.monotonic()
        print(text, file=sys.stderr, flush=True)

    def show_baseline(self, text: str) -> None:
        self.note(text)

    def progress(self, what: str, done: int, total: int | None) -> None:
        if what != self._current_step or time.monotonic() - self._last_print_time > 10:
            self._current_step = what
            self.note(f"{what}: {done:,} of {total:,}" if total and done else what)

    def on_event(self, event: Event) -> None:
        cell = self._sweep_progress.on_event(event)
        is_due = self._current_step or time.monotonic() - self._last_print_time > 10
        if isinstance(event, Ended | Retrying) or (is_due and not isinstance(event, Queued)):
            self._current_step = ""
            parts = [
                f"{cell.state:7}",
                *cell.format_columns()[1:],
                cell.error,
                f"[{self._sweep_progress.format_summary()}]",
            ]
            self.note("  ".join(filter(None, parts)))


class LiveView(View):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._sweep_progress = SweepProgress()
        self.step: RenderableType = ""

    def note(self, text: str) -> None:
        self._console.print(Text(text), soft_wrap=True)

    def show_baseline(self, text: str) -> None:
        self.note(text)

    def progress(self, what: str, done: int, total: int | None) -> None:
        step = Table.grid(padding=(0, 2))
        step.add_row(Text(what), ProgressBar(total, done, width=30))
        self.step = step

    def on_event(self, event: Event) -> None:
        self._sweep_progress.on_event(event)
        self.step = ""

    def render_progress(self) -> RenderableType:
        if not self._sweep_progress.cells:
            return self.step
        table = Table.grid(padding=(0, 2))
        for cell in self._sweep_progress.get_visible_cells(max(1, self._console.height - 4)):
            texts = (Text(text, no_wrap=True) for text in cell.format_columns())
            table.add_row(*texts, style=_STYLES.get(cell.state, "dim"))
        return Group(table, Text(self._sweep_progress.format_summary(), style="bold"), self.step)


class _ProgressBarProxy(FileProxy):
    """Wraps standard error, where rich would print each update of a download bar on a new line."""

    def __init__(self, view: LiveView, console: Console) -> None:
        super().__init__(console, console.file)
        self._view = view

    def write(self, text: str) -> int:
        if not text.startswith("\r"):
            return super().write(text)
        self._view.step = Text(text.strip(), no_wrap=True)
        return len(text)
