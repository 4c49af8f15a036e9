"""Read a built-in dataset's download by its known directory names, at any depth."""

import re
from dataclasses import replace
from functools import cache

from datasets_bd.builtin_registry import BuiltinDataset
from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.names import split_words, strip_archive_suffix
from datasets_bd.layouts.source_splits import infer_source_splits
from datasets_bd.sources.file import SourceFile

_DERIVED = re.compile(r"aug(ment[a-z]*)?\d*|.*augment.*|.*virtual.*|processed")
_ORIGINAL = re.compile(r".*original.*|raw")
_IGNORED_WORDS = re.compile(
    r"aug(ment[a-z]*)?|original|raw|images?|photos?|dataset|class|footpaths?"
)


def read_builtin_layout(images: list[SourceFile], builtin: BuiltinDataset) -> ImageListing:
    classes = _index_classes(builtin)

    @cache
    def find_class_in_path(directory: str) -> str | None:
        keys = (_normalize_class_name(name) for name in reversed(directory.split("/")))
        return next((classes[key] for key in keys if key in classes), None)

    def find_image_class(image: SourceFile) -> str | None:
        return find_class_in_path(image.directory) or find_class_in_path(
            re.split(r"[_ (]+\d+\)?(?:_|$)", image.stem)[0]
        )

    splits = infer_source_splits({image.directory for image in images})
    labels = [find_image_class(image) for image in images]
    if not any(labels):
        raise DataError(
            f"This does not look like {builtin.title}: expected the classes "
            f"{format_truncated_list(builtin.classes, 3)} and saw "
            f"{format_truncated_list(sorted(splits), 3)}. For other data, choose a name that is "
            "not built in."
        )
    # A sibling of a known class directory is a class too, however it is spelt.
    parents = {
        i.directory.rpartition("/")[0] for i, name in zip(images, labels, strict=True) if name
    }
    listing, unlabelled_paths = ImageListing(), []
    for image, label in zip(images, labels, strict=True):
        parent, _, name = image.directory.rpartition("/")
        if label or (parent and parent in parents):
            source_split = splits[image.directory][0]
            derived = _is_derived(image.directory)
            listing.items.append(
                LabelledImage(
                    image, label or strip_archive_suffix(name), source_split, derived=derived
                )
            )
        else:
            unlabelled_paths.append(image.path)
    listing.record_skipped("images outside any class folder", unlabelled_paths)
    return listing


def apply_builtin_classes(listing: ImageListing, builtin: BuiltinDataset) -> None:
    """Give a table's labels the dataset's own spellings, and mark its derived images."""
    classes, key = _index_classes(builtin), cache(_normalize_class_name)
    listing.items = [
        replace(i, label=classes.get(key(i.label), i.label), derived=_is_derived(i.file.directory))
        for i in listing.items
    ]


def format_count_comparison(
    builtin: BuiltinDataset, classes: list[str], original_count: int, derived_count: int
) -> str:
    """Return a sentence that compares the actual image and class counts with the expected ones."""
    sentence = (
        f"Found {original_count:,} originals in {len(classes)} classes; "
        f"expected about {builtin.original_count:,} in {len(builtin.classes)}."
    )
    if builtin.derived_count:
        sentence += f" Found {derived_count:,} derived images; expected {builtin.derived_count:,}."
    if missing := [name for name in builtin.classes if name not in classes]:
        sentence += f" Missing classes: {format_truncated_list(missing)}."
    if unexpected := [name for name in classes if name not in builtin.classes]:
        sentence += f" Unexpected classes: {format_truncated_list(unexpected)}."
    return sentence


def _index_classes(builtin: BuiltinDataset) -> dict[str, str]:
    spellings = {name: name for name in builtin.classes} | dict(builtin.aliases)
    return {_normalize_class_name(spelling): name for spelling, name in spellings.items()}


def _normalize_class_name(name: str) -> str:
    """Normalize more than `get_class_key` does: `01_Binadhan-7 (Augmented)` equals `Binadhan07`."""
    joined = "".join(word for word in split_words(name) if not _IGNORED_WORDS.fullmatch(word))
    return re.sub(r"^\d+|(?<!\d)0+(?=\d)", "", joined)


@cache
def _is_derived(directory: str) -> bool:
    """The innermost directory that is named as either derived or original decides."""
    for name in reversed(directory.split("/")):
        derived, original = (
            any(map(p.fullmatch, split_words(name))) for p in (_DERIVED, _ORIGINAL)
        )
        if derived != original:
            return derived
    return False
