"""Recognise bdsweep's own outputs inside a source, so that they never become images or labels.

They are recognised by content, so the rules also hold after a move or inside an archive.
"""

import hashlib
import json
import re
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

from datasets_bd.errors import DataError
from datasets_bd.sources.file import SourceFile
from datasets_bd.store.records import get_home_directory

PNG_TEXT = ("Software", "bdsweep")
"""The keyword and value of the text chunk in an activation map."""

MODEL_MANIFEST, MODEL_TENSORS, MODEL_CARD = "bdsweep-model.json", "model.safetensors", "README.md"
"""The files of an exported model's directory, which the first one marks."""

_MAP_NAME = re.compile(r"-[0-9a-f]{10}\.png$")
_TABLE_HEADER = re.compile(
    rb"\W*path\W+(predicted\W+confidence\W+(p_|error)|label\W+suggested\W+reason\W)"
)
_REPORT_MANIFEST = "bdsweep-report.json"
_OUTPUTS_BY_MARKER = {
    "results.arrow": re.compile(r"cells/[^/]+/[^/]+\.json|time-spent\.json"),  # a run
    "manifest.arrow": re.compile(r"(classes|copies)-\d+\.png"),  # a dataset's contact sheets
    MODEL_MANIFEST: re.compile(re.escape(MODEL_MANIFEST)),
}
"""By the name of a file that marks an output directory, the relative paths of the outputs."""


def is_output_table(file: SourceFile) -> bool:
    """Whether `predict` or `data check` wrote it, even if it has been saved again since."""
    return bool(_TABLE_HEADER.match(file.read_ascii_prefix(200)))


def remove_outputs(files: list[SourceFile]) -> list[SourceFile]:
    """Remove the files of reports, runs and stored datasets, from `files` in any order."""
    report_paths = {path for file in files for path in _read_report_paths(file)}
    markers = [file for file in files if file.name in _OUTPUTS_BY_MARKER]
    patterns = {f"{file.directory}/": _OUTPUTS_BY_MARKER[file.name] for file in markers}

    def is_marked(path: str) -> bool:
        starts = (separator.end() for separator in re.finditer("/", path))
        return any(path[:i] in patterns and patterns[path[:i]].fullmatch(path, i) for i in starts)

    return [f for f in files if not (f.path in report_paths or (patterns and is_marked(f.path)))]


def skip_output_images(files: Iterable[SourceFile]) -> Iterator[SourceFile]:
    """Skip activation maps, and the figures that follow a report's manifest, while streaming."""
    report_paths: set[str] = set()
    for file in files:
        report_paths.update(_read_report_paths(file))
        if not (file.path in report_paths or _is_activation_map(file)):
            yield file


def get_receipt_path(sha256: str) -> Path:
    """The empty file which records that bdsweep wrote an output with this hexadecimal hash."""
    return get_home_directory() / "outputs" / sha256


def _read_report_paths(file: SourceFile) -> list[str]:
    """The paths that a report's manifest lists. Empty for any other file."""
    if file.name != _REPORT_MANIFEST:
        return []
    try:
        return [f"{file.directory}/{name}" for name in json.loads(file.read_bytes())["files"]]
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{file.path} is damaged, so the figures of that report cannot be told from images. "
            "Move the report out of the source, or write it again with `bdsweep report`."
        ) from error


def _is_activation_map(file: SourceFile) -> bool:
    """A map from bdsweep 0.2 has no text chunk, and is known by its 2:1 shape and its receipt."""
    if not _MAP_NAME.search(file.path):
        return False
    try:
        header = file.read_bytes(100)
        if "\0".join(PNG_TEXT).encode() in header:
            return True
        width, height = struct.unpack_from(">II", header, 16)
        return (
            width == 2 * height
            and get_receipt_path(hashlib.sha256(file.read_bytes()).hexdigest()).exists()
        )
    except (DataError, struct.error):
        return False
