"""The layout with one directory or archive per class, under any number of wrapper directories."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection

from datasets_bd.errors import DataError, OptionError, format_truncated_list
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.names import (
    get_class_key,
    is_split_name,
    parse_split_name,
    split_words,
    strip_archive_suffix,
)
from datasets_bd.layouts.repeated_directories import REPEATED_SKIP_REASON, find_repeated_paths
from datasets_bd.layouts.source_splits import PathComponents, get_common_depth, infer_source_splits
from datasets_bd.layouts.unlabelled import find_unlabelled_directories
from datasets_bd.sources.exclusion import build_exclude_patterns
from datasets_bd.sources.file import SourceFile

LEVEL_PATTERN = re.compile(r"folder([1-9])|folders")
"""The values of `--label-column` that select one directory level, or the whole path."""

_CONTAINER = re.compile(r"(images?|imgs?|photos?|pictures?|jpe?g|png|batch|part|day|session)\d*")
_PART = re.compile(r"(images?|imgs?)(part|batch)?\d+$")
_STORAGE = re.compile(rf"{_CONTAINER.pattern}|(jpegimages|data|shard|chunk|folder|set|fold)?\d*")


class SingleDirectoryError(DataError):
    """No directory level separates the images. `read_single_class` is the fallback."""


def read_class_directories(
    images: list[SourceFile], known_class_keys: Collection[str] = (), level: str | None = None
) -> ImageListing:
    """Label `images` by directory, preferring a directory whose key is in `known_class_keys`."""
    listing = ImageListing()
    redundant_paths = find_repeated_paths(images)
    listing.record_skipped(REPEATED_SKIP_REASON, redundant_paths)
    images = [image for image in images if image.path not in redundant_paths]
    splits = infer_source_splits({image.directory for image in images})
    unlabelled_directories = find_unlabelled_directories(splits)
    components_by_directory = {
        f: _collapse_repeats(components)
        for f, (_, components) in splits.items()
        if f not in unlabelled_directories
    }
    if known_class_keys:
        labels = _label_by_known_class(components_by_directory, known_class_keys)
    elif level:
        labels = _label_by_level(_strip_wrappers(components_by_directory), level)
    else:
        labels = _label_by_structure(components_by_directory, images, listing.notes)
        _reject_download_parts(set(labels.values()))
    _reject_similar_names(labels)
    for image in images:
        if label := labels.get(image.directory):
            listing.items.append(LabelledImage(image, label, splits[image.directory][0]))
    unlabelled_paths = (image.path for image in images if image.directory not in labels)
    listing.record_skipped("images outside any class folder", unlabelled_paths)
    return listing


def read_single_class(images: list[SourceFile]) -> ImageListing:
    """Label the images in and below the largest directory with its name, as one class."""
    splits = infer_source_splits({image.directory for image in images})
    sizes = Counter(splits[image.directory][1] for image in images)
    components = max(sorted(sizes), key=sizes.__getitem__)
    label = _get_leaf_name(
        tuple(name for name in components if not is_split_name(name)) or components or ("",)
    )
    cause = (
        f"All the images are in one directory, {'/'.join(components) or 'the source'}, and no "
        "table names them. For several classes, put each in a directory of its own, or give a "
        "labels.csv with path and label columns through --labels."
    )
    if not label:
        raise DataError(cause)
    listing = ImageListing(read_as="one class directory", notes=[cause])
    for image in images:
        if splits[image.directory][1][: len(components)] == components:
            listing.items.append(LabelledImage(image, label, splits[image.directory][0]))
        else:
            listing.record_skipped("images outside any class folder", [image.path])
    return listing


def are_plausible_class_names(labels: Collection[str]) -> bool:
    """Whether `labels` could be class names, unlike `images_part_1` and `images_part_2`."""
    if len(labels) < 2:
        return False
    storage_flags = [
        [
            bool(_STORAGE.fullmatch(word)) or parse_split_name(word) is not None
            for word in split_words(label)
        ]
        for label in labels
        if not label.isdecimal()
    ]
    has_container_word = any(
        _CONTAINER.fullmatch(word) for label in labels for word in split_words(label)
    )
    return not (any(map(all, storage_flags)) or (has_container_word and _are_numbered(labels)))


def _are_numbered(names: Collection[str]) -> bool:
    return len({re.sub(r"[\d()]", "", name) for name in names}) == 1


def _collapse_repeats(components: PathComponents) -> PathComponents:
    """Collapse repeated components, so that `cats.zip/cats` is one level."""
    keys = [get_class_key(strip_archive_suffix(name)) for name in components]
    return tuple(name for i, name in enumerate(components) if i == 0 or keys[i] != keys[i - 1])


def _label_by_known_class(
    components_by_directory: dict[str, PathComponents], known_class_keys: Collection[str]
) -> dict[str, str]:
    return {
        directory: next(
            (
                n
                for n in map(strip_archive_suffix, components[::-1])
                if get_class_key(n) in known_class_keys
            ),
            components[-1],
        )
        for directory, components in components_by_directory.items()
        if components
    }


def _label_by_level(relative_components: dict[str, PathComponents], level: str) -> dict[str, str]:
    if level == "folders":
        return {
            directory: "/".join(map(strip_archive_suffix, components))
            for directory, components in relative_components.items()
        }
    return {
        directory: strip_archive_suffix(components[: int(level[-1])][-1])
        for directory, components in relative_components.items()
    }


def _strip_wrappers(
    components_by_directory: dict[str, PathComponents],
) -> dict[str, PathComponents]:
    """Return each directory's components from the first level at which the paths differ."""
    relative_components = components_by_directory
    while len({components[0] for components in relative_components.values() if components}) == 1:
        relative_components = {
            directory: components[1:]
            for directory, components in relative_components.items()
            if components[1:]
        }
    if not (
        relative_components := {
            directory: components
            for directory, components in relative_components.items()
            if components
        }
    ):
        raise SingleDirectoryError
    return relative_components


def _label_by_structure(
    components_by_directory: dict[str, PathComponents], images: list[SourceFile], notes: list[str]
) -> dict[str, str]:
    """Find the level that holds the classes. Raises OptionError if two levels could."""
    relative_components = _strip_wrappers(components_by_directory)
    leaves: dict[str, set[str]] = defaultdict(set)
    for components in relative_components.values():
        leaves[get_class_key(strip_archive_suffix(components[0]))].add(
            get_class_key(_get_leaf_name(components))
        )
    top_labels = {
        directory: strip_archive_suffix(components[0])
        for directory, components in relative_components.items()
    }
    leaf_labels = {
        directory: _get_leaf_name(components)
        for directory, components in relative_components.items()
    }
    # The top level is that of the sources themselves, or of archives.
    is_source_level = get_common_depth(components_by_directory.values()) == 0 or all(
        strip_archive_suffix(c[0]) != c[0] for c in relative_components.values()
    )
    has_repeated_leaves = len(set().union(*leaves.values())) < sum(map(len, leaves.values()))
    is_numbered = _are_numbered(leaves)

    if all(top in leaf_keys for top, leaf_keys in leaves.items()):
        return top_labels  # each holds images itself, so its subdirectories only organise them
    if all(_CONTAINER.fullmatch(top) for top in leaves):
        return leaf_labels
    if all(len(leaf_keys) == 1 for leaf_keys in leaves.values()):
        return (
            leaf_labels
            if is_source_level and is_numbered and not has_repeated_leaves
            else top_labels
        )
    if is_source_level and (has_repeated_leaves or is_numbered):
        outer, inner = (
            format_truncated_list(sorted(set(names.values())), 4)
            for names in (top_labels, leaf_labels)
        )
        notes.append(f"Read {outer} as parts of one dataset, with the classes {inner}.")
        return leaf_labels
    if _is_taxonomy(set(relative_components.values())):
        return leaf_labels
    raise _create_ambiguous_level_error(relative_components, top_labels, leaf_labels, images)


def _is_taxonomy(components_by_directory: set[PathComponents]) -> bool:
    """Like `Apple/Gala` beside `Kiwi`: uneven, with images only in uniquely named leaves."""
    keys = {
        tuple(get_class_key(strip_archive_suffix(name)) for name in components)
        for components in components_by_directory
    }
    inner = {key[:end] for key in keys for end in range(1, len(key))}
    nested_leaves = {key[-1] for key in keys if len(key) > 1}
    return (
        len(set(map(len, keys))) > 1
        and inner.isdisjoint(keys)
        and len({key[-1] for key in keys}) == len(keys)
        and not (_are_numbered(nested_leaves) or any(map(_CONTAINER.fullmatch, nested_leaves)))
    )


def _create_ambiguous_level_error(
    relative_components: dict[str, PathComponents],
    top_labels: dict[str, str],
    leaf_labels: dict[str, str],
    images: list[SourceFile],
) -> OptionError:
    outer, inner = (
        format_truncated_list(sorted(set(names.values())), 4) for names in (top_labels, leaf_labels)
    )
    depth = min(9, max(map(len, relative_components.values())))
    cause = (
        f"The classes could be {outer} (--label-column folder1), their subdirectories: {inner} "
        f"(folder{depth}), or each whole path (folders)."
    )
    versions: dict[PathComponents, dict[str, tuple[str, str]]] = defaultdict(dict)
    for image in images:
        if image.directory in relative_components:
            versions[relative_components[image.directory][:-1]][image.path] = (
                leaf_labels[image.directory],
                image.stem,
            )
    first, *other_versions = (
        versions[key] for key in sorted(versions, key=lambda key: (len(key), key))
    )
    first_samples, other_samples = (
        set(first.values()),
        {path: p for v in other_versions for path, p in v.items()},
    )
    if len({label for label, _ in first_samples}) > 1 and 2 * len(
        first_samples & {*other_samples.values()}
    ) > len(first_samples):
        return OptionError(
            f"{cause} They may also be versions of the same images. To keep only the first:",
            exclude=build_exclude_patterns(other_samples, first),
        )
    return OptionError(f"{cause} For the inner ones:", label_column=f"folder{depth}")


def _get_leaf_name(components: PathComponents) -> str:
    names = [strip_archive_suffix(name) for name in components]
    return next((n for n in names[::-1] if not _CONTAINER.fullmatch(get_class_key(n))), names[0])


def _reject_download_parts(labels: set[str]) -> None:
    if (
        len(labels) > 1
        and _are_numbered(labels)
        and all(_PART.search(get_class_key(n)) for n in labels)
    ):
        raise OptionError(
            f"The directories {format_truncated_list(sorted(labels), 3)} look like parts of one "
            "download, and no table labels their images. Give one with --labels. If they are the "
            "classes:",
            label_column="folder1",
        )


def _reject_similar_names(labels: dict[str, str]) -> None:
    """Raise for sibling directories such as `a` and `A`, which may be one class or two."""
    names_by_key: dict[tuple[str, str], str] = {}
    for directory, label in sorted(labels.items()):
        parent, _, name = directory.rpartition("/")
        if (
            name == label
            and (similar_name := names_by_key.setdefault((parent, get_class_key(label)), name))
            != name
        ):
            raise OptionError(
                f"The directories '{similar_name}' and '{name}' in {parent or 'the sources'} "
                "differ only by case or separators. Merge them, rename one, or leave the second "
                "out:",
                exclude=build_exclude_patterns([directory], labels.keys() - {directory}),
            )
