"""Match and suggest the glob patterns of `--exclude`."""

import glob
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from datasets_bd.sources.file import ARCHIVE_SUFFIX


def matches_path(pattern: str, path: str) -> bool:
    """Whether `pattern` matches consecutive components of `path`, at any depth.

    `*` does not cross a `/`. The first component is the source's name, and does not match by
    itself.
    """
    parts = [part for part in pattern.replace("\\", "/").split("/") if part not in ("", ".", "**")]
    names = path.split("/")
    return bool(parts) and any(
        all(
            fnmatchcase(name, part) or fnmatchcase(ARCHIVE_SUFFIX.sub("", name), part)
            for name, part in zip(names[start:], parts, strict=False)
        )
        for start in range(len(parts) == 1, len(names) - len(parts) + 1)
    )


def matches_label(pattern: str, label: str) -> bool:
    return fnmatchcase(label, pattern)


def iter_ancestors(path: str) -> Iterator[str]:
    """Yield the directories above `path`, outermost first, and then `path` itself."""
    names = path.split("/")
    return ("/".join(names[:end]) for end in range(1, len(names) + 1))


def escape_patterns(*paths: str) -> tuple[str, ...]:
    """Return patterns that match only `paths`."""
    return tuple(map(glob.escape, paths))


def build_exclude_patterns(
    excluded_paths: Iterable[str], retained_paths: Iterable[str]
) -> tuple[str, ...]:
    """Return the fewest patterns that match `excluded_paths` and none of `retained_paths`."""
    retained_ancestors = {
        directory for path in retained_paths for directory in iter_ancestors(path)
    }
    roots = {
        next((root for root in iter_ancestors(path) if root not in retained_ancestors), path)
        for path in excluded_paths
    }
    return tuple(glob.escape(root) + "/*" * ("/" not in root) for root in sorted(roots))
