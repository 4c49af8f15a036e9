"""Keep a build on disk for as long as any process uses it, and delete it afterwards.

A lease is a locked file, `leases/BUILD-ID.lock`. The operating system unlocks it when its process
ends, so a file that can be locked was left by a killed process and protects nothing.
"""

import os
import shutil
import uuid
import weakref
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from datasets_bd.errors import DataError, ReadOnlyError
from datasets_bd.store.records import (
    RECORD_FILENAME,
    get_home_directory,
    has_record,
    lock_record,
    parse_record,
)

if TYPE_CHECKING:
    from filelock import BaseFileLock

_active_leases: "weakref.WeakValueDictionary[tuple[int, Path], BuildLease]" = (
    weakref.WeakValueDictionary()
)


class BuildLease:
    """Protects a build directory until this object is garbage-collected. Use `acquire_lease`."""

    def __init__(self, build_directory: Path) -> None:
        from filelock import FileLock

        self._build = build_directory
        path = get_home_directory() / "leases" / f"{build_directory.name}-{uuid.uuid4().hex}.lock"
        # A store that cannot be written to can still be read, without this protection.
        with suppress(ReadOnlyError, PermissionError), lock_record(build_directory.parent.name):
            path.parent.mkdir(exist_ok=True)
            lock = FileLock(path, thread_local=False)
            lock.acquire()
            weakref.finalize(self, _release_lease, lock, os.getpid())

    def __reduce__(self) -> tuple[object, tuple[Path]]:
        """The process that unpickles a lease takes its own."""
        return acquire_lease, (self._build,)


def acquire_lease(build_directory: Path) -> BuildLease:
    """Return this process's lease on `build_directory`. It is shared, as each keeps a file open."""
    key = os.getpid(), build_directory
    build_lease = _active_leases[key] = _active_leases.get(key) or BuildLease(build_directory)
    return build_lease


def delete_unused_builds() -> None:
    """Delete every build that is neither current nor leased, and what killed processes left."""
    for dataset_directory in get_home_directory().glob("datasets/*/"):
        with suppress(DataError, OSError):  # a read-only store, or a newer format
            if _list_stale_builds(dataset_directory) or not has_record(dataset_directory.name):
                _delete_unleased_builds(dataset_directory)


def _delete_unleased_builds(dataset_directory: Path) -> None:
    with lock_record(dataset_directory.name):
        for build_directory in _list_stale_builds(dataset_directory):
            if not _is_leased(build_directory):
                shutil.rmtree(build_directory, ignore_errors=True)
        if not has_record(dataset_directory.name):
            dataset_directory.rmdir()  # fails while it holds a leased build


def _list_stale_builds(dataset_directory: Path) -> list[Path]:
    """List the builds other than the current one. Empty while the record is corrupt."""
    record = parse_record(dataset_directory / RECORD_FILENAME)
    if record is None and has_record(dataset_directory.name):
        return []
    return [
        build_directory
        for build_directory in dataset_directory.glob("*/")
        if not (record and build_directory.name == record.build)
    ]


def _is_leased(build_directory: Path) -> bool:
    from filelock import FileLock, Timeout

    for path in get_home_directory().glob(f"leases/{build_directory.name}-*.lock"):
        lock = FileLock(path, blocking=False)
        try:
            lock.acquire()
        except Timeout:
            return True
        _release_lease(lock, os.getpid())
    return False


def _release_lease(lock: "BaseFileLock", owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # a forked child must not end its parent's lease
        lock.release()
        with suppress(OSError):
            Path(lock.lock_file).unlink()
