"""Find each image's candidate duplicates in near-linear time.

Each strong keypoint finds its nearest neighbours in a forest of random-projection trees, and votes
for their images. The votes for a true duplicate agree on one rotation and scale; random matches do
not.

A descriptor is decomposed into an even part, which mirroring preserves, and an odd part, which it
negates, so one search covers mirrored images too. All products are integers below 2**24, which
float32 represents exactly: the result does not depend on the BLAS, the CPU or the thread count.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from datasets_bd.duplicates.sketch import MIRROR_PERMUTATION, SketchFile
from datasets_bd.system.parallel import parallel_map
from datasets_bd.system.progress import ProgressCallback, track_progress

VOTING_KEYPOINT_COUNT = 64
"""The number of keypoints of each image that vote."""
TREE_COUNT = 4
MAX_LEAF_SIZE = 512
"""The maximum number of originals' keypoints in a leaf, within which the search is exhaustive."""
NEIGHBOUR_COUNT = 2
MAX_CANDIDATES = 6
MIN_VOTES = 3

_HALF = np.flatnonzero(np.arange(128) < MIRROR_PERMUTATION)
_CHUNK_SIZE = 8192

Indices = NDArray[np.int32]


@dataclass(frozen=True)
class _Keypoints:
    even: NDArray[np.uint8]
    odd: NDArray[np.int8]
    pose: NDArray[np.float32]
    """The logarithm of the size, and the angle."""
    image: Indices
    target_count: int
    """The number of leading keypoints that belong to originals. Only these are indexed."""


def find_candidates(
    sketches: SketchFile,
    rows: list[int],
    original_count: int,
    description: str,
    progress: ProgressCallback | None,
    *,
    first_row: int = 0,
) -> dict[int, list[int]]:
    """Map each row to the lower rows, all originals, of which it may be a duplicate.

    A `first_row` of `original_count` skips the search among the originals, and leaves the
    candidates of every other row unchanged.
    """
    points = _collect_keypoints(sketches, rows, original_count)
    if not points.target_count:
        return {}
    first_voter = int(np.searchsorted(points.image, first_row))
    neighbours = np.full((len(points.image), TREE_COUNT, NEIGHBOUR_COUNT), -1, np.int32)

    def search_tree(tree: int) -> None:
        all_indices = np.arange(len(points.image), dtype=np.int32)
        for leaf in _iter_leaves(points, all_indices, np.random.RandomState(tree)):
            targets, voters = leaf[leaf < points.target_count], leaf[leaf >= first_voter]
            for start in range(0, len(voters), MAX_LEAF_SIZE):
                queries = voters[start : start + MAX_LEAF_SIZE]
                neighbours[queries, tree] = _find_nearest_neighbours(points, queries, targets)

    for _ in track_progress(
        parallel_map(search_tree, range(TREE_COUNT)), description, TREE_COUNT, progress
    ):
        pass

    pairs: dict[int, set[int]] = {}
    images, starts = np.unique(points.image, return_index=True)
    for image, start, end in zip(images.tolist(), starts, [*starts[1:], None], strict=True):
        if image < first_row:
            continue
        for other in _select_by_votes(points, int(start), neighbours[start:end]):
            pairs.setdefault(max(image, other), set()).add(min(image, other))
    return {row: sorted(others) for row, others in sorted(pairs.items())}


def _collect_keypoints(sketches: SketchFile, rows: list[int], original_count: int) -> _Keypoints:
    max_keypoints = len(rows) * VOTING_KEYPOINT_COUNT
    even, odd = np.empty((max_keypoints, 64), np.uint8), np.empty((max_keypoints, 64), np.int8)
    pose, image = np.empty((max_keypoints, 2), np.float32), np.empty(max_keypoints, np.int32)
    end = 0
    for row in rows:
        keypoints = sketches[row].keypoints
        descriptors = keypoints.descriptors[:VOTING_KEYPOINT_COUNT].astype(np.int16)
        half, mirrored_half = descriptors[:, _HALF], descriptors[:, MIRROR_PERMUTATION[_HALF]]
        start, end = end, end + len(descriptors)
        even[start:end], odd[start:end] = (
            np.minimum(half + mirrored_half, 255),
            (half - mirrored_half).clip(-127, 127),
        )
        pose[start:end], image[start:end] = keypoints.points[:VOTING_KEYPOINT_COUNT, 2:], row
    np.log2(pose[:end, 0], out=pose[:end, 0])
    targets = int(np.searchsorted(image[:end], original_count))
    return _Keypoints(even[:end], odd[:end], pose[:end], image[:end], targets)


def _iter_leaves(
    points: _Keypoints, members: Indices, rng: np.random.RandomState
) -> Iterator[Indices]:
    """Recursively bisect the sorted `members` along the line between two of them."""
    count = int(np.searchsorted(members, points.target_count))
    if count <= MAX_LEAF_SIZE:
        yield members
        return
    first_pivot, second_pivot = points.even[members[rng.randint(count, size=2)]].astype(np.float32)
    chunks = (members[start : start + _CHUNK_SIZE] for start in range(0, len(members), _CHUNK_SIZE))
    projections = np.concatenate(
        [
            points.even.take(chunk, axis=0).astype(np.float32) @ (first_pivot - second_pivot)
            for chunk in chunks
        ]
    )
    is_low = projections < np.partition(projections[:count], count // 2)[count // 2]
    if not count // 4 < is_low[:count].sum():  # many equal points
        is_low = np.arange(len(members)) % 2 == 0
    yield from _iter_leaves(points, members[is_low], rng)
    yield from _iter_leaves(points, members[~is_low], rng)


def _find_nearest_neighbours(points: _Keypoints, queries: Indices, targets: Indices) -> Indices:
    even, odd = (
        part[queries].astype(np.float32) @ part[targets].astype(np.float32).T
        for part in (points.even, points.odd)
    )
    similarity = np.add(even, np.abs(odd, out=odd), out=even)
    np.putmask(similarity, points.image[queries, None] == points.image[targets], -1)
    nearest = np.empty((len(queries), NEIGHBOUR_COUNT), np.int32)
    query_indices = np.arange(len(queries))
    for rank in range(NEIGHBOUR_COUNT):
        best = similarity.argmax(axis=1)
        nearest[:, rank] = np.where(similarity[query_indices, best] < 0, -1, targets[best])
        similarity[query_indices, best] = -1
    return nearest


def _select_by_votes(points: _Keypoints, first_index: int, neighbours: Indices) -> list[int]:
    """Return the images that get the most consistent votes from one image's keypoints."""
    sorted_neighbours = np.sort(neighbours.reshape(len(neighbours), -1), axis=1)
    voter, column = np.nonzero(np.diff(sorted_neighbours, axis=1, prepend=-1))
    voter, target = voter + first_index, sorted_neighbours[voter, column]
    mirrored = (points.odd[voter].astype(np.int32) * points.odd[target]).sum(axis=1) < 0
    (size, angle), (target_size, target_angle) = points.pose[voter].T, points.pose[target].T
    rotation = np.where(mirrored, angle + target_angle, angle - target_angle) * (8 / (2 * np.pi))
    scale = (size - target_size).clip(-3, 3) * 1.5 + 5
    # Each vote falls in the two nearest bins of rotation and of scale.
    rotation_bins = (np.floor(rotation).astype(np.int64)[:, None] + [0, 0, 1, 1]) % 8
    scale_bins = scale.astype(np.int64)[:, None] + [0, 1, 0, 1]
    bin_offsets = (points.image[target].astype(np.int64) * 2 + mirrored)[:, None] * 128
    bins, votes = np.unique(bin_offsets + rotation_bins * 16 + scale_bins, return_counts=True)
    has_min_votes = votes >= MIN_VOTES
    ranked = bins[has_min_votes][np.argsort(-votes[has_min_votes], kind="stable")] // 256
    return list(dict.fromkeys(ranked.tolist()))[:MAX_CANDIDATES]
