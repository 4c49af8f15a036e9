"""Content-addressed input files, and their transfer to other machines."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from datasets_bd.store.records import get_home_directory
from datasets_bd.system.atomic import write_atomically


class FileStore(Protocol):
    """A directory that every machine can access, in which writes are atomic."""

    def exists(self, name: str) -> bool: ...
    def read(self, name: str) -> bytes: ...
    def write(self, name: str, data: bytes) -> None: ...
    def delete(self, name: str) -> None: ...
    def download(self, name: str, path: Path) -> None: ...
    def reading(self, name: str) -> AbstractContextManager[Path]: ...
    def writing(self, name: str) -> AbstractContextManager[Path]: ...


@dataclass(frozen=True)
class Blob:
    name: str
    """A hash of the content, and a suffix."""
    path: Path
    """The file's path on the machine that planned the sweep."""

    @classmethod
    def from_bytes(cls, data: bytes, suffix: str) -> "Blob":
        name = hashlib.sha256(data).hexdigest() + suffix
        if not get_cache_path(name).exists() or get_cache_path(name).read_bytes() != data:
            with write_with_lock(get_cache_path(name)) as temporary_path:
                temporary_path.write_bytes(data)
        return cls(name, get_cache_path(name))

    def fetch_from(self, store: FileStore) -> "Blob":
        """Return this blob with a local path. Of concurrent callers, only one downloads it."""
        path = get_cache_path(self.name)
        with FileLock(f"{path}.lock"):
            if not path.exists():
                with write_with_lock(path) as temporary_path:
                    store.download(self.name, temporary_path)
        return Blob(self.name, path)


def get_cache_path(name: str) -> Path:
    return get_home_directory() / "blobs" / Path(name).name


def compute_fingerprint(*parts: object) -> str:
    """Return a short, stable hash of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def write_with_lock(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` on success. A lock serialises writers."""
    with FileLock(f"{path}.draft.lock"), write_atomically(path, locked=True) as temporary_path:
        yield temporary_path
