"""Detect a directory that a download contains twice, such as `pets/cat/` and `pets/pets/cat/`."""

from collections import Counter, defaultdict

from datasets_bd.layouts.names import get_class_key, parse_split_name, strip_archive_suffix
from datasets_bd.layouts.resolver import have_same_content
from datasets_bd.sources.exclusion import iter_ancestors
from datasets_bd.sources.file import SourceFile

REPEATED_SKIP_REASON = "second copies of whole folders"


def find_repeated_paths(images: list[SourceFile]) -> set[str]:
    """Return the paths in directories whose images all occur, byte for byte, in an equivalent one.

    The shallowest directory is kept. Directories of different splits are never equivalent.
    """
    directory_keys = {
        directory: _get_directory_key(directory)
        for directory in {image.directory for image in images}
    }
    first_files: dict[tuple[object, str], SourceFile] = {}
    repeats: dict[str, list[tuple[SourceFile, SourceFile]]] = defaultdict(list)
    for image in sorted(images, key=lambda image: (image.path.count("/"), image.path)):
        original = first_files.setdefault((directory_keys[image.directory], image.name), image)
        if original.path != image.path:
            shared = set(iter_ancestors(original.path))
            root = next(
                directory for directory in iter_ancestors(image.path) if directory not in shared
            )
            repeats[root].append((original, image))
    sizes: Counter[str] = Counter()
    for directory, count in Counter(image.directory for image in images).items():
        sizes.update(dict.fromkeys(iter_ancestors(directory), count))
    return {
        duplicate.path
        for root, pairs in repeats.items()
        if len(pairs) == sizes[root] > 1 and all(have_same_content(*pair) for pair in pairs)
        for _, duplicate in pairs
    }


def _get_directory_key(directory: str) -> tuple[str, frozenset[int | None]]:
    names = directory.split("/")
    return get_class_key(strip_archive_suffix(names[-1])), frozenset(
        map(parse_split_name, names)
    ) - {None}
