"""Decode file names, so that names that differ as bytes also differ as text."""

import os
import re
import unicodedata
import zipfile

from datasets_bd.errors import DataError

ESCAPE = re.compile(r"%[89A-F][0-9A-F]")
"""Matches a percent-escaped byte in a name whose encoding is unknown."""

_UTF8_FLAG = 0x800


def decode_filesystem_path(name: str, encoding: str | None) -> str:
    """Decode a path from a directory or a tar archive."""
    parts = os.fsencode(name).split(b"/")
    return "/".join(_decode_name(part, "utf-8" if _is_utf8(part) else encoding) for part in parts)


def decode_zip_paths(members: list[zipfile.ZipInfo], encoding: str | None) -> list[str]:
    """Decode the members' paths. macOS and Info-ZIP write UTF-8 without setting the UTF-8 flag."""
    raw_names = {
        m: m.orig_filename.encode("cp437") for m in members if not m.flag_bits & _UTF8_FLAG
    }
    if encoding is None and all(map(_is_utf8, raw_names.values())):
        encoding = "utf-8"
    return [
        _decode_name(raw_names[m], encoding)
        if m in raw_names
        else unicodedata.normalize("NFC", m.filename)
        for m in members
    ]


def _decode_name(name: bytes, encoding: str | None) -> str:
    if name.isascii():
        return name.decode()
    if encoding is None:
        # The second byte of a Japanese or Chinese character can look like a letter or a backslash.
        return re.sub(rb"[\x80-\xff][@-~]?", lambda match: _percent_escape(match[0]), name).decode()
    try:
        return unicodedata.normalize("NFC", name.decode(encoding))
    except UnicodeError as error:
        raise DataError(
            f"The file name {_decode_name(name, None)} is not in {encoding}. Give another "
            "--encoding."
        ) from error


def _percent_escape(data: bytes) -> bytes:
    return b"".join(b"%%%02X" % byte for byte in data)


def _is_utf8(name: bytes) -> bool:
    return name.decode(errors="replace").encode() == name
