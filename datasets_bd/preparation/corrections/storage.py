"""Store the user's label corrections. They belong to images, and not to a dataset's name.

    corrections/index.json           every correction, oldest first
    corrections/snapshots/ID.json    the images and source labels of a dataset that was reviewed

`matching` decides which of them apply to a dataset.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

from datasets_bd.errors import DataError
from datasets_bd.options import TaskKind
from datasets_bd.store.records import acquire_lock, get_home_directory
from datasets_bd.system.atomic import write_atomically

FORMAT_VERSION = 2


class SourceImage(NamedTuple):
    """An image file as its source gives it, before any correction."""

    digest: str
    """The SHA-256 of the file, in hexadecimal."""
    label: str
    path: str


@dataclass(frozen=True)
class Correction:
    digest: str
    source_label: str
    path: str
    """The file's path in the reviewed dataset. It distinguishes identical files."""
    label: str | None
    """The label that the user confirmed, which may be `source_label`. None drops the file."""
    snapshot_id: str
    retained_labels: tuple[str, ...] = ()
    """For a dropped file, the source label of each identical file that was not dropped."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "retained_labels", tuple(self.retained_labels))


@dataclass(frozen=True)
class LabelSnapshot:
    digests: dict[str, list[str]]
    """The shortened digests of a dataset's images, by source label."""
    label_source: str | None = None
    """Identifies the `labels` and `label_column` options. None if they are unknown."""
    positive_class: str | None = None
    task_kind: TaskKind = "multiclass"

    def to_json(self) -> dict[str, Any]:
        """Omit the default `task_kind`, as the ids of stored snapshots do not cover it."""
        return {k: v for k, v in vars(self).items() if (k, v) != ("task_kind", "multiclass")}

    def compute_id(self) -> str:
        return _hash_json(self.to_json())

    def list_digests(self) -> set[str]:
        return set[str]().union(*self.digests.values())


def shorten_digest(digest: str) -> str:
    return digest[:16]


def compute_stamp(corrections: Iterable[Correction]) -> str:
    """A hash that changes whenever any correction does."""
    return _hash_json([*map(vars, corrections)])


def get_index_path() -> Path:
    return get_home_directory() / "corrections" / "index.json"


def lock_corrections() -> AbstractContextManager[None]:
    """Held briefly, from `read_index` to `write_corrections`. No dataset's lock has this name."""
    return acquire_lock("..corrections")


def read_corrections() -> list[Correction]:
    """Return every correction, after migrating any that are not in the index yet."""
    if not list_unmigrated_files():
        return read_index()
    from datasets_bd.preparation.corrections.migration import migrate_corrections

    return migrate_corrections()


def list_unmigrated_files() -> list[Path]:
    return list(get_home_directory().glob("datasets/*/corrections.json"))


def read_index() -> list[Correction]:
    return parse_corrections(get_index_path())


def parse_corrections(
    path: Path, parse_row: Callable[[dict[str, Any]], Correction] = lambda row: Correction(**row)
) -> list[Correction]:
    """Read the corrections in `path`, or none if the file does not exist."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] <= FORMAT_VERSION:
            return [parse_row(row) for row in stored["corrections"]]
    except FileNotFoundError:
        return []
    except (ValueError, KeyError, TypeError) as error:
        raise DataError(
            f"{path} is damaged. Delete it, and give your reviews to `bdsweep data correct` again."
        ) from error
    raise DataError(f"{path} was written by a newer bdsweep. Upgrade to read it.")


def read_snapshot(snapshot_id: str, corrections: Sequence[Correction]) -> LabelSnapshot:
    """Read the snapshot of `corrections`. If it is missing, build one from their own images."""
    with suppress(OSError, ValueError, TypeError):
        snapshot = LabelSnapshot(**json.loads(_get_snapshot_path(snapshot_id).read_bytes()))
        if snapshot.compute_id() == snapshot_id:
            return snapshot
    from datasets_bd.preparation.corrections.migration import merge_corrections

    for snapshot in merge_corrections([])[1]:  # a read-only home cannot store them
        if snapshot.compute_id() == snapshot_id:
            return snapshot
    digests: dict[str, list[str]] = {}
    for correction in corrections:
        digests.setdefault(correction.source_label, []).append(shorten_digest(correction.digest))
    return LabelSnapshot(digests)


def write_corrections(
    corrections: Sequence[Correction], new_snapshots: Iterable[LabelSnapshot]
) -> None:
    """Replace the index, and delete unreferenced snapshots. The caller holds `lock_corrections`."""
    for snapshot in new_snapshots:
        with write_atomically(
            _get_snapshot_path(snapshot.compute_id()), locked=True
        ) as temporary_path:
            temporary_path.write_text(json.dumps(snapshot.to_json()))
    stored = {"format_version": FORMAT_VERSION, "corrections": [*map(asdict, corrections)]}
    with write_atomically(get_index_path(), locked=True) as temporary_path:
        temporary_path.write_text(json.dumps(stored, indent=1))
    referenced_ids = {correction.snapshot_id for correction in corrections}
    for path in get_index_path().parent.glob("snapshots/*.json"):
        if path.stem not in referenced_ids:
            path.unlink()


def _get_snapshot_path(snapshot_id: str) -> Path:
    return get_index_path().parent / "snapshots" / f"{snapshot_id}.json"


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
