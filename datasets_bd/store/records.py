"""The directory layout of the store, and the record of each prepared dataset.

    datasets/NAME/record.json    the dataset's metadata and current build
    datasets/NAME/spare.json     a backup, which restores a corrupt record
    datasets/NAME/BUILD/         manifest.arrow, thumbnails.arrow, signatures.arrow,
                                 keypoints.bin, source-index.npz, pixels-SIZE.npy

Writers hold the name's lock. A build is complete before the record points to it, and the record
is replaced atomically, so readers need not wait and a killed writer leaves the last build intact.
"""

import json
import logging
import os
import re
import shlex
import shutil
import unicodedata
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from platformdirs import user_data_path

from datasets_bd.errors import CorruptDatasetError, DataError, ReadOnlyError, format_byte_count
from datasets_bd.options import ReadOptions, TaskKind
from datasets_bd.store.migration import migrate_record_fields
from datasets_bd.system.atomic import write_atomically

FORMAT_VERSION = 4

READER_VERSION = 2
"""Increment when a change reads or groups a source differently. Each source is then reread once."""


@dataclass(frozen=True)
class DatasetOrigin:
    """A dataset's sources and read options: everything needed to prepare it again."""

    sources: tuple[str, ...]
    derived: tuple[str, ...] = ()
    reading: ReadOptions = field(default_factory=ReadOptions)
    layout: str | None = None
    """The built-in dataset whose classes and label rule apply."""
    synthetic: bool = False

    @property
    def paths(self) -> list[Path]:
        return [Path(source) for source in self.sources + self.derived]

    @property
    def input_paths(self) -> list[Path]:
        """`paths`, plus the `--labels` file unless that is a name inside one of them."""
        labels = Path(self.reading.labels or "")
        return [*self.paths, labels] if labels.is_absolute() else self.paths

    @property
    def missing_paths(self) -> list[str]:
        """The `input_paths` that no longer exist."""
        return [str(path) for path in self.input_paths if not path.exists()]

    def shorten_path(self, file_path: str) -> str:
        """Return a file's manifest path, which has the source's name only if there are several."""
        return file_path.partition("/")[2] if len(self.sources + self.derived) == 1 else file_path

    def format_add_command(self, name: str) -> str:
        """Return the `data add` command that stores this origin under `name`."""
        derived = [argument for source in self.derived for argument in ("--derived", source)]
        arguments = [name, *self.sources, *derived, *self.reading.to_cli_arguments()]
        return f"bdsweep data add {shlex.join(arguments)}"


@dataclass(frozen=True)
class DatasetRecord:
    name: str
    named: bool
    """The user chose the name; otherwise it is a path's stem."""
    origin: DatasetOrigin
    fingerprint: str
    build: str
    content: str
    classes: list[str]
    images: int
    audit: dict[str, int]
    notes: list[str]
    read_as: str | None = None
    """How the source was read. None if that is unknown, until the source has been reread."""
    white: int | None = None
    """The white level of its 16-bit images, if it has any."""
    depth_conflict: str | None = None
    """The error for training if those mix bit depths. Empty if they do not, None if unchecked."""
    reader_version: int = 0
    """The `READER_VERSION` that last read the source."""
    corrections_stamp: str = ""
    """The `compute_stamp` of the corrections that the build was made with. Empty if unknown."""
    removed_images: list[list[str]] = field(default_factory=list)
    """The digest, source label and path of each file that corrections leave out."""
    task_kind: TaskKind = "multiclass"
    disagreements: dict[str, str] = field(default_factory=dict)
    """The votes for each image whose annotators disagree, by its manifest path."""

    @property
    def directory(self) -> Path:
        return get_dataset_directory(self.name) / self.build


def get_home_directory() -> Path:
    """Return `BDSWEEP_HOME`, or else the platform's user data directory."""
    configured_path = os.environ.get("BDSWEEP_HOME")
    return (
        Path(configured_path).expanduser().absolute()
        if configured_path
        else user_data_path("bdsweep")
    )


def is_valid_name(text: str) -> bool:
    """Whether `text` is a valid dataset name, which is a directory name on every platform."""
    match = re.fullmatch(r'[^\x00-\x1f\ud800-\udfff/\\:*?"<>|.][^\x00-\x1f/\\:*?"<>|]*', text)
    return match is not None and len(os.fsencode(text)) <= 200


def slugify(text: str, extra_characters: str = "") -> str:
    """Replace each run of characters with `-`, but for words and `extra_characters`.

    Unlike `\\w`, this keeps the combining marks and joiners that scripts such as Bengali need.
    """
    allowed = f"_\u200c\u200d{extra_characters}"
    kept = (c if c in allowed or unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return "-".join("".join(kept).split())


def get_dataset_directory(name: str) -> Path:
    return get_home_directory() / "datasets" / name


@contextmanager
def acquire_lock(name: str) -> Iterator[None]:
    """Hold the inter-process lock `name` during the block, waiting for it if necessary."""
    from filelock import FileLock

    with ExitStack() as stack:
        try:
            (get_home_directory() / "locks").mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(get_home_directory() / "locks" / f"{name}.lock"))
        except OSError as error:
            raise ReadOnlyError(
                f"Cannot write to {get_home_directory()}: {error.strerror}. "
                "Set BDSWEEP_HOME to a writable directory."
            ) from error
        yield


def require_disk_space(required_bytes: int, purpose: str) -> None:
    free_bytes = shutil.disk_usage(get_home_directory()).free
    if required_bytes > free_bytes:
        raise DataError(
            f"{purpose} needs {format_byte_count(required_bytes)}, and {get_home_directory()} has "
            f"{format_byte_count(free_bytes)} free. Free some space, or set BDSWEEP_HOME to a "
            "larger disk."
        )


RECORD_FILENAME, BACKUP_FILENAME = "record.json", "spare.json"

_log = logging.getLogger(__name__)


def lock_record(name: str) -> AbstractContextManager[None]:
    """Held briefly to change which builds are needed. The dataset's lock may be held for hours."""
    return acquire_lock(f".{name}")


def has_record(name: str) -> bool:
    return is_valid_name(name) and any(
        (get_dataset_directory(name) / filename).exists()
        for filename in (RECORD_FILENAME, BACKUP_FILENAME)
    )


def list_dataset_names() -> list[str]:
    return sorted(
        filter(
            has_record, (directory.name for directory in get_home_directory().glob("datasets/*"))
        )
    )


def list_records() -> Iterator[DatasetRecord]:
    """Yield every readable record, and log a warning for each of the others."""
    for name in list_dataset_names():
        try:
            if record := read_record(name):
                yield record
        except DataError as error:
            _log.warning("%s", error)


def read_record(name: str) -> DatasetRecord | None:
    """Return the record of `name`, if any. The record and its backup restore each other."""
    if not has_record(name):
        return None
    path, backup_path = (
        get_dataset_directory(name) / RECORD_FILENAME,
        get_dataset_directory(name) / BACKUP_FILENAME,
    )
    record = parse_record(path)
    if record is None or record != parse_record(backup_path):
        with suppress(ReadOnlyError), lock_record(name):
            if intact_record := parse_record(path):
                _write_record_file(intact_record, backup_path)
            elif intact_record := parse_record(backup_path):
                _log.warning("%s is damaged or missing. Restoring it from its backup.", path)
                _write_record_file(intact_record, path)
        record = parse_record(path) or parse_record(backup_path)
    if record is None and has_record(name):
        raise CorruptDatasetError(f"{path} is damaged. Run `bdsweep data add {name} SOURCE` again.")
    return record


def read_intact_record(name: str) -> DatasetRecord | None:
    """Like `read_record`, but return None if both the record and its backup are corrupt."""
    try:
        return read_record(name)
    except CorruptDatasetError:
        return None


def parse_record(path: Path) -> DatasetRecord | None:
    """Return the record in `path`, or None if the file is corrupt or missing."""
    try:
        fields = json.loads(path.read_bytes())
        version = int(fields.pop("format_version"))
        if version <= FORMAT_VERSION:
            fields = migrate_record_fields(fields, version)
            origin = fields.pop("origin")
            origin |= {key: tuple(origin[key]) for key in ("sources", "derived")}
            origin["reading"] = ReadOptions(**origin["reading"])
            fields["name"] = path.parent.name
            record = DatasetRecord(origin=DatasetOrigin(**origin), **fields)
            return record if record.build.isalnum() else None
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return None
    raise DataError(
        f"{path} is in format {version}, and this bdsweep reads up to {FORMAT_VERSION}. Upgrade it."
    )


def write_record(record: DatasetRecord) -> None:
    with lock_record(record.name):
        for filename in (RECORD_FILENAME, BACKUP_FILENAME):
            _write_record_file(record, get_dataset_directory(record.name) / filename)


def delete_record(name: str) -> None:
    with lock_record(name):
        for filename in (BACKUP_FILENAME, RECORD_FILENAME):
            (get_dataset_directory(name) / filename).unlink(missing_ok=True)


def _write_record_file(record: DatasetRecord, path: Path) -> None:
    with write_atomically(path, locked=True) as temporary_path:
        temporary_path.write_text(
            json.dumps({"format_version": FORMAT_VERSION, **asdict(record)}, indent=1)
        )
