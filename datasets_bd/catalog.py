"""Resolve a name or a path to an up-to-date prepared dataset."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datasets_bd.builtin_registry import BUILTIN
from datasets_bd.errors import DataError, format_suggestion
from datasets_bd.options import ReadOptions
from datasets_bd.preparation.request import BuildRequest, check_class_count
from datasets_bd.refresh import open_record, refresh_dataset
from datasets_bd.relocation import find_record, relocate_record
from datasets_bd.sources import hub
from datasets_bd.store.records import (
    DatasetOrigin,
    DatasetRecord,
    acquire_lock,
    has_record,
    is_valid_name,
    list_dataset_names,
    list_records,
    read_intact_record,
    read_record,
    slugify,
)
from datasets_bd.system.progress import ProgressCallback

if TYPE_CHECKING:
    from datasets_bd.dataset import Dataset


def add(
    name: str,
    sources: Sequence[str | Path],
    *,
    derived: Sequence[str | Path] = (),
    image_size: int = 224,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> "Dataset":
    """Prepare `sources` under `name`. An existing dataset is replaced only on success.

    `options` are the fields of `ReadOptions`. A built-in name implies its classes, label rule and
    derived archives.
    """
    read_options = _parse_read_options(options)
    if not is_valid_name(name):
        raise DataError(f"'{name}' cannot name a dataset. Use letters, digits, - and _.")
    if not sources:
        raise DataError(f"No source was given for '{name}'. Pass a directory, zip or tar.")
    if name in BUILTIN and read_options.positive is not None:
        raise DataError(f"'{name}' has its own label rule. Drop --positive or use another name.")
    original_paths, derived_paths = (
        _normalize_sources(
            [
                hub.download_dataset(s, update=True) if hub.is_hub_address(s) else Path(s)
                for s in group
            ]
        )
        for group in (sources, derived)
    )
    if shared_paths := set(original_paths) & set(derived_paths):
        raise DataError(
            f"{shared_paths.pop()} is given as both original and derived. Pass it once."
        )
    origin = DatasetOrigin(
        original_paths, derived_paths, read_options, name if name in BUILTIN else None
    )
    return ensure_dataset(name, origin, image_size, progress)


def open_dataset(
    name_or_path: str | Path,
    *,
    image_size: int = 224,
    progress: ProgressCallback | None = None,
    min_class_count: int = 2,
    **options: Any,
) -> "Dataset":
    """Open a stored dataset, or prepare and open a path. A changed source is prepared again.

    `options` are the fields of `ReadOptions`; a named dataset keeps those it was stored with.
    `image_size` is the size to decode at if the dataset has to be prepared. A dataset with fewer
    than `min_class_count` classes raises DataError: training needs two, and evaluation one.
    """
    request = BuildRequest(image_size, progress, min_class_count)
    dataset = _open_name_or_path(str(name_or_path), _parse_read_options(options), request)
    check_class_count(dataset.classes, min_class_count, dataset.record.notes)
    request.check_depth_conflict(dataset.record.depth_conflict)
    return dataset


def _open_name_or_path(
    name_or_path: str, read_options: ReadOptions, request: BuildRequest
) -> "Dataset":
    resolved = (
        hub.download_dataset(name_or_path, update=False)
        if hub.is_hub_address(name_or_path)
        else _resolve_name_or_path(name_or_path)
    )
    if isinstance(resolved, Path):
        return _open_path(resolved, read_options, request)
    if read_options.positive is None and _is_reduced_path(resolved, name_or_path):
        return _open_path(Path(name_or_path), read_options, request)
    requested_options = replace(resolved.origin.reading, **read_options.get_explicit_options())
    if _casefold_positive(requested_options) != _casefold_positive(resolved.origin.reading):
        if not resolved.named:
            return _open_path(resolved.origin.paths[0], read_options, request)
        command = replace(resolved.origin, reading=requested_options).format_add_command(
            f"{resolved.name}-2"
        )
        raise DataError(
            f"'{resolved.name}' was not added with {' '.join(read_options.to_cli_arguments())}. "
            f"Add its source that way under another name:\n  {command}"
        )
    return open_record(resolved, request)


def _is_reduced_path(record: DatasetRecord, name_or_path: str) -> bool:
    """Whether `name_or_path` is a source that was first opened with `positive`.

    That dataset took the source's name, and must not stand in for the one with every class.
    """
    is_path = record.origin.paths == [_make_absolute(Path(name_or_path))]
    is_reduced = not record.named and record.origin.reading.positive is not None
    return is_reduced and is_path and not record.origin.missing_paths


def check_dataset(name_or_path: str) -> None:
    """Raise DataError if `open_dataset` could not resolve `name_or_path`. Prepares nothing."""
    (hub.get_download_directory if hub.is_hub_address(name_or_path) else _resolve_name_or_path)(
        name_or_path
    )


def get_source_stem(source: str | Path) -> str:
    """Return the name that `source` is stored under, without a tag: `cats` for `cats.tar.gz`."""
    if hub.is_hub_address(source):
        return hub.get_download_directory(source).name
    path = _make_absolute(Path(os.path.expanduser(source)))  # noqa: PTH111
    name = path.name if os.path.isdir(path) else path.stem.removesuffix(".tar")  # noqa: PTH112
    if is_valid_name(name + "-tagged"):
        return name
    return slugify(name)[:40] or "data"


def ensure_dataset(
    name: str,
    origin: DatasetOrigin,
    image_size: int,
    progress: ProgressCallback | None,
    *,
    named: bool = True,
) -> "Dataset":
    """Return the dataset `name` built from `origin`, preparing it unless it is up to date."""
    request = BuildRequest(image_size, progress)
    with acquire_lock(name):
        dataset = refresh_dataset(name, named, origin, request)
    check_class_count(dataset.classes, request.min_class_count, dataset.record.notes)
    request.check_depth_conflict(dataset.record.depth_conflict)
    return dataset


def _parse_read_options(options: dict[str, Any]) -> ReadOptions:
    """Build `ReadOptions`, making `labels` absolute if it is a file on disk."""
    read_options = ReadOptions(**options)
    labels = os.path.expanduser(read_options.labels or "")  # noqa: PTH111
    if os.path.isfile(labels):  # noqa: PTH113
        return replace(read_options, labels=str(_make_absolute(Path(labels))))
    if Path(labels).is_absolute():
        raise DataError(f"{labels} does not exist. Check --labels.")
    return read_options


def _casefold_positive(read_options: ReadOptions) -> ReadOptions:
    return replace(
        read_options, positive=read_options.positive and read_options.positive.casefold()
    )


def _open_path(path: Path, read_options: ReadOptions, request: BuildRequest) -> "Dataset":
    """Name the dataset after the path's stem, plus a hash tag if that name is built in or taken."""
    origin = DatasetOrigin(_normalize_sources([path]), reading=read_options)
    source = Path(origin.sources[0])
    other_arguments = replace(read_options, positive=None).to_cli_arguments()
    name, identity = (
        get_source_stem(source),
        ascii((source.parts, read_options.positive, *other_arguments)),
    )
    tagged_name = f"{name}-{hashlib.sha256(identity.encode()).hexdigest()[:6]}"
    if record := find_record(origin, (tagged_name, name)) or relocate_record(origin, name, request):
        return open_record(record, request)
    if name not in BUILTIN and not has_record(tagged_name):
        with acquire_lock(name):
            record = read_intact_record(name)
            if record is None or record.origin == origin:
                return refresh_dataset(name, False, origin, request)
    with acquire_lock(tagged_name):
        return refresh_dataset(tagged_name, False, origin, request)


def _resolve_name_or_path(name_or_path: str) -> DatasetRecord | Path:
    """Resolve in order of precedence: a user-chosen name, a path, a name derived from a path."""
    path = Path(os.path.expanduser(name_or_path))  # noqa: PTH111 (Path's own raises on `~nobody`)
    exists = bool(name_or_path) and os.path.exists(path)  # noqa: PTH110 (Path's own raises if too long)
    record = read_intact_record(name_or_path) if exists else read_record(name_or_path)
    if record and (
        record.named or not exists or record.origin.sources == _normalize_sources([path])
    ):
        return record
    if exists:
        return path
    if name_or_path in BUILTIN:
        raise DataError(
            f"'{name_or_path}' is not on this machine yet. "
            f"{BUILTIN[name_or_path].download_instructions}"
        )
    for stored_record in list_records():
        if stored_record.origin.paths == [_make_absolute(path)] and not stored_record.named:
            return stored_record  # its source no longer exists
    if not is_valid_name(name_or_path) or path.suffix:
        raise DataError(f"{name_or_path} does not exist. Check the path.")
    hint = format_suggestion(name_or_path, {*list_dataset_names(), *BUILTIN})
    raise DataError(f"There is no dataset or path '{name_or_path}'. {hint}")


def _normalize_sources(paths: Sequence[Path]) -> tuple[str, ...]:
    for path in paths:
        if not Path(path).exists():
            raise DataError(f"{path} does not exist. Check the path.")
    return tuple(sorted({str(_make_absolute(path)) for path in paths}))


def _make_absolute(path: Path) -> Path:
    """Do not resolve symlinks, since a link's own name may be a class or a split."""
    return Path(os.path.abspath(path))  # noqa: PTH100
