"""Pascal VOC: an XML file of `<object>` boxes for each image, and a list for each class.

A class list, `ImageSets/Main/CLASS_SET.txt`, has lines of an image and 1, 0 (difficult) or -1. It
repeats the boxes in VOC's own data, and holds the image's tags in an export from CVAT.
"""

import posixpath
import re
from collections.abc import Collection

from datasets_bd.errors import DataError
from datasets_bd.layouts.boxes import BoxAnnotations
from datasets_bd.layouts.names import parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.xml_elements import iter_elements, report_xml_errors
from datasets_bd.sources.file import SourceFile

MAX_BYTES = 10 * 10**6

_ROOT = re.compile(rb"<annotation[\s>]")
_IMAGE_SET = re.compile(r"(.*/imagesets)/(main|action|layout|segmentation)/[^/]+\.txt")
_CLASS_LIST_LINE = re.compile(r"(.*\S)\s+(-1|0|\+?1)")


def read_annotations(files: list[SourceFile], resolver: ImageResolver) -> BoxAnnotations:
    boxes = _read_boxes(files, resolver)
    tags = _read_class_lists(files, resolver)
    boxes.annotation_paths |= tags.annotation_paths
    boxes.splits = tags.splits
    if all(names <= boxes.classes.get(path, set()) for path, names in tags.classes.items()):
        return boxes
    tags.annotation_paths = boxes.annotation_paths
    if any(boxes.classes.values()):
        tags.notes.append(
            "The labels are the tags in ImageSets/Main, and not the boxes. For the boxes, give "
            "--exclude 'Main/*_*.txt'."
        )
    return tags


def _read_boxes(files: list[SourceFile], resolver: ImageResolver) -> BoxAnnotations:
    boxes = BoxAnnotations("Pascal VOC")
    for file in files:
        if not (file.name.lower().endswith(".xml") and _is_annotation(file)):
            continue
        boxes.annotation_paths.add(file.path)
        with report_xml_errors(file):
            name, classes = _parse_annotation(file)
        directories = file.directory.split("/")[:0:-1]
        split = next((s for s in map(parse_split_name, directories) if s is not None), None)
        # The file's own name comes first, since `<filename>` is stale after a rename.
        names = (file.stem + posixpath.splitext(name)[1], file.stem, name)
        if image := next(
            filter(None, (resolver.find_image(n, file, split, directories) for n in names)), None
        ):
            boxes.classes.setdefault(image.path, set()).update(classes)
        else:
            boxes.missing_images.append(file.path)
    return boxes


def _read_class_lists(files: list[SourceFile], resolver: ImageResolver) -> BoxAnnotations:
    """Read the class lists, and mark all of `ImageSets` but `Main`'s plain lists as not tables."""
    tags = BoxAnnotations("Pascal VOC", has_boxes=False)
    matches = [
        (file, match) for file in files if (match := _IMAGE_SET.fullmatch(file.path.lower()))
    ]
    main_files = [file for file, match in matches if match[2] == "main"]
    main_roots = {match[1] for _, match in matches if match[2] == "main"}
    tags.annotation_paths = {f.path for f, m in matches if m[2] != "main" and m[1] in main_roots}
    class_lists = {
        file: rows for file in main_files if (rows := _parse_class_list(file)) is not None
    }
    set_names = {file.stem for file in main_files if file not in class_lists}
    images: dict[tuple[str, str, int | None], SourceFile | None] = {}
    for file, rows in class_lists.items():
        tags.annotation_paths.add(file.path)
        class_name, set_name = _split_list_name(file.stem, set_names)
        split = parse_split_name(set_name)
        for name, is_present in rows:
            if (key := (file.directory, name, split)) not in images:
                images[key] = resolver.find_image(name, file, split, ["JPEGImages"])
            if image := images[key]:
                tags.classes.setdefault(image.path, set()).update([class_name] * is_present)
                if split is not None and set_name not in set_names:
                    tags.splits[image.path] = split
    tags.missing_images = sorted({name for (_, name, _), image in images.items() if not image})
    return tags


def _parse_class_list(file: SourceFile) -> list[tuple[str, bool]] | None:
    """Return each image's name and whether it has the class. None if `file` is a plain list."""
    if "_" not in file.stem.strip("_"):
        return None
    lines = [line.strip()[:2000] for line in file.read_text().splitlines()]
    matches = {n: _CLASS_LIST_LINE.fullmatch(line) for n, line in enumerate(lines, start=1) if line}
    rows = [(match[1].strip('"'), match[2] != "-1") for match in matches.values() if match]
    if 2 * len(rows) < len(matches):
        return None
    if len(rows) < len(matches):
        line_number = next(n for n, match in matches.items() if not match)
        raise DataError(
            f"{file.path}, line {line_number}, is '{lines[line_number - 1][:40]}'. Each line of a "
            "class list needs an image's name and 1, 0 or -1."
        )
    return rows


def _split_list_name(stem: str, set_names: Collection[str]) -> tuple[str, str]:
    """Split `CLASS_SET`, where both may contain `_`."""
    matching_names = (name for name in set_names if stem[1:].endswith(f"_{name}"))
    set_name = max(matching_names, key=len, default=stem.rpartition("_")[2])
    return stem[: -len(set_name) - 1], set_name


def _is_annotation(file: SourceFile) -> bool:
    try:
        return bool(_ROOT.search(file.read_ascii_prefix(4096)))
    except DataError:
        return True  # so that it is reported as unreadable


def _parse_annotation(file: SourceFile) -> tuple[str, set[str]]:
    """The image's name and its objects' classes."""
    name, classes = "", set()
    for tags, element in iter_elements(file, MAX_BYTES):
        text = (element.text or "").strip()
        if tags == ["filename"]:
            name = text
        elif tags == ["object", "name"]:
            if not text:
                raise ValueError("an object has no name")
            classes.add(text)
    return name, classes
