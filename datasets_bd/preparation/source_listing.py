"""List the files of a dataset's sources, and label the images among them."""

import glob
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from datasets_bd.errors import DataError, OptionError, format_truncated_list
from datasets_bd.layouts import ImageListing, label_images
from datasets_bd.layouts.hub_configs import select_config
from datasets_bd.sources.exclusion import matches_path
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.hub import find_repository_directory
from datasets_bd.sources.hub_card import CARD_NAME, HubCard, is_dataset_card, read_card
from datasets_bd.sources.reader import SourceReader
from datasets_bd.store.records import DatasetOrigin


def list_files(
    reader: SourceReader, origin: DatasetOrigin
) -> tuple[list[SourceFile], list[SourceFile]]:
    """List the files of the sources and of the derived sources. A nested source counts once."""
    paths = origin.paths
    files: dict[Path, list[SourceFile]] = {}
    for path, name in _get_source_names(paths).items():
        nested_prefixes = [
            f"{name}/{p.relative_to(path).as_posix()}/" for p in paths if path in p.parents
        ]
        files[path] = [
            f
            for f in reader.list_files(path, name)
            if not f.path.startswith(tuple(nested_prefixes))
        ]
    sources, derived = (
        [file for source in group for file in files[Path(source)]]
        for group in (origin.sources, origin.derived)
    )
    return sources, derived


def list_images(reader: SourceReader, name: str, origin: DatasetOrigin) -> ImageListing:
    """Label the images. An OptionError is extended with the command that resolves it."""
    try:
        files, derived = list_files(reader, origin)
        report = ImageListing()
        if origin.reading.hub_config or not origin.layout:  # a built-in dataset uses every config
            files = _select_hub_configs(reader, files, origin, report)
        listing = label_images(files, derived, _find_label_files(reader, origin, files), origin)
    except OptionError as error:
        exclude = (*origin.reading.exclude, *error.options.get("exclude", ()))
        suggested_options = replace(replace(origin.reading, **error.options), exclude=exclude)
        command = replace(origin, reading=suggested_options).format_add_command(name)
        raise OptionError(f"{error}\n  {command}", **error.options) from error
    listing.notes += report.notes
    listing.skipped |= report.skipped
    listing.record_skipped("files that --exclude matches", reader.excluded_paths)
    for pattern in set(origin.reading.exclude) - listing.matched_exclude_patterns:
        if not any(matches_path(pattern, path) for path in reader.excluded_paths):
            listing.notes.append(f"--exclude {pattern} matches nothing.")
    return listing


def _select_hub_configs(
    reader: SourceReader, files: list[SourceFile], origin: DatasetOrigin, report: ImageListing
) -> list[SourceFile]:
    """Treat each source, and each directory in one that has a dataset card, as a repository."""
    # The card and the path in the repository, by the path that the files start with.
    repositories: dict[str, tuple[SourceFile | None, str]] = {}
    for source, name in _get_source_names(origin.paths).items():
        repositories[name] = None, source.name if source.suffix == ".parquet" else ""
        if directory := find_repository_directory(source):
            card_path = directory / CARD_NAME
            cards = reader.list_files(card_path) if card_path.is_file() else ()
            relative_path = source.resolve().relative_to(directory).as_posix()
            repositories[name] = next(filter(is_dataset_card, cards), None), relative_path
    repositories |= {file.directory: (file, "") for file in files if is_dataset_card(file)}
    has_cards = any(card_file for card_file, _ in repositories.values())
    if not (has_cards or origin.reading.hub_config or any(".parquet" in f.path for f in files)):
        return files
    roots = sorted(repositories, key=len, reverse=True)
    files_by_root: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    for file in files:
        root = next(
            r for r in roots if file.path.startswith((f"{r}/", f"{r}.csv")) or file.path == r
        )
        files_by_root[root][(repositories[root][1] + file.path[len(root) :]).lstrip("/")] = file
    selected_files: list[SourceFile] = []
    for root, members in files_by_root.items():
        card_file = repositories[root][0]
        card = read_card(card_file) if card_file else HubCard()
        selected_files += select_config(members, card, origin.reading.hub_config, report)
    return selected_files


def _get_source_names(paths: list[Path]) -> dict[Path, str]:
    """Name each source, with enough parent directories to tell `train/cat` from `test/cat`."""
    depth = 1
    while len({path.parts[-depth:] for path in paths}) < len(set(paths)):
        depth += 1
    return {path: "/".join(path.parts[1:][-depth:]) for path in paths}


def _find_label_files(
    reader: SourceReader, origin: DatasetOrigin, files: list[SourceFile]
) -> list[SourceFile]:
    """Return the `--labels` files. An external one is treated as being at the source's root."""
    if origin.reading.labels is None:
        return []
    path = Path(origin.reading.labels)
    pattern = path.as_posix()
    if path.is_absolute():
        names = _get_source_names(origin.paths)
        containing_source = next((source for source in names if source in path.parents), None)
        if containing_source is None:
            return list(reader.list_files(path, f"{names[origin.paths[0]]}/{path.name}"))
        pattern = glob.escape(
            f"{names[containing_source]}/{path.relative_to(containing_source).as_posix()}"
        )
    if matching_files := [
        file for file in files if matches_path(pattern, file.path) and not file.is_image()
    ]:
        return matching_files
    raise DataError(
        f"There is no file {path}, here or in {format_truncated_list(origin.sources)}. Check "
        "--labels."
    )
