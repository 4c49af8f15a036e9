"""Choose how to show progress: in a notebook, live on a terminal, or as plain lines."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from sweeps.progress.terminal import PlainView, open_live_view
from sweeps.progress.view import View


@contextmanager
def open_progress_view(view: View | None) -> Iterator[View]:
    """Yield `view`, or if it is None, the default view for this environment."""
    if view is not None:
        yield view
    elif "IPython" in sys.modules and hasattr(sys.modules["IPython"].get_ipython(), "kernel"):
        from sweeps.progress.notebook import NotebookView

        with NotebookView() as notebook:
            yield notebook
    else:
        with open_live_view() as live:
            yield live or PlainView()
