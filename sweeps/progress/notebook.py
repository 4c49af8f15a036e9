"""Progress in Jupyter: one table, redrawn in place. It needs no widgets."""

import time
from html import escape
from typing import Self

from IPython.display import HTML, display

from analysis.formatting.tabular import format_html_table
from sweeps.progress.state import SweepProgress
from sweeps.progress.view import View
from trainables.specs.events import Event, Started

_REDRAW_SECONDS = 0.5
_MAX_ROWS = 25


class NotebookView(View):
    def __init__(self) -> None:
        self._sweep_progress, self._step_html, self._last_draw_time = SweepProgress(), "", 0.0
        self._output = display(HTML(""), display_id=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._step_html = ""
        self._redraw_table(force=True)

    def note(self, text: str) -> None:
        print(text, flush=True)

    def show_baseline(self, text: str) -> None:
        self.note(text)

    def progress(self, what: str, done: int, total: int | None) -> None:
        bar = f' <progress value="{done}" max="{total}"></progress>' if total else "…"
        self._step_html = f"<p>{escape(what)}{bar}</p>"
        self._redraw_table(force=not total)

    def on_event(self, event: Event) -> None:
        self._sweep_progress.on_event(event)
        self._step_html = ""
        self._redraw_table(
            force=isinstance(event, Started) and len(self._sweep_progress.cells) <= _MAX_ROWS
        )

    def _redraw_table(self, force: bool) -> None:
        if force or time.monotonic() - self._last_draw_time > _REDRAW_SECONDS:
            rows = [
                [*cell.format_columns(), cell.error]
                for cell in self._sweep_progress.get_visible_cells(_MAX_ROWS)
            ]
            table = (
                f"{format_html_table([], rows)}<p>{self._sweep_progress.format_summary()}</p>"
                if rows
                else ""
            )
            self._output.update(HTML(table + self._step_html))
            self._last_draw_time = time.monotonic()
