"""YOLO boxes or polygons: a text file for each image, with a class number on each line."""

import re
from collections.abc import Mapping

from datasets_bd.builtin_registry import BuiltinDataset
from datasets_bd.errors import DataError, format_truncated_list
from datasets_bd.layouts.boxes import BoxAnnotations
from datasets_bd.layouts.label_studio_paths import TaskImageResolver
from datasets_bd.layouts.names import get_class_key, is_split_name, strip_archive_suffix
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.source_splits import infer_source_splits
from datasets_bd.layouts.unlabelled import is_unlabelled_name
from datasets_bd.layouts.yolo_config import (
    find_split_directories,
    read_class_names,
    read_label_studio_notes,
)
from datasets_bd.options import TRAIN, UNUSED
from datasets_bd.sources.exclusion import iter_ancestors
from datasets_bd.sources.file import SourceFile

_BACKGROUND_DIRECTORY = re.compile(r"(backgrounds?|negatives?)(images?)?")


def find_label_files(
    resolver: ImageResolver, other_files: list[SourceFile]
) -> dict[str, SourceFile]:
    """Each image's label file, by the image's path. Empty unless the layout is YOLO's."""
    images = resolver.images
    texts = {
        _get_pairing_key(file): file for file in other_files if file.name.lower().endswith(".txt")
    }
    paired = {image.path: text for image in images if (text := texts.get(_get_pairing_key(image)))}
    if label_studio_files := _list_label_studio_files(other_files):
        task_resolver, paired_files = TaskImageResolver(resolver), set(paired.values())
        for file in label_studio_files:  # named after the upload, which the image may predate
            if file not in paired_files and (image := task_resolver.find_image(file.stem, file)):
                paired.setdefault(image.path, file)
    has_label_directory = any(
        path.rpartition("/")[0] != text.directory for path, text in paired.items()
    )
    is_flat = (
        len({subpath for _, subpath in infer_source_splits({i.directory for i in images}).values()})
        == 1
    )
    # Text files beside images in class directories may be captions.
    return (
        paired
        if has_label_directory or is_flat or (paired and read_class_names(other_files))
        else {}
    )


def read_yolo(
    resolver: ImageResolver,
    other_files: list[SourceFile],
    labels: Mapping[str, SourceFile],
    listed_splits: Mapping[str, int],
    builtin: BuiltinDataset | None,
) -> BoxAnnotations:
    """Read the boxes. An image with no label file is background, unless its whole split has none.

    `listed_splits` maps image paths to splits. Without splits, each directory of images that
    `data.yaml` names counts as one, or else each `images` directory.
    """
    names = {} if builtin else read_class_names(other_files)
    class_ids = {path: _read_box_classes(file, names) for path, file in labels.items()}
    names = names or {class_id: str(class_id) for class_id in set().union(*class_ids.values())}
    boxes = BoxAnnotations("YOLO", class_names={str(i): name for i, name in names.items()})
    split_directories = find_split_directories(other_files, resolver.images)
    roots = {d: _find_root(d, split_directories) for d in {i.directory for i in resolver.images}}
    splits = {
        image.path: split
        for image in resolver.images
        if (split := listed_splits.get(image.path, split_directories.get(roots[image.directory])))
        is not None
    }
    if TRAIN in splits.values() and len(set(splits.values())) > 1:
        boxes.splits, boxes.has_final_splits = splits, True
    elif split_directories and all(resolver.get_split(i) == UNUSED for i in resolver.images):
        boxes.notes.append(
            "data.yaml names no held-out directory that is in the source and is not also for "
            "training, so it gives no split."
        )

    def get_subset_key(image: SourceFile) -> int | str:
        split = boxes.splits.get(image.path, resolver.get_split(image))
        return roots[image.directory] if split == UNUSED else split

    labelled_keys = {get_subset_key(image) for image in resolver.images if image.path in labels}
    labelled_keys |= {
        root
        for root in roots.values()
        if _BACKGROUND_DIRECTORY.fullmatch(get_class_key(root.rpartition("/")[2]))
    }
    if label_studio_files := _list_label_studio_files(other_files):
        if not split_directories:  # it writes a file for each task that was not skipped
            labelled_keys = set()
        used_files = set(labels.values())
        boxes.missing_images = [file.path for file in label_studio_files if file not in used_files]
    boxes.classes = {
        image.path: {names[class_id] for class_id in class_ids.get(image.path, ())}
        for image in resolver.images
        if image.path in labels or get_subset_key(image) in labelled_keys
    }
    return boxes


def _find_root(directory: str, split_directories: Mapping[str, int]) -> str:
    """Return the directory whose images are either all labelled, or all without labels."""
    ancestors = list(iter_ancestors(directory))[::-1]
    if root := next((ancestor for ancestor in ancestors if ancestor in split_directories), None):
        return root
    for ancestor in ancestors:
        name = ancestor.rpartition("/")[2]
        is_image_root = strip_archive_suffix(name).casefold() == "images"
        if is_image_root or is_split_name(name) or is_unlabelled_name(name):
            return ancestor if "/" in ancestor else directory
    return directory


def _list_label_studio_files(other_files: list[SourceFile]) -> list[SourceFile]:
    """The label files beside a `notes.json`."""
    directories = {f"{p.rpartition('/')[0]}/labels" for p in read_label_studio_notes(other_files)}
    return [f for f in other_files if f.directory in directories and f.name.endswith(".txt")]


def _get_pairing_key(file: SourceFile) -> tuple[str, ...]:
    """Return the key that an image and its label file share."""
    directories = (strip_archive_suffix(name).casefold() for name in file.directory.split("/"))
    return *(name for name in directories if name not in ("images", "labels")), file.stem


def _read_box_classes(file: SourceFile, names: Mapping[int, str]) -> set[int]:
    class_ids = set()
    for line_number, line in enumerate(file.read_text().splitlines(), start=1):
        fields = re.findall(r"[^\s,;]+", line.partition("#")[0])
        if not fields:
            continue
        id_match = re.fullmatch(r"(\d{1,9})(\.0*)?", fields[0])
        if not id_match or len(fields) < 5:
            raise DataError(
                f"{file.path}, line {line_number}, is not a YOLO box or polygon: '{line[:40]}'. "
                "Each line needs a class number and at least four coordinates."
            )
        if names and int(id_match[1]) not in names:
            raise DataError(
                f"{file.path}, line {line_number}, has class {id_match[1]}, but only {len(names)} "
                f"are named ({format_truncated_list(names.values())}). Add it to data.yaml or "
                "classes.txt."
            )
        class_ids.add(int(id_match[1]))
    return class_ids
