"""The rule that YOLO, COCO and Pascal VOC share: an image's class is that of its boxes."""

from dataclasses import dataclass, field, replace

from datasets_bd.builtin_registry import BuiltinDataset
from datasets_bd.layouts.label_sets import assign_labels
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.names import get_class_key
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.layouts.tables.splits import keep_items_with_split
from datasets_bd.layouts.votes import VoteResult
from datasets_bd.options import UNUSED


@dataclass
class BoxAnnotations:
    format: str
    classes: dict[str, set[str]] = field(default_factory=dict)
    """The classes of each annotated image's boxes, by its path."""
    class_names: dict[str, str] = field(default_factory=dict)
    """Class names by class id. `--positive` accepts either."""
    splits: dict[str, int] = field(default_factory=dict)
    """The split that an image's annotation file is named after, by the image's path."""
    annotation_paths: set[str] = field(default_factory=set)
    """The paths of the annotation files."""
    missing_images: list[str] = field(default_factory=list)
    """The annotated images that are not in the source."""
    has_boxes: bool = True
    """False if the classes are tags of the whole image."""
    has_final_splits: bool = False
    """Whether `splits` overrides the directory names. An image that has neither is then skipped."""
    votes: VoteResult = field(default_factory=VoteResult)
    notes: list[str] = field(default_factory=list)


def label_by_boxes(
    boxes: BoxAnnotations,
    resolver: ImageResolver,
    positive: str | None,
    builtin: BuiltinDataset | None,
) -> ImageListing:
    classes_by_path = boxes.classes
    if builtin and builtin.positive_box_class is not None:
        positive_class, negative_class = builtin.classes
        positive_names = {boxes.class_names.get(str(builtin.positive_box_class)), positive_class}
        positive_names |= {
            alias for alias, name in builtin.aliases.items() if name == positive_class
        }
        classes_by_path = {
            path: {positive_class if positive_names & classes else negative_class}
            for path, classes in classes_by_path.items()
        }
    elif positive is not None and get_class_key(positive) not in map(
        get_class_key, boxes.class_names.values()
    ):
        positive = boxes.class_names.get(positive, positive)
    listing = assign_labels(classes_by_path, resolver, positive)
    listing.has_box_labels, listing.positive = boxes.has_boxes, positive
    listing.read_as = f"{boxes.format} annotations"
    listing.notes += boxes.notes
    listing.record_skipped("annotations with no image", boxes.missing_images)
    boxes.votes.record_disagreements(listing)
    if boxes.has_final_splits:
        keep_items_with_split(
            listing,
            [
                replace(i, source_split=boxes.splits.get(i.file.path, i.source_split))
                for i in listing.items
            ],
        )
    elif all(
        item.file.path in boxes.splits or item.source_split != UNUSED for item in listing.items
    ):
        listing.items = [
            replace(
                item, source_split=max(item.source_split, boxes.splits.get(item.file.path, UNUSED))
            )
            for item in listing.items
        ]
    return listing
