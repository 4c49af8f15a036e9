"""Detect a source's layout. Directories are classes only if no annotation file overrides them."""

from collections.abc import Collection

from datasets_bd.builtin_registry import BuiltinDataset
from datasets_bd.errors import DataError, OptionError, format_truncated_list
from datasets_bd.layouts import yolo
from datasets_bd.layouts.annotations import find_annotations
from datasets_bd.layouts.boxes import BoxAnnotations, label_by_boxes
from datasets_bd.layouts.builtin import read_builtin_layout
from datasets_bd.layouts.directories import (
    LEVEL_PATTERN,
    SingleDirectoryError,
    are_plausible_class_names,
    read_class_directories,
    read_single_class,
)
from datasets_bd.layouts.exports import read_exports
from datasets_bd.layouts.exports.webdataset import reject_shards_as_classes
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.names import get_class_key
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables import columns
from datasets_bd.layouts.tables.groups import assign_groups
from datasets_bd.layouts.tables.labels import read_labels
from datasets_bd.layouts.tables.splits import assign_splits, read_list_splits
from datasets_bd.layouts.tables.table import LabelTable, is_label_table, read_table
from datasets_bd.layouts.tables.table_file import TableFile
from datasets_bd.layouts.tables.values import MAYBE_MISSING, MISSING, strip_decimal_zero
from datasets_bd.layouts.yolo_config import find_split_lists
from datasets_bd.options import ReadOptions
from datasets_bd.sources.exclusion import escape_patterns
from datasets_bd.sources.file import SourceFile
from datasets_bd.store.label_text import BACKGROUND


def read_layout(
    images: list[SourceFile],
    other_files: list[SourceFile],
    label_files: list[SourceFile],
    read_options: ReadOptions,
    builtin: BuiltinDataset | None,
    known_class_keys: Collection[str],
) -> ImageListing:
    """Label `images`. `label_files` are the files that `--labels` selects."""
    resolver, column = ImageResolver(images), read_options.label_column
    label_files = label_files or [file for file in other_files if is_label_table(file)]
    boxes = find_annotations(label_files or other_files, resolver)
    label_files = _remove_files(label_files, boxes.annotation_paths)
    other_files = _remove_files(other_files, boxes.annotation_paths)
    has_label_files, is_level = bool(label_files), bool(LEVEL_PATTERN.fullmatch(column or ""))
    exports: list[TableFile] = []
    if has_label_files or not (is_level or builtin):
        exports, export_paths = read_exports(label_files or other_files, resolver)
        label_files = _remove_files(label_files, export_paths)
        other_files = _remove_files(other_files, export_paths)
    yolo_labels = {} if has_label_files else yolo.find_label_files(resolver, other_files)
    split_list_paths = find_split_lists(other_files) if yolo_labels else {}
    table = read_table(
        label_files, other_files, resolver, split_list_paths, exports, has_label_files
    )

    if is_level and column not in table.headings:
        try:
            listing = read_class_directories(images, level=column)
        except SingleDirectoryError:
            listing = read_single_class(resolver.images)
    elif column:
        listing = read_labels(table, table.resolve_label_keys(column), resolver, read_options)
    elif builtin and builtin.positive_box_class is None and not has_label_files:
        listing = read_builtin_layout(images, builtin)
    elif yolo_labels:
        listed_splits = read_list_splits(table) or {
            entry.image.path: split
            for entry in table.entries
            if (split := split_list_paths.get(entry.table_file.file.path)) is not None
        }
        boxes = yolo.read_yolo(resolver, other_files, yolo_labels, listed_splits, builtin)
        listing = label_by_boxes(boxes, resolver, read_options.positive, builtin)
    else:
        directory_listing = _try_read_directories(images, builtin, known_class_keys, exports)
        if boxes.classes:
            listing = _choose_boxes_or_directories(
                boxes, directory_listing, resolver, read_options, builtin
            )
        elif table.export_label_keys:
            listing = _choose_export_or_directories(
                table, directory_listing, resolver, read_options
            )
        else:
            # A `labels.csv` without a column of labels may only list the classes.
            has_label_heading = not table.headings.keys().isdisjoint(columns.LABEL_KEYS)
            is_explicit = bool(has_label_files and (has_label_heading or read_options.labels))
            is_explicit |= any(export.has_votes for export in table.exports)
            listing = _choose_table_or_directories(
                table, is_explicit, directory_listing, resolver, read_options
            )
    _note_exports(listing, exports)
    assign_splits(listing, table)
    assign_groups(listing, table, read_options.group_column)
    return listing


def _remove_files(files: list[SourceFile], paths: Collection[str]) -> list[SourceFile]:
    return [file for file in files if file.path not in paths]


def _try_read_directories(
    images: list[SourceFile],
    builtin: BuiltinDataset | None,
    known_class_keys: Collection[str],
    exports: list[TableFile],
) -> ImageListing | DataError:
    """Return the listing by directories, or its error, to raise if no other layout applies."""
    try:
        if builtin:
            return read_builtin_layout(images, builtin)
        listing = read_class_directories(images, known_class_keys)
        reject_shards_as_classes(listing, {table_file.file.path for table_file in exports})
        return listing
    except DataError as error:
        return error


def _choose_boxes_or_directories(
    boxes: BoxAnnotations,
    directory_listing: ImageListing | DataError,
    resolver: ImageResolver,
    read_options: ReadOptions,
    builtin: BuiltinDataset | None,
) -> ImageListing:
    """Use the directories as classes if the boxes only locate the subject."""
    if isinstance(directory_listing, ImageListing) and are_plausible_class_names(
        directory_listing.get_classes()
    ):
        pairs = [
            (item.label, "|".join(sorted(boxes.classes[item.file.path])))
            for item in directory_listing.items
            if boxes.classes.get(item.file.path)
        ]
        directory_labels, box_labels = [label for label, _ in pairs], [names for _, names in pairs]
        requests_box_class = (
            read_options.positive
            in set().union(*boxes.classes.values()) - directory_listing.get_classes()
        )
        is_consistent = len(set(box_labels)) == 1 or _are_equivalent_labellings(
            directory_labels, box_labels
        )
        if len(set(directory_labels)) > 1 and is_consistent and not requests_box_class:
            return directory_listing
    return label_by_boxes(boxes, resolver, read_options.positive, builtin)


def _choose_export_or_directories(
    table: LabelTable,
    directory_listing: ImageListing | DataError,
    resolver: ImageResolver,
    read_options: ReadOptions,
) -> ImageListing:
    """Use the directories as classes if the export's regions only locate the subject."""
    keys = columns.select_label_columns(table, read_options.positive)
    listing = read_labels(table, keys, resolver, read_options)
    if (
        listing.has_box_labels
        and read_options.positive not in listing.get_classes()
        and len(listing.get_classes() - {BACKGROUND}) == 1
        and isinstance(directory_listing, ImageListing)
        and are_plausible_class_names(directory_listing.get_classes())
    ):
        return directory_listing
    return listing


def _note_exports(listing: ImageListing, exports: list[TableFile]) -> None:
    """Add the notes of the exports that the labels come from, and name the others."""
    unused_paths = []
    for table_file in exports:
        if table_file.export and not table_file.columns.keys().isdisjoint(listing.label_columns):
            listing.notes += table_file.export.notes
        elif table_file.export and table_file.export.label_keys:
            unused_paths.append(table_file.file.path)
    if unused_paths and not listing.label_columns:
        listing.notes.append(
            f"The labels in {format_truncated_list(unused_paths, 3)} are not used. To use them, "
            "name the file with --labels."
        )


def _choose_table_or_directories(
    table: LabelTable,
    is_explicit: bool,
    directory_listing: ImageListing | DataError,
    resolver: ImageResolver,
    read_options: ReadOptions,
) -> ImageListing:
    if isinstance(directory_listing, ImageListing) and table.entries:
        directory_labels = {item.file.path: item.label for item in directory_listing.items}
        listed_paths = {
            e.image.path for e in table.entries if e.table_file.columns
        } & directory_labels.keys()
        if not listed_paths and _label_remaining_images(directory_listing, table, resolver):
            return directory_listing
        if not is_explicit and are_plausible_class_names(directory_listing.get_classes()):
            if 2 * len(listed_paths) < len(directory_labels) or _table_matches_directories(
                table, directory_labels
            ):
                _label_remaining_images(directory_listing, table, resolver)
                return directory_listing
            _reject_ambiguous_labels(table, directory_listing)
    if keys := columns.select_label_columns(table, read_options.positive):
        return read_labels(table, keys, resolver, read_options)
    if isinstance(directory_listing, ImageListing) and not is_explicit:
        return directory_listing
    if constant_key := columns.find_constant_label(table):
        return read_labels(table, [constant_key], resolver, read_options)
    if varying_keys := [key for key in table.headings if len(set(table.get_column(key))) > 1]:
        raise columns.create_ambiguous_column_error(table, varying_keys)
    if isinstance(directory_listing, SingleDirectoryError):
        if not is_explicit:
            return read_single_class(resolver.images)
    elif isinstance(directory_listing, DataError):
        raise directory_listing
    raise DataError(
        f"{table.format_filenames()} names images but has no labels. Add a column of them."
    )


def _table_matches_directories(table: LabelTable, directory_labels: dict[str, str]) -> bool:
    """Whether the label column, or else any column, partitions the images as directories do."""
    for key in [key for key in ("label", "labels") if key in table.headings] or table.headings:
        pairs = [
            (directory_labels[entry.image.path], strip_decimal_zero(value))
            for entry, value in zip(table.entries, table.get_column(key), strict=True)
            if value and entry.image.path in directory_labels
        ]
        if pairs and _are_equivalent_labellings(*zip(*pairs, strict=True)):
            return True
    return False


def _are_equivalent_labellings(
    first_labels: Collection[str], second_labels: Collection[str]
) -> bool:
    """Whether two labellings differ only in their names, and do not merely swap them."""
    first_keys, second_keys = (
        [get_class_key(label) for label in labels] for labels in (first_labels, second_labels)
    )
    return first_keys == second_keys or (
        columns.are_equivalent_columns(first_keys, second_keys)
        and set(first_keys) != set(second_keys)
    )


def _label_remaining_images(
    directory_listing: ImageListing, table: LabelTable, resolver: ImageResolver
) -> bool:
    """Add the images outside the class directories, if the table gives most a known class."""
    classes = {get_class_key(label): label for label in directory_listing.get_classes()}
    labelled_paths = {item.file.path for item in directory_listing.items}
    for key in sorted(table.headings, key=lambda key: not columns.is_likely_label(key)):
        cells = map(strip_decimal_zero, table.get_column(key))
        table_labels = {
            e.image.path: (e.image, v) for e, v in zip(table.entries, cells, strict=True) if v
        }
        items = [
            LabelledImage(
                image, classes.get(get_class_key(label), label), resolver.get_split(image)
            )
            for path, (image, label) in table_labels.items()
            if path not in labelled_paths and label not in MISSING | MAYBE_MISSING
        ]
        known_class_count = sum(get_class_key(item.label) in classes for item in items)
        if 2 * known_class_count > len(items) and columns.is_likely_label(key):
            table.get_validated_column(key)
            directory_listing.restore_items(items)
            directory_listing.read_as += f" and {table.format_filenames(key)}"
            return True
    return False


def _reject_ambiguous_labels(table: LabelTable, directory_listing: ImageListing) -> None:
    """Raise if a column conflicts with the class directories and has no label-like heading."""
    candidate_keys = columns.find_candidate_columns(table)
    if candidate_keys and not any(map(columns.is_likely_label, candidate_keys)):
        files = (
            s.file.path
            for s in table.table_files
            if not s.columns.keys().isdisjoint(candidate_keys)
        )
        raise OptionError(
            "The classes could be the directories "
            f"{format_truncated_list(sorted(directory_listing.get_classes()), 4)}, or the column "
            f"{format_truncated_list(table.headings[key] for key in candidate_keys)} of "
            f"{table.format_filenames(*candidate_keys)}. For a column, give --label-column. For "
            "the directories:",
            exclude=escape_patterns(*files),
        )
