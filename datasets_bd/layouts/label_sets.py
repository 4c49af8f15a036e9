"""Give each image its label, for sources that can give it several classes or none."""

from collections.abc import Collection, Mapping
from functools import cache

from datasets_bd.errors import OptionError, find_closest_name, format_suggestion
from datasets_bd.layouts.listing import ImageListing, LabelledImage
from datasets_bd.layouts.names import get_class_key
from datasets_bd.layouts.repeated_directories import REPEATED_SKIP_REASON, find_repeated_paths
from datasets_bd.layouts.resolver import ImageResolver
from datasets_bd.options import LABEL_SEPARATOR
from datasets_bd.store.label_text import BACKGROUND, join_classes


def assign_labels(
    labels_by_path: Mapping[str, set[str]], resolver: ImageResolver, positive: str | None
) -> ImageListing:
    """Label the images in `labels_by_path`.

    The listing is multi-label if an image has several classes and `positive` is None. Otherwise an
    image with no class is background, and one with several gets `positive` if it has that class,
    or else any of its own, since the caller then merges all the other classes.
    """
    key = cache(get_class_key)
    has_several = any(len(set(map(key, labels))) > 1 for labels in labels_by_path.values())
    is_multilabel, positive_key = has_several and positive is None, get_class_key(positive or "")

    def select_label(path: str) -> str:
        if is_multilabel:
            return join_classes(labels_by_path[path])
        return min(
            labels_by_path[path],
            key=lambda name: (key(name) != positive_key, name),
            default=BACKGROUND,
        )

    if is_multilabel:
        _reject_separator(labels_by_path)
    elif has_several and positive is not None:
        find_positive_class(positive, set().union(*labels_by_path.values()))
    images = resolver.images
    listing = ImageListing(
        [
            LabelledImage(i, select_label(i.path), resolver.get_split(i))
            for i in images
            if i.path in labels_by_path
        ],
        task_kind="multilabel" if is_multilabel else "multiclass",
    )
    unlabelled_paths = {image.path for image in images} - labels_by_path.keys()
    redundant_paths = unlabelled_paths and unlabelled_paths & find_repeated_paths(images)
    listing.record_skipped("images with no label", unlabelled_paths - redundant_paths)
    listing.record_skipped(REPEATED_SKIP_REASON, redundant_paths)
    return listing


def _reject_separator(labels_by_path: Mapping[str, set[str]]) -> None:
    for path, labels in labels_by_path.items():
        for name in sorted(labels):
            if LABEL_SEPARATOR in name:
                raise OptionError(
                    f"{path} has the class '{name}'. In a multi-label dataset, "
                    f"'{LABEL_SEPARATOR}' separates the classes of an image, so rename that class "
                    "in the source. Or classify one class against the rest:",
                    positive=name,
                )


def find_positive_class(positive: str, classes: Collection[str]) -> str:
    """The class that `--positive` names."""
    for name in sorted(classes):
        if get_class_key(name) == get_class_key(positive):
            return name
    raise OptionError(
        f"There is no class '{positive}'. {format_suggestion(positive, classes)}",
        positive=find_closest_name(positive, classes) or min(classes, default=None),
    )
