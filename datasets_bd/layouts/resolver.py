"""Resolve a name in a table, list or annotation to one of the source's images.

Names are only looked up among the files already listed, so no path can escape the source.
"""

import glob
import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property

from datasets_bd.errors import DataError, OptionError, format_truncated_list
from datasets_bd.layouts.names import parse_split_name
from datasets_bd.layouts.source_splits import get_common_depth, infer_source_splits
from datasets_bd.options import TRAIN
from datasets_bd.sources.exclusion import build_exclude_patterns
from datasets_bd.sources.file import IMAGE_SUFFIX, SourceFile

_MAX_NAME_LENGTH = 1000
_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")


class ImageResolver:
    def __init__(self, images: list[SourceFile]) -> None:
        self.images = images
        self._by_path = {image.path: image for image in images}
        self._splits = infer_source_splits({image.directory for image in images})

    def get_split(self, image: SourceFile) -> int:
        """Return the split that a Hub config, or else the directories of `image`, specify."""
        if image.split_name and (split := parse_split_name(image.split_name)) is not None:
            return split
        return self._splits[image.directory][0]

    def has_basename(self, name: str) -> bool:
        """Whether any image has the last component of `name`. Faster than `find_candidates`."""
        basename = self._get_lookup_key(_normalize_path(name).rpartition("/")[2])
        return (
            basename in self._by_path_suffix or _get_numeric_key(basename) in self._by_path_suffix
        )

    def find_candidates(
        self, name: str, referrer: SourceFile, split: int | None = None, hints: Iterable[str] = ()
    ) -> list[SourceFile]:
        """Return the images that `name` in the file `referrer` may refer to, most likely first.

        Separators, case, the extension and leading zeros are ignored. Among images with one name,
        it prefers those in a directory named in `hints`, then in `get_split`, then nearest to
        `referrer`.
        """
        path = posixpath.normpath(_normalize_path(name))
        full_path = posixpath.normpath(posixpath.join(referrer.directory, path))
        if full_path in self._by_path:
            return [self._by_path[full_path]]
        path_suffix = self._find_path_suffix(
            self._get_lookup_key(path), self._get_lookup_key(full_path), referrer
        )
        matches = self._by_path_suffix.get(path_suffix or "", [])
        if len(matches) < 2:
            return matches
        hinted = (self._by_path_suffix.get(f"{_fold_name(hint)}/{path_suffix}") for hint in hints)
        matches = next(filter(None, hinted), matches)
        matches = [image for image in matches if self.get_split(image) == split] or matches
        directories = tuple(referrer.directory.split("/"))
        shared_depths = [
            get_common_depth([directories, tuple(image.directory.split("/"))]) for image in matches
        ]
        max_depth = max(shared_depths)
        matches = [
            image for image, depth in zip(matches, shared_depths, strict=True) if depth == max_depth
        ]
        matches.sort(key=lambda image: (self.get_split(image) != TRAIN, image.path.count("/")))
        return (
            matches[:1]
            if all(have_same_content(matches[0], other) for other in matches[1:])
            else matches
        )

    def find_image(
        self, name: str, referrer: SourceFile, split: int | None = None, hints: Iterable[str] = ()
    ) -> SourceFile | None:
        """Return the image that `name` refers to, if any. Raises OptionError if it is ambiguous."""
        matches = self.find_candidates(name, referrer, split, hints)
        if len(matches) > 1:
            raise create_ambiguity_error(f"{referrer.path}:", name, matches)
        return matches[0] if matches else None

    def _get_lookup_key(self, path: str) -> str:
        """Drop an extension that no image of this name has, as after a conversion to PNG."""
        folded = _fold_name(path)
        is_indexed = folded.rpartition("/")[2] in self._by_path_suffix
        return folded if is_indexed else IMAGE_SUFFIX.sub("", folded)

    def _find_path_suffix(self, path: str, full_path: str, referrer: SourceFile) -> str | None:
        """Return the longest indexed suffix of `path`, dropping only insignificant directories.

        Any prefix of an external path may be dropped, but `cat/1.jpg` never matches `dog/1.jpg`.
        """
        referrer_directory = _fold_name(referrer.directory)
        is_external = path.startswith(("/", "../")) or path[1:3] == ":/"
        choices = [full_path, path, _get_numeric_key(path)]
        parts = path.split("/")
        for start in range(1, len(parts)):
            path_suffix, dropped_name = "/".join(parts[start:]), parts[start - 1]
            is_insignificant = (
                dropped_name not in self._directory_names and parse_split_name(dropped_name) is None
            )
            if is_external:
                choices.append(
                    path_suffix
                    if "/" in path_suffix or is_insignificant
                    else f"{referrer_directory}/{path_suffix}"
                )
            elif is_insignificant:
                choices.append(f"{referrer_directory}/{path_suffix}")
            else:
                break
        return next((choice for choice in choices if choice in self._by_path_suffix), None)

    @cached_property
    def _directory_names(self) -> set[str]:
        return {name for directory in self._splits for name in _fold_name(directory).split("/")[1:]}

    @cached_property
    def _by_path_suffix(self) -> dict[str, list[SourceFile]]:
        index = defaultdict(list)
        for image in self.images:
            directories, names = _fold_name(image.directory).split("/"), {image.name, image.stem}
            prefixes = [
                "".join(f"{f}/" for f in directories[level:])
                for level in range(len(directories) + 1)
            ]
            path_suffixes = {start + _fold_name(name) for start in prefixes for name in names}
            for path_suffix in path_suffixes | {_get_numeric_key(_fold_name(image.stem))}:
                index[path_suffix].append(image)
        return dict(index)


def create_ambiguity_error(location: str, name: str, matches: list[SourceFile]) -> OptionError:
    first, *other_matches = matches
    directory_patterns = build_exclude_patterns(
        (i.path for i in other_matches if i.directory != first.directory), [first.path]
    )
    extension_patterns = {
        f"*{glob.escape(i.name[len(i.stem) :])}"
        for i in other_matches
        if i.directory == first.directory
    }
    return OptionError(
        f"{location} '{name}' could be "
        f"{format_truncated_list((image.path for image in matches), 2)}. Give its whole path, or "
        "take the first:",
        exclude=(*directory_patterns, *extension_patterns),
    )


def have_same_content(first: SourceFile, second: SourceFile) -> bool:
    try:
        return first.size == second.size and first.read_bytes() == second.read_bytes()
    except DataError:
        return False


def _normalize_path(name: str) -> str:
    return unicodedata.normalize("NFC", name[:_MAX_NAME_LENGTH]).replace("\\", "/")


def _fold_name(name: str) -> str:
    """Fold case, and replace non-breaking spaces with plain ones."""
    return unicodedata.normalize("NFKC", name).casefold()


def _get_numeric_key(name: str) -> str:
    """Normalize a numeric name, since a spreadsheet turns the id `007` into `7` or `7.0`."""
    number = _NUMBER.fullmatch(name)
    return f"\0{number[1]}" if number else name
