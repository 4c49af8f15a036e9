"""Label the images in a list of files.

`detection` selects the layout, and each layout has a module: `directories`, `tables`, `yolo`,
`coco`, `voc` and `builtin`. All resolve names to images through `resolver`. This module removes
segmentation `masks` beforehand, and normalises the `classes` afterwards.
"""

from collections.abc import Collection
from dataclasses import replace

from datasets_bd.builtin_registry import BUILTIN
from datasets_bd.errors import DataError, OptionError, format_truncated_list
from datasets_bd.layouts.builtin import apply_builtin_classes
from datasets_bd.layouts.classes import convert_task_kind, exclude_classes, unify_class_names
from datasets_bd.layouts.detection import read_layout
from datasets_bd.layouts.label_sets import find_positive_class
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.masks import MASK_SKIP_REASON, find_masks, reject_ambiguous_masks
from datasets_bd.layouts.names import get_class_key
from datasets_bd.layouts.repeated_directories import REPEATED_SKIP_REASON, find_repeated_paths
from datasets_bd.options import TRAIN, UNUSED
from datasets_bd.sources.exclusion import build_exclude_patterns
from datasets_bd.sources.file import SourceFile
from datasets_bd.sources.filenames import ESCAPE
from datasets_bd.sources.outputs import remove_outputs
from datasets_bd.store.records import DatasetOrigin

__all__ = ["ImageListing", "LabelledImage", "label_images"]


def label_images(
    files: list[SourceFile],
    derived_files: list[SourceFile],
    label_files: list[SourceFile],
    origin: DatasetOrigin,
) -> ImageListing:
    """Label every image, with one spelling for each class."""
    listing = _read_source(files, label_files, origin)
    if origin.derived:
        _add_derived_images(listing, derived_files, origin)
    if listing.items and all(item.derived for item in listing.items):
        raise DataError("The sources hold only derived images. Pass the originals too.")
    unify_class_names(listing)
    exclude_classes(listing, origin.reading.exclude)
    _check_source_split(listing)
    if listing.items and origin.reading.positive is not None:
        positive_class, classes = listing.positive or origin.reading.positive, listing.get_classes()
        # A source with one class may contain only negatives.
        if len(classes) > 1 or get_class_key(positive_class) in map(get_class_key, classes):
            positive_class = find_positive_class(positive_class, classes)
        listing.items = [
            i if i.label == positive_class else replace(i, label=f"not {positive_class}")
            for i in listing.items
        ]
    if escaped_classes := sorted(filter(ESCAPE.search, listing.get_classes())):
        listing.notes.append(
            f"Some names are not UTF-8, such as {escaped_classes[0]}. For the true ones, give "
            "--encoding: cp932 for a zip from Japanese Windows, gbk for Chinese, cp850 for "
            "Western European."
        )
    return listing


def _read_source(
    files: list[SourceFile],
    label_files: list[SourceFile],
    origin: DatasetOrigin,
    known_class_keys: Collection[str] = (),
) -> ImageListing:
    images: list[SourceFile] = []
    other_files: list[SourceFile] = []
    for file in remove_outputs(files):
        (images if file.is_image() else other_files).append(file)
    unsupported_archives = [
        file.path for file in other_files if file.name.lower().endswith((".rar", ".7z"))
    ]
    if unsupported_archives and not images:
        raise DataError(
            f"Cannot unpack {format_truncated_list(unsupported_archives)}. Unpack it yourself and "
            "pass the directory."
        )
    if not images:
        detail = (
            f", only {format_truncated_list((file.name for file in other_files), 3)}"
            if other_files
            else ""
        )
        detail += " that --exclude leaves" * bool(origin.reading.exclude)
        raise DataError(
            f"No images in {format_truncated_list(origin.sources)}{detail}. Pass a directory, zip "
            "or tar."
        )
    builtin = BUILTIN[origin.layout] if origin.layout else None
    masks = find_masks(images)
    images = [image for image in images if image.path not in masks.certain]
    listing = read_layout(
        images, other_files, label_files, origin.reading, builtin, known_class_keys
    )
    if not (listing.label_columns or origin.reading.label_column):
        reject_ambiguous_masks(listing, masks)
    listing.record_skipped(MASK_SKIP_REASON, masks.certain)
    if builtin and listing.label_columns:
        apply_builtin_classes(listing, builtin)
    redundant_paths = find_repeated_paths([item.file for item in listing.items])
    listing.items = [item for item in listing.items if item.file.path not in redundant_paths]
    listing.record_skipped(REPEATED_SKIP_REASON, redundant_paths)
    listing.record_skipped("rar and 7z archives", unsupported_archives)
    return listing


def _add_derived_images(
    listing: ImageListing, files: list[SourceFile], origin: DatasetOrigin
) -> None:
    """Add the derived images. The table, column and config options apply only to the originals."""
    read_options = replace(
        origin.reading,
        labels=None,
        label_column=None,
        group_column=None,
        hub_config=None,
        label_separator=None,
    )
    known_class_keys = set(map(get_class_key, listing.get_classes()))
    derived_listing = _read_source(
        files, [], replace(origin, sources=origin.derived, reading=read_options), known_class_keys
    )
    convert_task_kind(derived_listing, listing.task_kind, known_class_keys)
    listing.items += [replace(item, derived=True) for item in derived_listing.items]
    listing.notes += derived_listing.notes
    for reason, names in derived_listing.skipped.items():
        listing.record_skipped(reason, names)


def _check_source_split(listing: ImageListing) -> None:
    originals = [item for item in listing.items if not item.derived]
    splits = {item.source_split for item in originals}
    if len(splits) <= 1:
        listing.items = [replace(item, source_split=UNUSED) for item in listing.items]
    elif UNUSED in splits:
        unassigned_paths = [item.file.path for item in originals if item.source_split == UNUSED]
        raise OptionError(
            "Some images are in a train, val or test split and these are in none: "
            f"{format_truncated_list(unassigned_paths, 3)}. Give them one, or leave them out:",
            exclude=build_exclude_patterns(
                unassigned_paths, (i.file.path for i in originals if i.source_split != UNUSED)
            ),
        )
    elif TRAIN not in splits:
        raise DataError("The source's split has no training images. Mark some as train.")
    else:
        listing.read_as += ", with its own split"
