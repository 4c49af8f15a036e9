"""Group any subset of a source's images, given the comparisons of all of them."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from datasets_bd.duplicates.filename_markers import find_marked_pairs, get_scoped_names
from datasets_bd.duplicates.pixel_comparison import Miniature, is_duplicate
from datasets_bd.layouts import ImageListing

RowPair = tuple[int, int]


@dataclass(frozen=True)
class ImageComparisons:
    """The result of `compare_images`. An image's id is its row in the listing that was compared."""

    pixel_ids: list[int]
    """For each image, the lowest id with identical pixels."""
    visual_pairs: list[RowPair]
    """The images that show the same content. An original appears under its `pixel_ids` entry."""
    pixel_matches: dict[RowPair, bool]
    """`is_duplicate` of each visual pair, and of each pair that file names mark."""
    miniatures: dict[int, Miniature]
    """Of the images that file names may pair differently in a subset."""

    def has_matching_pixels(self, first_id: int, second_id: int) -> bool:
        if (is_match := self.pixel_matches.get((first_id, second_id))) is not None:
            return is_match
        return is_duplicate(self.miniatures[first_id], self.miniatures[second_id])


@dataclass(frozen=True)
class DuplicateGroups:
    groups: list[int]
    """For each row, the lowest row of its group."""
    parents: list[list[int]]
    """For each derived row, the originals that it was derived from."""
    duplicate_ids: list[int]
    """For each row, the lowest row with near-identical pixels."""
    conflicts: list[list[int]]
    """For each image that has several labels, one row per label."""


def group_duplicates(
    listing: ImageListing, image_ids: Sequence[int], comparisons: ImageComparisons
) -> DuplicateGroups:
    """Group the originals, which come first, and trace derived images to them.

    `image_ids` has each item's id in `comparisons`. A derived image never joins two groups, so
    adding some changes no split.
    """
    items = listing.items
    original_count = sum(not item.derived for item in items)
    pixel_ids = [comparisons.pixel_ids[image_id] for image_id in image_ids]
    identical = list(pair_equal_keys(pixel_ids))
    rows: dict[int, int] = {}
    for row, image_id in enumerate([*pixel_ids[:original_count], *image_ids[original_count:]]):
        rows.setdefault(image_id, row)
    # Each similar pair of rows, with the pair of ids that was compared for it.
    similar = [
        ((rows[first], rows[second]), (first, second))
        for first, second in comparisons.visual_pairs
        if first in rows and second in rows
    ] + [
        ((first, second), (image_ids[first], image_ids[second]))
        for first, second in find_marked_pairs(get_scoped_names(listing))
    ]
    pairs = [*identical, *dict(similar), *pair_equal_keys(item.group for item in items)]

    groups = find_components(pairs, original_count)
    traced: dict[int, set[int]] = defaultdict(set)
    for low, high in map(sorted, pairs):
        if low < original_count <= high:
            traced[high].add(low)
    parents = [sorted(traced.get(row, ())) for row in range(len(items))]
    groups += [
        groups[parents[r][0]] if parents[r] else r for r in range(original_count, len(items))
    ]

    # Under box labels, a few pixels can hold the object that decides the label.
    duplicates = identical + [
        row_pair
        for row_pair, id_pair in similar
        if not listing.has_box_labels and comparisons.has_matching_pixels(*id_pair)
    ]
    duplicate_ids = find_components(duplicates, len(items))
    labels: dict[int, dict[str, int]] = defaultdict(dict)
    for row, image in enumerate(duplicate_ids[:original_count]):
        labels[image].setdefault(items[row].label, row)
    conflicts = [list(first.values()) for first in labels.values() if len(first) > 1]
    return DuplicateGroups(groups, parents, duplicate_ids, conflicts)


def pair_equal_keys(keys: Iterable[Hashable | None]) -> Iterator[RowPair]:
    """Pair each row with the first row that has the same key. None is not a key."""
    first: dict[Hashable, int] = {}
    for row, key in enumerate(keys):
        if key is not None and first.setdefault(key, row) != row:
            yield first[key], row


def find_components(pairs: list[RowPair], row_count: int) -> list[int]:
    """For each of the first `row_count` rows, return the lowest row of its connected component."""
    # Slow to import, and every command imports this package to read the stored signatures.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    edges = np.array([pair for pair in pairs if max(pair) < row_count], np.int64).reshape(-1, 2)
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(row_count, row_count))
    component = connected_components(graph, directed=False)[1]
    lowest_rows: list[int] = np.unique(component, return_index=True)[1][component].tolist()
    return lowest_rows
