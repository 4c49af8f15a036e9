"""An ordered map over all cores.

Pillow, OpenCV, zlib and hashlib release the interpreter lock, so threads use all cores. Unlike
processes they start at once, and work from a notebook or a script with no `__main__` guard.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor


def get_openmp_environment() -> dict[str, str]:
    """Return the variables to set before torch is imported. The user's own values are kept.

    By default, an OpenMP thread spins for milliseconds at each barrier. Beside another busy
    process, it then keeps the thread that it waits for off the core, which makes a step up to 8
    times slower.
    """
    return {"GOMP_SPINCOUNT": os.environ.get("GOMP_SPINCOUNT", "3000")}


def count_usable_cores() -> int:
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def parallel_map[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield the results in input order, with a bounded number of pending items per core."""
    core_count = count_usable_cores()
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(core_count)
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 8 * core_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
