"""Write files atomically, so that a killed writer never leaves a partial file."""

import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PARTIAL_SUFFIX = ".partial"
"""The suffix of a file that is still being written."""


@contextmanager
def write_atomically(path: Path, *, locked: bool = False) -> Iterator[Path]:
    """Yield a temporary path to write. It replaces `path` if the block exits without an error.

    Pass `locked` if the caller holds a lock on `path`. The temporary file then has a fixed name, so
    the next write deletes one that a killed process left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name if locked else uuid.uuid4().hex}{PARTIAL_SUFFIX}")
    try:
        temporary_path.unlink(missing_ok=True)
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        yield temporary_path
        # safetensors writes with mode 0600, whatever the umask.
        if temporary_path.stat().st_mode != mode:
            temporary_path.chmod(mode)
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        _replace_with_retry(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def _replace_with_retry(temporary_path: Path, path: Path) -> None:
    """Retry on Windows, which cannot replace a file while another process has it open."""
    try:
        temporary_path.replace(path)
    except PermissionError:
        import tenacity  # deferred, because it imports asyncio

        tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(PermissionError),
            wait=tenacity.wait_fixed(0.05),
            stop=tenacity.stop_after_attempt(100 if sys.platform == "win32" else 1),
            reraise=True,
        )(temporary_path.replace, path)
