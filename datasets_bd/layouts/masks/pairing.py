"""Pair each file that could be a mask with the image that it is named after. No file is opened."""

import glob
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache

from datasets_bd.layouts.names import split_words
from datasets_bd.sources.file import SourceFile

_MASK_WORD = re.compile(
    r"(mask|label|lbl|seg|segmentation|segmap|gt|groundtruth|ground|truth|ann|anno|annot"
    r"|annotation|trimap|labelmap|manual)s?"
)
_IMAGE_WORD = re.compile(r"(image|img|photo|picture|input|original|frame)s?|raw|rgb|jpe?g|png|sat")
_TOKEN = re.compile(r"\d+|\D+")


@dataclass(frozen=True, slots=True, eq=False)
class ImageName:
    file: SourceFile
    stem: tuple[str, ...]
    directories: tuple[str, ...]
    """Both are without the words that mean "mask" or "image"."""
    markers: tuple[str, ...]
    """The words in the path that mean "mask"."""

    @property
    def convention(self) -> tuple[tuple[str, ...], str]:
        return self.markers, self.file.name[len(self.file.stem) :].lower()


@dataclass(frozen=True, slots=True, eq=False)
class MaskPair:
    mask: ImageName
    image: ImageName
    is_ambiguous: bool = False
    """Whether unrelated images could be named in this way."""
    pattern: str | None = None
    """The `--exclude` pattern for an ambiguous mask that shares its image's directory."""


def parse_name(file: SourceFile) -> ImageName:
    directories, directory_markers = _parse_directory(file.directory)
    tokens = _tokenize_name(file.stem)
    markers = tuple(filter(_MASK_WORD.fullmatch, tokens))
    if markers and (end := tokens.index(markers[0])):
        tokens = tokens[:end]  # `7_mask_2` is the second mask of `7`
    return ImageName(file, _remove_role_words(tokens), directories, directory_markers + markers)


def pair_images(names: list[ImageName]) -> Iterator[MaskPair]:
    """Yield at most one pair for each file as the mask, by the closest match of names."""
    names = sorted(names, key=lambda name: (len(name.markers), name.file.path))
    by_path = _build_index(names, lambda name: (name.file.directory, name.file.stem))
    by_directories = _build_index(names, lambda name: (name.directories, name.stem))
    by_parent = _build_index(names, lambda name: (name.directories[-1:], name.stem))
    by_stem = _build_index(names, lambda name: name.stem)

    def find_pair(mask: ImageName) -> MaskPair | None:
        for image in by_path[mask.file.directory, mask.file.stem]:
            if image is not mask:  # `a.png` and `a.jpg`
                return MaskPair(mask, image)
        same_stem = by_stem[mask.stem]
        for matches in (
            by_directories[mask.directories, mask.stem],  # `a_mask.png`, or `masks/cat/a.png`
            by_parent[mask.directories[-1:], mask.stem],  # `ground_truth/cat/` for `test/cat/`
            same_stem,  # one `masks/` for all classes
        ):
            if images := [name for name in matches[:2] if len(name.markers) < len(mask.markers)]:
                return MaskPair(mask, images[0], matches is same_stem and len(images) > 1)
        if len(mask.stem) > 1 and mask.stem[-1].isalpha():  # `a_crack.png`
            for image in by_directories.get((mask.directories, mask.stem[:-1]), ()):
                suffix = mask.file.name[mask.file.name.lower().rfind(mask.stem[-1]) :]
                return MaskPair(mask, image, True, f"*{glob.escape(suffix)}")
        if len(same_stem) == 2 and not mask.file.stem.isdecimal():  # `outlines/a.png`
            (image,) = (name for name in same_stem if name is not mask)
            return (
                MaskPair(mask, image, True) if image.file.directory != mask.file.directory else None
            )
        return None

    return filter(None, map(find_pair, names))


def _build_index(
    names: list[ImageName], get_key: Callable[[ImageName], Hashable]
) -> dict[Hashable, list[ImageName]]:
    index = defaultdict(list)
    for name in names:
        index[get_key(name)].append(name)
    return index


@lru_cache(maxsize=1024)
def _parse_directory(directory: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The `directories` and `markers` of an ImageName."""
    levels = [_tokenize_name(name) for name in directory.split("/")]
    directories = (" ".join(_remove_role_words(tokens)) for tokens in levels)
    markers = (token for tokens in levels for token in tokens if _MASK_WORD.fullmatch(token))
    return tuple(filter(None, directories)), tuple(markers)


def _tokenize_name(name: str) -> list[str]:
    return [token for word in split_words(name) for token in _TOKEN.findall(word)]


def _remove_role_words(tokens: list[str]) -> tuple[str, ...]:
    return tuple(t for t in tokens if not (_MASK_WORD.fullmatch(t) or _IMAGE_WORD.fullmatch(t)))
