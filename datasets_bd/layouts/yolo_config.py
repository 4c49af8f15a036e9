"""The class names and splits of a YOLO dataset, from `data.yaml` or a list of classes."""

import posixpath
from collections.abc import Iterator
from typing import Any

from datasets_bd.errors import DataError, EncodingError, format_truncated_list
from datasets_bd.layouts.json_records import read_json_records
from datasets_bd.layouts.names import (
    get_class_key,
    is_split_name,
    parse_split_name,
    strip_archive_suffix,
)
from datasets_bd.layouts.source_splits import PathComponents, get_common_depth
from datasets_bd.sources.exclusion import iter_ancestors
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.yaml_text import parse_yaml_mapping

_CLASS_LIST_FILENAMES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")


def find_split_lists(other_files: list[SourceFile]) -> dict[str, int]:
    """The split of each list of images that a line like `train: train.txt` names, by its path."""
    splits = {
        posixpath.basename(name).lower(): split
        for _, split, name in _iter_split_entries(other_files)
    }
    return {
        file.path: splits[name] for file in other_files if (name := file.name.lower()) in splits
    }


def find_split_directories(
    other_files: list[SourceFile], images: list[SourceFile]
) -> dict[str, int]:
    """The split of each directory that a line like `train: images/a` names, by its path.

    A directory that several lines name gets the first of train, val and test.
    """
    directories = {a for d in {image.directory for image in images} for a in iter_ancestors(d)}
    components = {directory: _split_path(directory) for directory in directories}
    splits: dict[str, int] = {}
    for file, split, name in _iter_split_entries(other_files):
        if directory := _find_directory(_split_path(name), file, components):
            splits[directory] = min(split, splits.get(directory, split))
    return splits


def read_class_names(other_files: list[SourceFile]) -> dict[int, str]:
    """Read `data.yaml`, else Label Studio's `notes.json`, else a list such as `classes.txt`."""
    config_names = {
        file.path: names
        for file, config in _read_configs(other_files)
        if (names := _parse_config_names(file, config))
    }
    class_sets = [set(names.values()) for names in config_names.values()]
    # `data.yaml` may rename the classes of `notes.json`, but not give its names other ids.
    names_by_path = config_names | {
        path: names
        for path, names in read_label_studio_notes(other_files).items()
        if not config_names or set(names.values()) in class_sets
    } or {
        file.path: dict(enumerate(read_class_list(file)))
        for file in other_files
        if file.name.lower() in _CLASS_LIST_FILENAMES
    }
    class_keys = {
        frozenset((class_id, get_class_key(name)) for class_id, name in names.items())
        for names in names_by_path.values()
    }
    if len(class_keys) > 1:
        raise DataError(
            f"{format_truncated_list(names_by_path)} list different classes or class ids. Add each "
            "export on its own, or correct one."
        )
    return next(iter(names_by_path.values()), {})


def read_label_studio_notes(other_files: list[SourceFile]) -> dict[str, dict[int, str]]:
    """The class names by id in each `notes.json`. Its `classes.txt` is not in order of id."""
    names_by_path: dict[str, dict[int, str]] = {}
    export_directories = {
        file.directory.removesuffix("/labels")
        for file in other_files
        if file.name == "classes.txt" or file.directory.endswith("/labels")
    }
    for file in other_files:
        if not (file.name.lower() == "notes.json" and file.directory in export_directories):
            continue
        names = names_by_path[file.path] = {}
        for section, record in read_json_records(file):
            if section != "categories":
                continue
            class_id, name = record.get("id", ""), record.get("name")
            if not (
                name and class_id.isdecimal() and names.setdefault(int(class_id), name) == name
            ):
                raise DataError(
                    f"{file.path} has a category without a name or without its own numeric id. "
                    "Correct it, or export the project again."
                )
    return {path: names for path, names in names_by_path.items() if names}


def _iter_split_entries(other_files: list[SourceFile]) -> Iterator[tuple[SourceFile, int, str]]:
    """Yield the file, the split and the path of each line like `train: PATH`."""
    for file, config in _read_configs(other_files):
        for key, value in config.items():
            for name in value if isinstance(value, list) else [value]:
                if name and isinstance(name, str) and (split := parse_split_name(key)) is not None:
                    yield file, split, name.replace("\\", "/")


def _split_path(path: str) -> PathComponents:
    names = (strip_archive_suffix(name).casefold() for name in path.split("/"))
    return tuple(name for name in names if name not in ("", ".", ".."))


def _find_directory(
    path: PathComponents, config_file: SourceFile, directories: dict[str, PathComponents]
) -> str | None:
    """Match the longest suffix of `path`, since it may be a path on the author's machine."""
    config_directory = _split_path(config_file.directory)
    if not path:
        return config_file.directory
    for start, name in enumerate(path):
        suffix = path[start:]
        if matches := [d for d, names in directories.items() if names[-len(suffix) :] == suffix]:
            return min(
                matches,
                key=lambda d: (-get_common_depth([config_directory, directories[d]]), len(d), d),
            )
        if is_split_name(name):  # a missing `test/images` is not `images`
            break
    return None


def _read_configs(other_files: list[SourceFile]) -> Iterator[tuple[SourceFile, dict[str, Any]]]:
    """The YAML files that hold a mapping, with its keys in lower case."""
    for file in other_files:
        if not file.name.lower().endswith((".yaml", ".yml")):
            continue
        try:
            config = parse_yaml_mapping(file.read_text())
        except EncodingError:
            raise
        except ValueError as error:
            _raise_if_main_config(file, str(error))
        else:
            yield file, {key.lower(): value for key, value in config.items()}


def _parse_config_names(file: SourceFile, config: dict[str, Any]) -> dict[int, str]:
    try:
        names = config.get("names", [])
        pairs = names.items() if isinstance(names, dict) else enumerate(list.copy(names))
        names_by_id = {int(number): str.strip(name) for number, name in pairs}
        if not all(name.encode() for name in names_by_id.values()):
            raise ValueError("a name is empty")
        return names_by_id
    except (TypeError, ValueError):
        _raise_if_main_config(file, "`names` is not a list of names")
        return {}


def _raise_if_main_config(file: SourceFile, cause: str) -> None:
    """Raise only for `data.yaml` and `dataset.yaml`, since other YAML files may be unrelated."""
    if file.stem.lower() in ("data", "dataset"):
        raise DataError(
            f"Cannot read the class names in {file.path}: {cause}. It should be YAML with a line "
            "like `names: [bus, car]`."
        )


def read_class_list(file: SourceFile) -> list[str]:
    """A class id is its line index, so an empty line is an error: it could shift later ids."""
    names = [line.strip() for line in file.read_text().rstrip().splitlines() or [""]]
    if "" in names:
        raise DataError(
            f"{file.path}, line {names.index('') + 1}, is empty, so the class numbers are unclear. "
            "Give one name a line, with class 0 on the first."
        )
    return names
