"""Compare two versions of a dataset, and count the changes between them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from analysis.ranking.rule import Row


@dataclass(frozen=True)
class VersionChanges:
    """The changes from an earlier version to a later one, among the images that a split uses."""

    added: int
    removed: int
    relabelled: int
    added_classes: list[str]
    removed_classes: list[str]
    by_path: bool  # images were matched by path, because their digests were not recorded


@dataclass(frozen=True, eq=False, repr=False)
class DatasetVersion:
    """A dataset's images and labels, as recorded for one scheme."""

    partition_row: Row  # a row of `partitions`
    samples: Sequence[pa.Table]  # the scheme's rows of `samples`, in any number of tables

    def compute_changes_since(self, earlier: "DatasetVersion") -> VersionChanges:
        images = [*self._image_rows.values(), *earlier._image_rows.values()]
        key = "digest" if all(image["digest"] for image in images) else "path"
        before, after = earlier._count_labels_by(key), self._count_labels_by(key)
        retained_count = relabelled = 0
        for image in before.keys() & after.keys():
            match_count = min(before[image].total(), after[image].total())
            retained_count += match_count
            relabelled += match_count - (before[image] & after[image]).total()
        old_classes, new_classes = earlier.partition_row["classes"], self.partition_row["classes"]
        return VersionChanges(
            added=len(self._image_rows) - retained_count,
            removed=len(earlier._image_rows) - retained_count,
            relabelled=relabelled,
            added_classes=[name for name in new_classes if name not in old_classes],
            removed_classes=[name for name in old_classes if name not in new_classes],
            by_path=key == "path",
        )

    @cached_property
    def _image_rows(self) -> dict[int, Row]:
        return {row["sample"]: row for table in self.samples for row in table.to_pylist()}

    def _count_labels_by(self, column: str) -> dict[object, Counter[str]]:
        """Count the labels for each value of `column`. Identical files share one digest."""
        labels: defaultdict[object, Counter[str]] = defaultdict(Counter)
        for image in self._image_rows.values():
            labels[image[column]][image["label"]] += 1
        return labels
