"""Move groups between the parts of a multi-label split, so that each part has each class.

A class that always occurs with rarer ones has no queue of its own in `assign_stratified_groups`,
so a part, even training, can be left without it.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence


def cover_classes(
    part_by_group: dict[int, int],
    members: Mapping[int, Counter[int]],
    filled: Counter[tuple[int, int]],
    class_count: int,
    fractions: Sequence[float],
) -> None:
    """Update `part_by_group` and `filled` until no move of one group improves the coverage.

    `members` counts the images of each movable group by class, and `filled` those of each class
    and part. Part 0 is training, unless all `fractions` are 1, which makes the parts folds.
    """
    parts, are_folds = range(len(fractions)), set(fractions) == {1}
    groups_by_class: dict[int, list[int]] = defaultdict(list)
    for group, counts in members.items():
        for label in counts.keys() & range(class_count):
            groups_by_class[label].append(group)

    def count_gaps(group: int) -> tuple[int, int]:
        """Count the group's classes that lack training images, then their empty parts."""
        presence = [
            [filled[label, part] > 0 for part in parts]
            for label in members[group]
            if label < class_count
        ]
        # A class that is in one fold only has no training image when that fold is held out.
        untrained_count = sum(sum(row) < 2 if are_folds else not row[0] for row in presence)
        return untrained_count, sum(row.count(False) for row in presence)

    def move_group(group: int, target: int) -> None:
        for label, count in members[group].items():
            filled[label, part_by_group[group]] -= count
            filled[label, target] += count
        part_by_group[group] = target

    def try_move(group: int, target: int) -> bool:
        source, gaps = part_by_group[group], count_gaps(group)
        move_group(group, target)
        if not (is_better := count_gaps(group) < gaps):
            move_group(group, source)
        return is_better

    has_moved = True
    while has_moved:
        has_moved = False
        for label, groups in sorted(groups_by_class.items()):
            for part in parts:
                if not filled[label, part]:
                    by_size = sorted(groups, key=lambda group: members[group].total())
                    has_moved |= any(try_move(group, part) for group in by_size)
