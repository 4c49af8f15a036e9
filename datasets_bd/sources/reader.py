"""List directories, archives and Parquet files, nested or not, as one flat list of files.

A zip is read in place. Members of other containers are copied to numbered files in a scratch
directory, so no name inside a container is ever used as a path on disk.
"""

import io
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any, cast

from datasets_bd.errors import DataError
from datasets_bd.options import ReadOptions
from datasets_bd.sources.exclusion import matches_path
from datasets_bd.sources.file import ARCHIVE_SUFFIX, IMAGE_SUFFIX, READ_ERRORS, Opener, SourceFile
from datasets_bd.sources.filenames import decode_filesystem_path, decode_zip_paths
from datasets_bd.sources.outputs import skip_output_images
from datasets_bd.sources.traversal import is_hidden_or_system_file, walk_directory

MAX_NESTING = 5
MAX_FILES = 2_000_000
MAX_FILE_BYTES = 2 * 10**9
MAX_UNPACKED_BYTES = 500 * 10**9

_Members = Iterator[tuple[str, int, Opener]]
"""Each member's name, size and opener."""


@dataclass
class SourceReader:
    """Lists sources, and keeps their archives open for as long as their files are read."""

    scratch_directory: Path
    archives: ExitStack
    read_options: ReadOptions
    excluded_paths: list[str] = field(default_factory=list)
    file_count: int = 0
    unpacked_bytes: int = 0
    scratch_file_count: int = 0

    def list_files(self, source: Path, name: str | None = None) -> Iterator[SourceFile]:
        """The files in `source`, without bdsweep's own images unless `source` is one."""
        files = self._list_all(
            source, decode_filesystem_path(name or source.name, self.read_options.encoding)
        )
        is_single_image = source.is_file() and IMAGE_SUFFIX.search(source.name)
        return files if is_single_image else skip_output_images(files)

    def _list_all(self, source: Path, name: str) -> Iterator[SourceFile]:
        if source.is_dir():
            for relative, entry in walk_directory(source):
                path = f"{name}/{decode_filesystem_path(relative, self.read_options.encoding)}"
                yield from self._list_disk_file(entry.path, path)
        elif not source.is_file():
            raise DataError(f"{source} does not exist. Check the path.")
        elif _is_archive_without_suffix(source):
            yield from self._list_archive(source, name, 1)
        else:
            yield from self._list_disk_file(str(source), name)

    def _list_disk_file(self, location: str, path: str) -> Iterator[SourceFile]:
        try:
            size = os.stat(location).st_size  # noqa: PTH116 (a Path for each file is slow)
        except OSError:
            size = 0  # a broken link, which is reported when it is read
        return self._list_entry(path, size, partial(_open_file, location), 0, location)

    def _list_entry(
        self, path: str, size: int, opener: Opener, depth: int, location: str | None = None
    ) -> Iterator[SourceFile]:
        """Yield the file itself, or its members if it is an archive or a Parquet file."""
        if any(matches_path(pattern, path) for pattern in self.read_options.exclude):
            self.excluded_paths.append(path)
        elif ARCHIVE_SUFFIX.search(path):
            yield from self._list_archive(
                Path(location or self._copy_to_scratch(opener)), path, depth + 1
            )
        elif path.lower().endswith(".parquet"):
            yield from self._list_parquet(Path(location or self._copy_to_scratch(opener)), path)
        else:
            yield self._create_file(path, size, opener, self.read_options.encoding)

    def _list_archive(self, location: Path, path: str, depth: int) -> Iterator[SourceFile]:
        if depth > MAX_NESTING:
            raise DataError(f"{path} is nested over {MAX_NESTING} archives deep. Unpack it first.")
        with _report_unpack_errors(path):
            members = (
                self._list_tar_members if tarfile.is_tarfile(location) else self._list_zip_members
            )
            for name, size, opener in members(location, path):
                parts = [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]
                if not any(map(is_hidden_or_system_file, parts)):
                    yield from self._list_entry("/".join([path, *parts]), size, opener, depth)

    def _list_zip_members(self, location: Path, path: str) -> _Members:
        archive = self.archives.enter_context(zipfile.ZipFile(location))
        members = sorted(archive.infolist(), key=lambda member: member.filename)
        self._count_unpacked_bytes(sum(member.file_size for member in members), path)
        for member, name in zip(
            members, decode_zip_paths(members, self.read_options.encoding), strict=True
        ):
            if member.flag_bits & 1:
                raise DataError(
                    f"{path} has a password. Unpack it yourself and pass the directory."
                )
            if not name.endswith(("/", "\\")):
                yield name, member.file_size, partial(archive.open, member)

    def _list_tar_members(self, location: Path, path: str) -> _Members:
        with tarfile.open(location) as archive, self._open_spool() as spool:
            if archive.next() is None:  # a download that is still all zeros reads as a tar
                raise tarfile.ReadError("it is empty")
            for member in archive:
                if not (member.isfile() or member.islnk() or member.issym()):
                    continue
                self._count_unpacked_bytes(member.size, path)
                name = decode_filesystem_path(member.name, self.read_options.encoding)
                try:
                    stream = archive.extractfile(member)
                except (KeyError, RecursionError):
                    yield name, 0, _raise_broken_link
                    continue
                if stream:
                    size, opener = spool.append_stream(stream)
                    self._count_unpacked_bytes(size - member.size, path)  # a link declares no size
                    yield name, size, opener

    def _list_parquet(self, location: Path, path: str) -> Iterator[SourceFile]:
        from datasets_bd.sources.parquet import read_parquet_members

        with _report_unpack_errors(path), self._open_spool() as spool:
            for path_suffix, data, class_names in read_parquet_members(location):
                self._count_unpacked_bytes(len(data), path)
                file = self._create_file(
                    path + path_suffix, *spool.append_stream(io.BytesIO(data)), None
                )
                yield replace(file, class_names=class_names) if class_names else file

    def _create_file(
        self, path: str, size: int, opener: Opener, encoding: str | None
    ) -> SourceFile:
        self.file_count += 1
        if self.file_count > MAX_FILES:
            raise DataError(f"The sources hold over {MAX_FILES:,} files. Pass a part of them.")
        return SourceFile(
            path, _raise_file_too_large if size > MAX_FILE_BYTES else opener, size, encoding
        )

    @contextmanager
    def _open_spool(self) -> Iterator["Spool"]:
        path = self._allocate_scratch_path()
        with path.open("wb") as output_file:
            yield Spool(path, output_file)

    def _copy_to_scratch(self, opener: Opener) -> Path:
        scratch_path = self._allocate_scratch_path()
        with opener() as stream, scratch_path.open("wb") as output_file:
            shutil.copyfileobj(stream, output_file)
        return scratch_path

    def _allocate_scratch_path(self) -> Path:
        self.scratch_file_count += 1
        return self.scratch_directory / str(self.scratch_file_count)

    def _count_unpacked_bytes(self, size: int, path: str) -> None:
        self.unpacked_bytes += size
        if self.unpacked_bytes > MAX_UNPACKED_BYTES:
            raise DataError(
                f"{path} unpacks to over {MAX_UNPACKED_BYTES // 10**9} GB. "
                "If that is right, unpack it yourself and pass the directory."
            )


@contextmanager
def open_reader(
    scratch_parent: Path | None = None, read_options: ReadOptions | None = None
) -> Iterator[SourceReader]:
    with TemporaryDirectory(prefix="scratch-", dir=scratch_parent) as scratch, ExitStack() as stack:
        yield SourceReader(Path(scratch), stack, read_options or ReadOptions())


@contextmanager
def _report_unpack_errors(path: str) -> Iterator[None]:
    try:
        yield
    except READ_ERRORS as error:
        raise DataError(
            f"Cannot unpack {path}: {error}. Download it again, or unpack it yourself. "
            "`bdsweep data add --exclude GLOB` leaves it out of a dataset."
        ) from error


def _open_file(location: str) -> IO[bytes]:
    return Path(location).open("rb")


def _raise_file_too_large() -> IO[bytes]:
    raise OSError(f"larger than the limit of {MAX_FILE_BYTES // 10**9} GB")


def _raise_broken_link() -> IO[bytes]:
    raise OSError("a link to a file that is not in the archive")


def _is_archive_without_suffix(source: Path) -> bool:
    """A download often loses its extension."""
    if ARCHIVE_SUFFIX.search(source.name) or IMAGE_SUFFIX.search(source.name):
        return False
    return os.access(source, os.R_OK) and (zipfile.is_zipfile(source) or tarfile.is_tarfile(source))


class Spool:
    """One scratch file that holds the members of a tar or Parquet file, for random access."""

    def __init__(self, path: Path, output_file: IO[bytes]) -> None:
        self._path, self._output_file = path, output_file

    def append_stream(self, stream: IO[bytes]) -> tuple[int, Opener]:
        """Append `stream`, and return its size and an opener for the stored bytes."""
        start = self._output_file.tell()
        shutil.copyfileobj(stream, self._output_file)
        self._output_file.flush()
        size = self._output_file.tell() - start
        return size, cast(Opener, partial(_FileRange, self._path, start, size))


class _FileRange(io.RawIOBase):
    """A byte range of a file, as a stream."""

    def __init__(self, path: Path, start: int, size: int) -> None:
        self._file, self._remaining_bytes = path.open("rb"), size
        self._file.seek(start)

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(memoryview(buffer)[: self._remaining_bytes])
        self._remaining_bytes -= count
        return count

    def read(self, size: int = -1) -> bytes:
        return super().read(self._remaining_bytes if size < 0 else min(size, self._remaining_bytes))

    def close(self) -> None:
        self._file.close()
