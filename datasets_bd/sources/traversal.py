"""List the files under a directory, and fingerprint them to detect changes."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from datasets_bd.errors import DataError
from datasets_bd.store.records import get_home_directory

_SYSTEM_NAMES = {"__macosx", "thumbs.db", "desktop.ini", "$recycle.bin", "@eadir", "lost+found"}


def is_hidden_or_system_file(name: str) -> bool:
    """Whether the file or directory `name` is hidden, or was created by an operating system."""
    return (name.startswith(".") and name not in (".", "..")) or name.casefold() in _SYSTEM_NAMES


def walk_directory(directory: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each file with its relative path, in name order. Follows symlinks, except cycles.

    Skips the runs and prepared datasets that bdsweep wrote inside `directory`.
    """
    home_path = str(get_home_directory().resolve())

    def visit_directory(
        path: str, prefix: str, ancestors: tuple[str, ...]
    ) -> Iterator[tuple[str, os.DirEntry[str]]]:
        real_path = os.path.realpath(path)
        if real_path in ancestors or (ancestors and real_path == home_path):
            return
        try:
            with os.scandir(path) as listing:
                children = sorted(listing, key=lambda child: child.name)
        except OSError as error:
            raise DataError(f"Cannot list {path}: {error.strerror}. Check its access.") from error
        if ancestors and any(child.name == "results.arrow" for child in children):
            return
        for child in children:
            if is_hidden_or_system_file(child.name):
                continue
            if child.is_dir():
                yield from visit_directory(
                    child.path, f"{prefix}{child.name}/", (*ancestors, real_path)
                )
            elif child.is_file() or child.is_symlink():
                yield prefix + child.name, child

    return visit_directory(str(directory), "", ())


def compute_fingerprint(sources: Sequence[Path]) -> str:
    """Hash every file's name, size and timestamps. No file is opened."""
    digest = hashlib.sha256()
    for source in sources:
        for name, file in walk_directory(source) if source.is_dir() else [("", source)]:
            try:
                stat = file.stat()
                state = f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
            except OSError:
                state = "broken link"
            digest.update(os.fsencode(f"{name}\0{state}\0"))
    return digest.hexdigest()
