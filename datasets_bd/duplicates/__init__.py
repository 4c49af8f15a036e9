"""Group duplicate images by pixels, file name, the user's table and visual content.

`search` compares the content of a source's images: it computes a `sketch` of each, finds
`candidates`, and confirms each candidate pair by `verification`. From that result, `groups` groups
any subset of the images without reading them again.
"""

from datasets_bd.duplicates.groups import (
    DuplicateGroups,
    ImageComparisons,
    RowPair,
    find_components,
    group_duplicates,
    pair_equal_keys,
)
from datasets_bd.duplicates.search import compare_images, find_matching_pairs, limit_native_threads
from datasets_bd.duplicates.sketch import Sketch, SketchFile, compute_sketch

__all__ = [
    "DuplicateGroups",
    "ImageComparisons",
    "RowPair",
    "Sketch",
    "SketchFile",
    "compare_images",
    "compute_sketch",
    "find_components",
    "find_matching_pairs",
    "group_duplicates",
    "limit_native_threads",
    "pair_equal_keys",
]
