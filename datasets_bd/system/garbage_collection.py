"""Run Python's garbage collector less often."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def raise_gc_threshold() -> Iterator[None]:
    """Raise the garbage collector's first threshold for the duration of the block.

    At the default threshold, collection takes a third of the time to import torch and a tenth of
    the time to write a report.
    """
    thresholds = gc.get_threshold()
    gc.set_threshold(100_000, *thresholds[1:])
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)
