"""A directory on a disk or in an object store, with atomic file writes."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from analysis.errors import RunError
from datasets_bd.system.atomic import write_atomically

_guards: dict[str, Callable[[str], None]] = {}


@dataclass(frozen=True)
class Directory:
    """A local or S3 directory.

    It holds only its address and no credentials, so it can be sent to another machine.
    """

    address: str

    @classmethod
    def from_address(cls, address: str | os.PathLike[str]) -> "Directory":
        """Return the directory at a path or an ``s3://bucket/prefix``. It need not exist yet."""
        text = os.fspath(address)
        if "://" not in text:
            return cls(str(Path(text).expanduser().resolve()))
        if not text.startswith("s3://") or "@" in text or "?" in text:
            raise RunError(
                "A run is a path or a plain s3://bucket/prefix. Credentials and endpoints go in "
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
            )
        return cls(text.rstrip("/"))

    def __truediv__(self, name: str) -> "Directory":
        return Directory(f"{self.address}/{name}")

    def __str__(self) -> str:
        return self.address

    @property
    def is_local(self) -> bool:
        return not self.address.startswith("s3://")

    def exists(self, name: str) -> bool:
        return bool(
            self._file_system.get_file_info(self._get_path(name)).type != fs.FileType.NotFound
        )

    def list_files(self) -> list[str]:
        """Return the relative paths of all files under this directory, sorted."""
        root = self._get_path("")
        file_infos = self._file_system.get_file_info(
            fs.FileSelector(root, allow_not_found=True, recursive=True)
        )
        return sorted(info.path[len(root) + 1 :] for info in file_infos if info.is_file)

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return bytes(file.read())

    def open(self, name: str) -> pa.NativeFile:
        """Open a file for reading. Only the byte ranges that are read are downloaded."""
        return self._file_system.open_input_file(self._get_path(name))

    def write(self, name: str, data: bytes) -> None:
        with self.writing(name) as path:
            path.write_bytes(data)

    def download(self, name: str, path: Path) -> None:
        fs.copy_files(self._get_path(name), str(path), source_filesystem=self._file_system)

    def upload(self, name: str, path: Path) -> None:
        if not self.is_local:
            self.check_writable(name)
            fs.copy_files(str(path), self._get_path(name), destination_filesystem=self._file_system)
            return
        with self.writing(name) as partial_path:
            fs.copy_files(str(path), str(partial_path))

    @contextmanager
    def reading(self, name: str) -> Iterator[Path]:
        """Yield a local path with the file's content, for libraries that memory-map files."""
        if self.is_local:
            yield Path(self._get_path(name))
            return
        with tempfile.TemporaryDirectory() as temporary_directory:
            self.download(name, Path(temporary_directory, "file"))
            yield Path(temporary_directory, "file")

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yield a local path to write. It replaces `name` only if the block raises no exception."""
        if not self.is_local:
            with tempfile.TemporaryDirectory() as temporary_directory:
                yield Path(temporary_directory, "file")
                self.upload(name, Path(temporary_directory, "file"))
            return
        with write_atomically(Path(self._get_path(name))) as partial_path:
            yield partial_path
            self.check_writable(name)

    @contextmanager
    def guard_writes(self, guard: Callable[[str], None]) -> Iterator[None]:
        """Call `guard` before this process modifies anything under the directory.

        `guard` receives the relative path, and raises to prevent the change.
        """
        _guards[self.address] = guard
        try:
            yield
        finally:
            del _guards[self.address]

    def check_writable(self, name: str = "") -> None:
        target = f"{self.address}/{name}"
        for address, guard in _guards.copy().items():
            if target.startswith(f"{address}/"):
                guard(target.removeprefix(f"{address}/"))

    def delete(self, name: str) -> None:
        self.check_writable(name)
        with suppress(FileNotFoundError):
            self._file_system.delete_file(self._get_path(name))

    def delete_recursively(self) -> None:
        """Delete this directory and its contents."""
        self.check_writable()
        with suppress(FileNotFoundError):
            self._file_system.delete_dir(self._get_path(""))

    @property
    def _file_system(self) -> fs.FileSystem:
        return (
            fs.LocalFileSystem()
            if self.is_local
            else _get_s3_file_system(self._get_path("").partition("/")[0])
        )

    def _get_path(self, name: str) -> str:
        return f"{self.address.removeprefix('s3://')}/{name}".rstrip("/")


@cache
def _get_s3_file_system(bucket: str) -> fs.FileSystem:
    # By default, the AWS SDK queries the instance metadata service for a region and a role.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    endpoint = os.environ.get("AWS_ENDPOINT_URL")
    region = _resolve_region(endpoint or "https://s3.amazonaws.com", bucket)
    return fs.S3FileSystem(
        region=region, endpoint_override=endpoint, connect_timeout=5, request_timeout=60
    )


def _resolve_region(endpoint: str, bucket: str) -> str | None:
    """Return the region of `bucket`, or None to let the SDK choose.

    S3 reports the region even when it rejects the request. pyarrow's `resolve_s3_region` is not
    used because it accepts no endpoint.
    """
    import httpx

    with suppress(httpx.HTTPError, httpx.InvalidURL):
        response = httpx.head(f"{endpoint.rstrip('/')}/{bucket}", timeout=5)
        return str(response.headers.get("x-amz-bucket-region", "")) or None
    return None
