"""COCO JSON: lists of `images`, `categories` and `annotations`."""

from collections import defaultdict
from collections.abc import Collection

from datasets_bd.errors import DataError
from datasets_bd.layouts.boxes import BoxAnnotations
from datasets_bd.layouts.json_records import read_json_records
from datasets_bd.layouts.label_studio_paths import TaskImageResolver
from datasets_bd.layouts.names import parse_split_name
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.values import strip_decimal_zero
from datasets_bd.layouts.votes import count_votes
from datasets_bd.sources.file import SourceFile


def read_annotations(files: list[SourceFile], resolver: ImageResolver) -> BoxAnnotations:
    """A listed image with no annotation is background, unless its whole file has none."""
    boxes = BoxAnnotations("COCO")
    stems = {image.stem for image in resolver.images}
    for file in files:
        if file.name.lower().endswith(".json") and file.stem not in stems:
            _add_annotations(boxes, file, resolver)
    return boxes


def _add_annotations(boxes: BoxAnnotations, file: SourceFile, resolver: ImageResolver) -> None:
    images: dict[str, str] = {}
    names: dict[str, str] = {}
    categories: dict[str, set[str]] = defaultdict(set)
    is_label_studio = False
    try:
        for section, record in read_json_records(file, object_keys=["info"]):
            if section == "annotations" and "category_id" in record:
                categories[_get_id(record, "image_id")].add(_get_id(record, "category_id"))
            elif section == "images" and "id" in record:
                images[_get_id(record, "id")] = record.get("file_name", "")
            elif section == "categories" and record.get("name"):
                names[_get_id(record, "id")] = record["name"]
            elif section == "info":
                is_label_studio |= record.get("contributor") == "Label Studio"
    except DataError:
        return  # it is tried as a table next, and reported then if it names the images
    if images:
        boxes.annotation_paths.add(file.path)
    if not (images and categories):
        return
    if unknown := set().union(*categories.values()) - names.keys():
        raise DataError(f"{file.path} uses the category {min(unknown)}. Add it to `categories`.")
    boxes.class_names |= names
    split = parse_split_name(file.stem)
    find_image = (TaskImageResolver(resolver) if is_label_studio else resolver).find_image
    votes: dict[str, list[Collection[str]]] = defaultdict(list)
    for image_id, name in images.items():
        if image := find_image(name, file, split):
            votes[image.path].append({names[category] for category in categories.get(image_id, ())})
            if split is not None:
                boxes.splits[image.path] = split
        else:
            boxes.missing_images.append(name)
    if is_label_studio:  # it lists an image once for each annotator
        result = count_votes(votes)
        boxes.votes.disagreements |= result.disagreements
        votes = {path: [classes] for path, classes in result.labels.items()}
    for path, class_sets in votes.items():
        boxes.classes.setdefault(path, set()).update(*class_sets)


def _get_id(record: dict[str, str], key: str) -> str:
    return strip_decimal_zero(record.get(key, ""))
