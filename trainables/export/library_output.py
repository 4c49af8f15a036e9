"""Keep the warnings and logs of other libraries out of a command's output."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def suppress_library_output() -> Iterator[None]:
    """Ignore all warnings and log records, and restore the caller's settings afterwards."""
    root = logging.getLogger()
    with warnings.catch_warnings(action="ignore"), ExitStack() as stack:
        stack.callback(logging.disable, root.manager.disable)
        logging.disable()
        # Without a handler, a library's call to `logging.warning` would install one permanently.
        root.addHandler(handler := logging.NullHandler())
        stack.callback(root.removeHandler, handler)
        yield
