"""The split that a source gives in a column, in a Hub config, or by lists such as `train.txt`."""

from collections.abc import Iterable
from dataclasses import replace

from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.names import EVALUATION_WORDS, get_class_key, parse_split_name
from datasets_bd.layouts.tables.table import LabelTable
from datasets_bd.layouts.tables.table_file import TableEntry
from datasets_bd.layouts.tables.values import is_flag_column, parse_flag
from datasets_bd.options import TEST, TRAIN, UNUSED, VAL

_HEADINGS = ("split", "subset", "set", "dataset", "partition", "usage", "phase")

FLAG_SPLITS = {"isvalid": VAL, "isval": VAL, "isvalidation": VAL, "istest": TEST}
"""The split of the images that a column such as fastai's `is_valid` marks, by the column's key."""


def assign_splits(listing: ImageListing, table: LabelTable) -> None:
    """Set each item's split from a column, else a Hub config, else lists, else directories."""
    column_splits = (
        _read_column_splits(table, listing)
        or _read_flag_splits(table, listing)
        or _read_hub_splits(table, listing)
    )
    listed_splits = read_list_splits(table)
    labelled_paths = [item.file.path for item in listing.items]
    if column_splits:
        listing.items = [
            replace(i, source_split=column_splits.get(i.file.path, i.source_split))
            for i in listing.items
        ]
    elif 2 * sum(path in listed_splits for path in labelled_paths) > len(labelled_paths):
        items = [
            replace(
                item, source_split=max(item.source_split, listed_splits.get(item.file.path, UNUSED))
            )
            for item in listing.items
        ]
        if len({item.source_split for item in items} - {UNUSED}) > 1:
            keep_items_with_split(listing, items)


def keep_items_with_split(listing: ImageListing, items: list[LabelledImage]) -> None:
    """Replace the listing's items by those of `items` that have a split, and skip the others."""
    listing.items = [item for item in items if item.source_split != UNUSED]
    unlisted_paths = [item.file.path for item in items if item.source_split == UNUSED]
    listing.record_skipped("images in no split's list", unlisted_paths)


def read_list_splits(table: LabelTable) -> dict[str, int]:
    """Each listed image's split. Empty if the lists overlap much, as those of several folds do."""
    splits: dict[str, int] = {}
    conflicting_paths = set()
    for entry in table.entries:
        if (split := entry.table_file.split) is not None:
            path = entry.image.path
            if splits.setdefault(path, split) != split:
                conflicting_paths.add(path)
                splits[path] = max(splits[path], split)
    for table_file in table.table_files:
        if get_class_key(table_file.file.stem) == "trainval":
            splits = {entry.image.path: TRAIN for entry in table_file.entries} | splits
    return splits if 10 * len(conflicting_paths) <= len(splits) and TRAIN in splits.values() else {}


def _read_column_splits(table: LabelTable, listing: ImageListing) -> dict[str, int]:
    for key in _HEADINGS:
        values = table.get_column(key)
        split_by_value = {value: parse_split_name(value) for value in set(values) - {""}}
        recognised = [split is not None for split in split_by_value.values()]
        if key in listing.label_columns:
            continue
        if not (any(recognised) and (all(recognised) or key in _HEADINGS[:2])):
            if key == "split" and len(split_by_value) > 1:
                listing.notes.append(_describe_unused_splits(split_by_value))
            continue
        splits: dict[str, int] = {}
        for entry, value in zip(table.entries, table.get_validated_column(key), strict=True):
            if not value:
                continue
            if (split := split_by_value[value]) is None:
                raise DataError(
                    f"{entry.location} has the split '{value}'. Use train, val or test."
                )
            _set_split(splits, entry, split)
        return splits
    return {}


def _read_flag_splits(table: LabelTable, listing: ImageListing) -> dict[str, int]:
    """The marked images are held out, and the others are for training."""
    keys = sorted((FLAG_SPLITS.keys() & table.headings.keys()) - {*listing.label_columns})
    splits: dict[str, int] = {}
    columns = [table.get_validated_column(key) for key in keys]
    for entry, *cells in zip(table.entries, *columns, strict=True):
        if not any(key in entry.table_file.columns for key in keys):
            continue
        if any(cells) and not is_flag_column(cells):
            raise DataError(
                f"{entry.location} has '{format_truncated_list(cells)}' for "
                f"{format_truncated_list(table.headings[key] for key in keys)}. Use True or False."
            )
        marked_splits = (FLAG_SPLITS[k] for k, c in zip(keys, cells, strict=True) if parse_flag(c))
        _set_split(splits, entry, max(marked_splits, default=TRAIN))
    training_count = sum(split == TRAIN for split in splits.values())
    if 2 * training_count < len(splits):  # it may mark the usable images instead
        listing.notes.append(
            f"The column {format_truncated_list(table.headings[key] for key in keys)} marks most "
            "images, so it is not used as a split. To use it, give a column `split` of train and "
            "val."
        )
        return {}
    return splits if training_count < len(splits) else {}


def _read_hub_splits(table: LabelTable, listing: ImageListing) -> dict[str, int]:
    """The splits that a Hugging Face config gives the images, or the tables that list them."""
    table_names = {
        entry.image.path: name
        for entry in table.entries
        if (name := entry.table_file.file.split_name)
    }
    names = {
        item.file.path: name
        for item in listing.items
        if (name := item.file.split_name or table_names.get(item.file.path))
    }
    splits = {name: parse_split_name(name) for name in set(names.values())}
    if VAL not in splits.values() and "test" in splits:
        splits |= {name: VAL for name in splits if name in EVALUATION_WORDS}
    unknown_names = sorted(name for name, split in splits.items() if split is None)
    if unknown_names and len(set(splits.values()) - {None}) < 2:
        if len(splits) > 1:
            listing.notes.append(_describe_unused_splits(splits))
        return {path: UNUSED for path, name in names.items() if name not in unknown_names}
    return {path: UNUSED if (s := splits[name]) is None else s for path, name in names.items()}


def _set_split(splits: dict[str, int], entry: TableEntry, split: int) -> None:
    if splits.setdefault(entry.image.path, split) != split:
        raise DataError(f"{entry.location} lists its image again in another split. Keep one.")


def _describe_unused_splits(names: Iterable[str]) -> str:
    return (
        f"The source's splits {format_truncated_list(sorted(names))} are not used, since their "
        "names do not say which is train, val or test. Rename them to use them."
    )
