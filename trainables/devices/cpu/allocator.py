"""Settings of glibc's allocator, for a process that computes on a CPU. Elsewhere they do nothing.

glibc maps and unmaps each large activation, and the page faults cost as much as the arithmetic.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _MMAP_MAX = -1, -3, -4
_DEFAULT_SETTINGS = {_TRIM_THRESHOLD: 64 * 2**20, _MMAP_THRESHOLD: 32 * 2**20, _MMAP_MAX: 65_536}
"""The values that glibc's dynamic thresholds reach in a process that frees large blocks."""


def disable_heap_trimming() -> None:
    """Allocate every block from the heap, and never shrink the heap."""
    if glibc := _load_glibc():
        glibc.mallopt(_MMAP_MAX, 0)
        glibc.mallopt(_TRIM_THRESHOLD, -1)


@contextmanager
def suspend_heap_trimming() -> Iterator[None]:
    """Disable heap trimming within the block, and then release the free memory."""
    disable_heap_trimming()
    try:
        yield
    finally:
        if glibc := _load_glibc():
            for setting, value in _DEFAULT_SETTINGS.items():
                glibc.mallopt(setting, value)
            glibc.malloc_trim(0)


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
