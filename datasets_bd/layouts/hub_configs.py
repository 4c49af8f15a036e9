"""Select one config of a Hugging Face dataset, and give its files their splits and class names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from datasets_bd.errors import OptionError, format_suggestion, format_truncated_list
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.sources.file import ARCHIVE_SUFFIX, IMAGE_SUFFIX, ClassNamesByColumn, SourceFile
from datasets_bd.sources.hub_card import DEFAULT_CONFIG, HubCard, HubConfig

_SHARD_PATTERNS = (
    # As `push_to_hub` writes them, and as the branch `refs/convert/parquet` holds them.
    re.compile(r"(?P<config>.*/|)(?P<split>[\w.]+)-\d{5}-of-\d{5}[^/]*\.parquet"),
    re.compile(r"(?P<config>.*/|)(partial-)?(?P<split>[\w.]+)(-part\d+)?/\d{4}\.parquet"),
)

_SplitsByFile = dict[str, str]
"""The name of each data file's split, by its path in the repository."""


def select_config(
    files: Mapping[str, SourceFile], card: HubCard, requested_name: str | None, report: ImageListing
) -> list[SourceFile]:
    """Return the files of one config. `files` are keyed by their paths in the repository.

    Without configs in `card`, they are inferred from the names of the Parquet shards. The notes
    and the skipped files are added to `report`.
    """
    data_paths = {path: _get_data_path(path) for path in files}
    if card.configs:
        unique_paths = set(data_paths.values())
        configs = {c.name: s for c in card.configs if (s := _match_files(c, unique_paths))}
        default_names = [config.name for config in card.configs if config.is_default]
    else:
        configs = _infer_configs({data_paths[path]: file for path, file in files.items()})
        default_names = [DEFAULT_CONFIG]
    if card.configs and not configs:
        report.notes.append("The card's data_files match no file, so its splits are not used.")
    name = _choose_config(configs or {DEFAULT_CONFIG: {}}, default_names, requested_name)
    splits = configs.get(name, {})
    if other_names := sorted(configs.keys() - {name}):
        report.notes.append(
            f"Read the config '{name}'. For {format_truncated_list(other_names)}, give "
            "--hub-config."
        )
    # Unlisted images are kept if the config lists only the tables that refer to them.
    has_images = any(data_paths[path] in splits and IMAGE_SUFFIX.search(path) for path in files)
    listed_paths = set().union(*configs.values())
    unused_paths = {
        data_path
        for path, data_path in data_paths.items()
        if data_path not in splits
        and (
            data_path in listed_paths
            or (card.configs and has_images and IMAGE_SUFFIX.search(path))
            or (card.configs and splits and data_path.endswith(".parquet"))
        )
    }
    report.record_skipped(f"files outside the config '{name}'", unused_paths)
    class_names = card.class_names.get(name, {})
    if len(card.class_names) == 1 and len(card.configs) <= 1 and not other_names:
        (class_names,) = card.class_names.values()
    split_names = splits if len(set(splits.values())) > 1 else {}
    return [
        _annotate_file(file, split_names.get(data_paths[path]), class_names, report)
        for path, file in files.items()
        if data_paths[path] not in unused_paths
    ]


def _get_data_path(path: str) -> str:
    """Return the repository's file that holds `path`: an archive, a Parquet file or itself."""
    directory, separator, name = path.rpartition("/")
    container = _find_container(directory)
    return container or directory + separator + re.sub(r"(?<=\.parquet)\.csv$", "", name)


@lru_cache
def _find_container(directory: str) -> str | None:
    names = directory.split("/")
    for index, name in enumerate(names):
        if name.endswith(".parquet") or ARCHIVE_SUFFIX.search(name):
            return "/".join(names[: index + 1])
    return None


def _match_files(config: HubConfig, data_paths: set[str]) -> _SplitsByFile:
    """A file that several splits match belongs to the one that has the fewest files."""
    paths_by_split: dict[str, set[str]] = defaultdict(set)
    for split, pattern in config.patterns:
        paths_by_split[split].update(filter(pattern.match, data_paths))
    splits = sorted(paths_by_split, key=lambda split: -len(paths_by_split[split]))
    return {path: split for split in splits for path in paths_by_split[split]}


def _infer_configs(files: Mapping[str, SourceFile]) -> dict[str, _SplitsByFile]:
    """Each directory of shards is a config, unless they all name the same classes.

    `files` has the last member of each data file, which for a Parquet file is its table.
    """
    configs: dict[str, _SplitsByFile] = defaultdict(dict)
    class_sets = set()
    is_converted = False
    for path, file in files.items():
        for pattern in _SHARD_PATTERNS if path.endswith(".parquet") else ():
            if match := pattern.fullmatch(path):
                configs[match["config"].rstrip("/")][path] = match["split"]
                class_sets.add(repr(sorted(map(sorted, (file.class_names or {}).values()))))
                is_converted |= pattern is _SHARD_PATTERNS[1]
    if len(configs) > 1 and (is_converted or len(class_sets) > 1):
        names = [directory.rpartition("/")[2] or DEFAULT_CONFIG for directory in configs]
        is_unique = len(set(names)) == len(names)
        return dict(zip(names, configs.values(), strict=True)) if is_unique else configs
    return {DEFAULT_CONFIG: {p: split for c in configs.values() for p, split in c.items()}}


def _choose_config(
    configs: Mapping[str, _SplitsByFile], default_names: list[str], requested_name: str | None
) -> str:
    if requested_name in configs:
        return str(requested_name)
    if requested_name is not None:
        raise OptionError(
            f"The source has no files of a config '{requested_name}'. "
            f"{format_suggestion(requested_name, configs)}",
            hub_config=None,
        )
    names = [name for name in default_names if name in configs] or list(configs)
    if len(names) > 1:
        raise OptionError(
            f"The dataset has the configs {format_truncated_list(sorted(configs), 12)}, and no "
            "single default. Choose one with --hub-config:",
            hub_config=min(names),
        )
    return names[0]


def _annotate_file(
    file: SourceFile, split_name: str | None, class_names: ClassNamesByColumn, report: ImageListing
) -> SourceFile:
    """The card's class names replace those of a Parquet file, as they do in `datasets`."""
    own_names = file.class_names or {}
    for column in own_names.keys() & class_names.keys():
        note = (
            f"The card and the Parquet files name the classes of '{column}' differently. The "
            "card's names are used."
        )
        if own_names[column] != class_names[column] and note not in report.notes:
            report.notes.append(note)
    if not (split_name or class_names):
        return file
    return replace(
        file,
        split_name=split_name,
        class_names={**own_names, **class_names} if own_names else class_names,
    )
