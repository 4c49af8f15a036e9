"""The configs and class names in the YAML header of a Hugging Face dataset card."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from datasets_bd.errors import OptionError
from datasets_bd.sources.exclusion import escape_patterns
from datasets_bd.sources.file import ClassNamesByColumn, SourceFile
from datasets_bd.sources.yaml_text import MAX_BYTES, parse_yaml_mapping

CARD_NAME = "README.md"
DEFAULT_CONFIG = "default"
MAX_WILDCARDS = 8

_HEADER_START = re.compile(rb"\W*?---\s")
_DATASET_KEY = re.compile(rb"[\r\n](configs|dataset_info) *:")
_NESTING_KEYS = ("dtype", "sequence", "list", "large_list", "struct")


@dataclass(frozen=True)
class HubConfig:
    name: str
    is_default: bool
    patterns: list[tuple[str, re.Pattern[str]]]
    """Each split's name with a pattern of its files, relative to the card."""


@dataclass(frozen=True)
class HubCard:
    configs: list[HubConfig] = field(default_factory=list)
    class_names: Mapping[str, ClassNamesByColumn] = field(default_factory=dict)
    """By config name."""


def is_dataset_card(file: SourceFile) -> bool:
    """Whether `file` is a README whose YAML header declares configs or features."""
    if file.name != CARD_NAME or not file.size:
        return False
    prefix = file.read_ascii_prefix(2 * MAX_BYTES)
    return bool(_HEADER_START.match(prefix) and _DATASET_KEY.search(prefix))


def read_card(file: SourceFile) -> HubCard:
    # `DatasetCard` would turn the class names `no`, `null` and `007` into False, None and 7.
    from huggingface_hub.repocard import REGEX_YAML_BLOCK

    match = REGEX_YAML_BLOCK.search(re.sub(r"^(\s*---)[ \t]+", r"\1", file.read_text()))
    try:
        if not match:
            raise ValueError("its YAML header does not end with a line of `---`")
        header = parse_yaml_mapping("\n" * match[1].count("\n") + match[2])
        return _parse_header(header)
    except ValueError as error:
        raise OptionError(
            f"Cannot read the dataset card {file.path}: {error}. Correct it, or ignore its "
            "configs, splits and class names:",
            exclude=escape_patterns(file.path),
        ) from error


def _parse_header(header: dict[str, Any]) -> HubCard:
    key = "configs"
    try:
        # Cards from before `data_files` existed list only the names of their configs.
        configs = [_parse_config(c) for c in _to_list(header.get(key)) if not isinstance(c, str)]
        key = "dataset_info"
        class_names = {
            str(info.get("config_name", DEFAULT_CONFIG)): dict(
                _iter_class_labels(info.get("features"), "")
            )
            for info in _to_list(header.get(key))
        }
    except (LookupError, TypeError, AttributeError, re.error) as error:
        raise ValueError(f"its `{key}` is not in the form that `datasets` documents") from error
    return HubCard(configs, class_names)


def _parse_config(config: dict[str, Any]) -> HubConfig:
    name, data_files = str.strip(config["config_name"]), config.get("data_files")
    if isinstance(data_files, dict):
        data_files = [{"split": split, "path": path} for split, path in data_files.items()]
    entries = [
        {"split": "train", "path": entry} if isinstance(entry, str) else entry
        for entry in _to_list(data_files) or ["**"]
    ]
    patterns = [
        (str.strip(entry["split"]), _compile_glob(posixpath.join(config.get("data_dir", ""), path)))
        for entry in entries
        for path in _to_list(entry["path"])
    ]
    is_default = name == DEFAULT_CONFIG or config.get("default", "").lower() in ("true", "yes")
    return HubConfig(name, is_default, patterns)


def _compile_glob(pattern: str) -> re.Pattern[str]:
    """Compile `pattern` with fsspec, as `datasets` does."""
    from fsspec.utils import glob_translate

    if "://" in pattern:
        raise ValueError(f"its `data_files` has the URL {pattern}, which bdsweep does not download")
    if len(re.findall(r"\*+", pattern)) > MAX_WILDCARDS:
        raise ValueError(
            f"a pattern of `data_files` is over the limit of {MAX_WILDCARDS} wildcards"
        )
    # Older releases of fsspec accepted `**.csv` for `**/*.csv`.
    return re.compile(glob_translate(re.sub(r"\*\*(?=[^/])", "**/*", posixpath.normpath(pattern))))


def _iter_class_labels(feature: Any, column: str) -> Iterator[tuple[str, list[str]]]:
    """Yield the names of each `class_label` in `feature`. A nested column is `parent.child`."""
    if isinstance(feature, list):
        for child in feature:
            yield from _iter_class_labels(child, f"{column}.{child['name']}".removeprefix("."))
    elif isinstance(feature, dict) and "class_label" in feature:
        names = feature["class_label"]["names"]
        if isinstance(names, dict):
            if names.keys() != {str(class_id) for class_id in range(len(names))}:
                raise ValueError(f"the class ids of '{column}' are not 0 to {len(names) - 1}")
            names = [names[str(class_id)] for class_id in range(len(names))]
        yield column, [str.strip(name) for name in list.copy(names)]
    elif isinstance(feature, dict):
        for key in _NESTING_KEYS:
            yield from _iter_class_labels(feature.get(key), column)


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [] if value in (None, "", "null") else [value]
