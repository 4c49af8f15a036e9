"""Combine the labels that several annotators gave an image."""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from datasets_bd.layouts.listing import ImageListing


@dataclass
class VoteResult:
    """Each mapping is by image path. An image with a tied vote has no entry in `labels`."""

    labels: dict[str, set[str]] = field(default_factory=dict)
    disagreements: dict[str, str] = field(default_factory=dict)

    def record_disagreements(self, listing: ImageListing) -> None:
        """Add the disagreements to `listing`, which has skipped the images with a tied vote."""
        tied_paths = self.disagreements.keys() - {item.file.path for item in listing.items}
        previous, listing.skipped = listing.skipped, {}
        for reason, names in previous.items():
            listing.record_skipped(reason, (name for name in names if name not in tied_paths))
        listing.record_skipped("images whose annotators' votes are tied", sorted(tied_paths))
        listing.disagreements |= {
            path: votes for path, votes in self.disagreements.items() if path not in tied_paths
        }
        if count := len(self.disagreements) - len(tied_paths):
            listing.notes.append(
                f"Images whose annotators disagree ({count:,}) have the majority's label. "
                "`bdsweep data check` lists them."
            )


def count_votes(votes_by_path: Mapping[str, list[Collection[str]]]) -> VoteResult:
    """Each vote is the set of classes that one annotator gave the image."""
    result = VoteResult()
    for path, votes in votes_by_path.items():
        counts = Counter(tuple(sorted(set(vote))) for vote in votes)
        if (labels := _find_majority(counts)) is not None:
            result.labels[path] = labels
        if len(counts) > 1:
            result.disagreements[path] = ", ".join(
                f"{' + '.join(names) or 'no class'} {count}"
                for names, count in sorted(counts.items(), key=lambda pair: (-pair[1], pair[0]))
            )
    return result


def _find_majority(counts: Counter[tuple[str, ...]]) -> set[str] | None:
    """The most frequent single choice, or else each class that over half chose. None if tied."""
    if all(len(names) == 1 for names in counts):
        (names, count), *others = counts.most_common(2)
        return None if others and others[0][1] == count else set(names)
    class_counts = Counter(name for names in counts.elements() for name in names)
    if any(2 * count == counts.total() for count in class_counts.values()):
        return None
    return {name for name, count in class_counts.items() if 2 * count > counts.total()}
