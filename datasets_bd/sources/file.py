"""A source file, which may be in a directory, an archive or a Parquet file."""

import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import IO

from datasets_bd.errors import DataError, EncodingError
from datasets_bd.sources.text import decode_text

MAX_TEXT_BYTES = 200 * 10**6

Opener = Callable[[], IO[bytes]]
ClassNamesByColumn = Mapping[str, Sequence[str]]
"""The class names in order of id, by the heading of the column that holds the ids."""

IMAGE_EXTENSIONS = "jpe?g|jfif|png|webp|bmp|tiff?|hei[cf]|gif|avif"
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar|tgz|tbz2|txz|tar\.(gz|bz2|xz))$", re.IGNORECASE)
IMAGE_SUFFIX = re.compile(rf"\.({IMAGE_EXTENSIONS})$", re.IGNORECASE)
_TEXT_SUFFIX = re.compile(r"\.(txt|csv|tsv|ya?ml|jsonl?|xml|md)$", re.IGNORECASE)
_IMAGE_MAGIC = re.compile(
    rb"\xff\xd8\xff|\x89PNG|RIFF....WEBP|BM....\0\0\0\0|II[*+]\0|MM\0[*+]|GIF8"
    rb"|....ftyp(hei[cxms]|hev[cx]|mif1|avif)",
    re.DOTALL,
)
READ_ERRORS = (
    *(OSError, EOFError, RuntimeError, UnicodeError),
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError),
)


@dataclass(frozen=True, slots=True)
class SourceFile:
    path: str
    """The path in the source, starting with the source's name. Archives count as directories."""
    open: Opener
    size: int = 0
    encoding: str | None = None
    """The encoding that the user gave for text, if it is not UTF-8."""
    split_name: str | None = None
    """The split that a Hugging Face dataset assigns the file to."""
    class_names: ClassNamesByColumn | None = field(default=None, compare=False)
    """For a table, the names of its `ClassLabel` columns."""

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def directory(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def stem(self) -> str:
        return self.name.rpartition(".")[0] or self.name

    def read_bytes(self, limit: int | None = None) -> bytes:
        """Read up to `limit` bytes. The message of a DataError is only the reason."""
        try:
            with self.open() as stream:
                return stream.read(-1 if limit is None else limit)
        except READ_ERRORS as error:
            raise DataError(getattr(error, "strerror", None) or str(error)) from error

    def read_text(self) -> str:
        try:
            if self.size > MAX_TEXT_BYTES:
                raise DataError(f"it is over the limit of {MAX_TEXT_BYTES // 10**6} MB for text")
            data = self.read_bytes()
            return decode_text(data, self.encoding)
        except UnicodeError as error:
            examples = ("utf-16", "utf-16-le") if b"\0" in data else ("cp1252", "utf-8")
            raise EncodingError(
                f"{self.path} is not {self.encoding or 'UTF-8'} text ({error}). Save it as UTF-8, "
                "or give the --encoding that all text files of the source use, for example:",
                encoding=next(example for example in examples if example != self.encoding),
            ) from error
        except DataError as error:
            raise DataError(f"Cannot read {self.path}: {error}. Replace it.") from error

    def read_ascii_prefix(self, limit: int) -> bytes:
        """Read up to `limit` bytes, for an ASCII pattern that must also match a UTF-16 file."""
        return self.read_bytes(limit).replace(b"\0", b"")

    def is_image(self) -> bool:
        """Whether the extension or the magic number is that of an image."""
        if IMAGE_SUFFIX.search(self.path):
            return True
        try:
            return not _TEXT_SUFFIX.search(self.path) and bool(
                _IMAGE_MAGIC.match(self.read_bytes(16))
            )
        except DataError:
            return True  # so that it is reported as unreadable
