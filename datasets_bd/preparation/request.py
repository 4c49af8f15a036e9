"""The caller's requirements for a build, which are not part of the dataset's identity."""

from collections.abc import Sequence
from dataclasses import dataclass

from datasets_bd.errors import DataError
from datasets_bd.system.progress import ProgressCallback


class DecodingStage(str):
    """The type of the description that `ProgressCallback` gets while images are decoded."""


@dataclass(frozen=True)
class BuildRequest:
    image_size: int
    """The size to decode at if the source has to be read."""
    progress: ProgressCallback | None = None
    min_class_count: int = 2
    """Training needs two classes, and evaluation one."""

    def check_depth_conflict(self, depth_conflict: str | None) -> None:
        """Reject mixed bit depths for training. Evaluation scales each image separately."""
        if depth_conflict and self.min_class_count > 1:
            raise DataError(depth_conflict)


def check_class_count(classes: Sequence[str], min_class_count: int, notes: Sequence[str]) -> None:
    """Raise if there are fewer than `min_class_count` classes. `notes` list the skipped files."""
    if len(classes) >= min_class_count:
        return
    if not classes:
        cause = "No image is labelled and readable."
    elif len(classes) == 1:
        cause = f"All the images are '{classes[0]}', and a classifier needs two classes or more."
    else:
        cause = f"There are {len(classes)} classes, and min_class_count is {min_class_count}."
    raise DataError(" ".join([cause, *notes])[:500])
