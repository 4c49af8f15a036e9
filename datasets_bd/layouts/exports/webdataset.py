"""WebDataset: tar shards in which a sample's files share a key, as `a.jpg` and `a.cls` do."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from datasets_bd.errors import DataError, OptionError
from datasets_bd.layouts.exports.records import ExportRecord, build_table_file, format_fields
from datasets_bd.layouts.json_records import read_json_values
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.names import LiteralLabels
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.table_file import ExportMetadata, TableFile, apply_class_names
from datasets_bd.layouts.yolo_config import read_class_list
from datasets_bd.sources.file import SourceFile

MAX_MEMBER_BYTES = 10**6

_TOOL = "WebDataset"
_CLASS_EXTENSIONS = ("cls", "cls2", "class")
_CLASS_LIST_FILENAMES = ("classnames.txt", "classes.txt")
_SHARD = re.compile(r"(?:.*/)?(?:[^/]*[-_. ])?\d+(?:-of-\d+)?\.(?:tar|tar\.gz|tgz)(?=/|$)")

_Sample = tuple[SourceFile, dict[str, SourceFile]]
"""An image, and its other files by extension."""


def read_shards(
    files: list[SourceFile], resolver: ImageResolver
) -> tuple[list[TableFile], set[str]]:
    """Return a table for each shard, of `cls` and the JSON fields, and the paths that it uses."""
    shards = _group_samples(files, resolver.images)
    class_list = next((file for file in files if file.name.lower() in _CLASS_LIST_FILENAMES), None)
    class_names = {"cls": read_class_list(class_list)} if shards and class_list else None
    records = {shard: list(map(_read_sample, samples)) for shard, samples in shards.items()}
    if not class_names:
        _name_classes_by_directory([record for shard in records.values() for record in shard])
    table_files = []
    for shard, samples in shards.items():
        image = samples[0][0]
        file = replace(image, path=shard, class_names=image.class_names or class_names)
        table_file = build_table_file(file, records[shard], ExportMetadata(_TOOL, ["cls"]))
        table_file.split = None  # the images' paths give it
        apply_class_names(table_file)
        table_files.append(table_file)
    used_paths = {
        member.path
        for samples in shards.values()
        for _, members in samples
        for member in members.values()
        if members.keys() & {"json", *_CLASS_EXTENSIONS}
    }
    return table_files, used_paths


def reject_shards_as_classes(listing: ImageListing, shard_paths: Collection[str]) -> None:
    """Raise if the class directories of `listing` are the shards, which hold arbitrary samples."""
    if all(item.file.directory in shard_paths for item in listing.items) and all(
        _SHARD.fullmatch(f"{name}.tar") for name in listing.get_classes()
    ):
        raise OptionError(
            f"The WebDataset shards, such as {min(shard_paths, default='')}, have no .cls file or "
            "JSON field that labels their images. Give a table with --labels. If each shard is a "
            "class:",
            label_column="folder1",
        )


def _group_samples(files: list[SourceFile], images: list[SourceFile]) -> dict[str, list[_Sample]]:
    """Group the images by shard. Outside a numbered tar, only a `.cls` file marks the format."""
    members: dict[str, dict[str, SourceFile]] = defaultdict(dict)
    class_keys = {
        file.path.rpartition(".")[0]
        for file in files
        if file.name.rpartition(".")[2].lower() in _CLASS_EXTENSIONS
    }
    for file in files:
        base, _, extension = file.path.rpartition(".")
        if base in class_keys or (".t" in file.directory and _SHARD.match(file.directory)):
            members[base][extension.lower()] = file
    shards: dict[str, list[_Sample]] = defaultdict(list)
    images_by_key: dict[str, SourceFile] = {}
    for image in images if members else ():
        keys = (f"{image.directory}/{stem}" for stem in (image.stem, image.name.partition(".")[0]))
        if not (key := next((key for key in keys if key in members), None)):
            continue
        if (other := images_by_key.setdefault(key, image)) is not image:
            raise OptionError(
                f"The WebDataset sample {key} has several images: {other.name} and {image.name}. "
                "To use only the first:",
                exclude=(f"*.{image.name.partition('.')[2]}",),
            )
        match = _SHARD.match(image.path)
        shards[match[0] if match else image.directory].append((image, members[key]))
    return shards if 2 * len(images_by_key) > len(images) else {}


def _read_sample(sample: _Sample) -> ExportRecord:
    image, members = sample
    cells: dict[str, str] = {}
    for extension, member in members.items():
        if extension in (*_CLASS_EXTENSIONS, "json") and member.size > MAX_MEMBER_BYTES:
            raise DataError(
                f"{member.path} is over the limit of {MAX_MEMBER_BYTES // 10**6} MB for "
                "a sample's labels."
            )
        if extension == "json":
            (value,) = read_json_values(member)
            cells = format_fields(value if isinstance(value, dict) else {"json": value}) | cells
        elif extension in _CLASS_EXTENSIONS:
            text = member.read_text().strip()
            is_id_list = re.fullmatch(r"\d+([\s,]+\d+)+", text)
            cells["cls"] = LiteralLabels(re.findall(r"\d+", text)) if is_id_list else text
    return ExportRecord(image.name, image, cells)


def _name_classes_by_directory(records: list[ExportRecord]) -> None:
    """If each class id has its own directory, as in `n01440764/a.jpg`, use the directory's name."""
    directories = [
        (record.cells, record.image.directory.rpartition("/")[2])
        for record in records
        if record.image
        and not record.image.class_names
        and not _SHARD.fullmatch(record.image.directory)
    ]
    pairs = {(cells.get("cls"), name) for cells, name in directories}
    if len(directories) == len(records) and 1 < len(pairs) == len(dict(pairs)) == len(
        {n for _, n in pairs}
    ):
        for cells, name in directories:
            cells["cls"] = LiteralLabels([name])
