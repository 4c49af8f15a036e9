"""Find the segmentation masks among a source's images.

A mask must both be named after an image (`pairing`) and have the pixels of a mask (`content`).
Files that are named in the same way are judged by a sample, so few files are decoded.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache

from datasets_bd.errors import OptionError, format_truncated_list
from datasets_bd.layouts.listing import ImageListing
from datasets_bd.layouts.masks.content import Tone, is_discrete, is_mask_of
from datasets_bd.layouts.masks.pairing import ImageName, MaskPair, pair_images, parse_name
from datasets_bd.sources.exclusion import build_exclude_patterns
from datasets_bd.sources.file import SourceFile

MASK_SKIP_REASON = "segmentation masks"
SAMPLE_SIZE = 8


@dataclass
class DetectedMasks:
    certain: set[str] = field(default_factory=set)
    """The paths of the masks."""
    ambiguous: dict[str, MaskPair] = field(default_factory=dict)
    """By path, the files that have the pixels of a mask, but whose names also fit an image."""


def find_masks(images: list[SourceFile]) -> DetectedMasks:
    names = [parse_name(image) for image in images]
    conventions: dict[object, list[MaskPair]] = defaultdict(list)
    for pair in pair_images(names):
        conventions[pair.mask.convention, pair.image.convention, pair.is_ambiguous].append(pair)
    masks = DetectedMasks()
    for pairs in conventions.values():
        for pair in _select_masks(pairs):
            if pair.is_ambiguous:
                masks.ambiguous[pair.mask.file.path] = pair
            else:
                masks.certain.add(pair.mask.file.path)
    if masks.certain:
        paired = {pair.mask.file.path for pairs in conventions.values() for pair in pairs}
        masks.certain |= _find_orphans(names, masks.certain, paired)
    return masks


def reject_ambiguous_masks(listing: ImageListing, masks: DetectedMasks) -> None:
    """Raise OptionError if `listing` labels files that could be either masks or images."""
    paths = {item.file.path for item in listing.items}
    if not (ambiguous_paths := sorted(paths & masks.ambiguous.keys())):
        return
    pairs, other_paths = (
        [masks.ambiguous[path] for path in ambiguous_paths],
        paths - {*ambiguous_paths},
    )
    patterns = {pair.pattern for pair in pairs if pair.pattern}
    directories = build_exclude_patterns(
        (p.mask.file.path for p in pairs if not p.pattern), other_paths
    )
    raise OptionError(
        f"{len(ambiguous_paths):,} files could be segmentation masks: "
        f"{format_truncated_list(ambiguous_paths, 2)}. They have few pixel values, and the name "
        f"and shape of an image such as {pairs[0].image.file.path}. If they are images, give "
        "--label-column folder1. If they are masks:",
        exclude=(*patterns, *directories),
    )


def _select_masks(pairs: list[MaskPair]) -> list[MaskPair]:
    """The pairs with a mask. A feathered one counts only among a majority of clear ones."""

    @cache
    def is_mask(pair: MaskPair, max_tone: Tone) -> bool:
        return is_mask_of(pair.mask.file, pair.image.file, max_tone)

    # Masks compress far better than images, so any images among them sort to one end.
    pairs = sorted(pairs, key=lambda pair: pair.mask.file.size / max(pair.image.file.size, 1))
    clear_results = [is_mask(pair, Tone.SOFT_EDGED) for pair in _take_sample(pairs)]
    max_tone = Tone.FEATHERED if 2 * sum(clear_results) >= len(clear_results) else Tone.SOFT_EDGED
    return _filter_by_sample(pairs, lambda p: is_mask(p, Tone.SOFT_EDGED) or is_mask(p, max_tone))


def _find_orphans(names: list[ImageName], mask_paths: set[str], paired: set[str]) -> set[str]:
    """The masks whose image is missing or excluded: named like the other masks, and discrete."""

    def get_scope(name: ImageName) -> object:
        return name.convention, None if name.markers else name.file.directory

    scopes = {get_scope(name) for name in names if name.file.path in mask_paths}
    files = [n.file for n in names if n.file.path not in paired and get_scope(n) in scopes]
    files.sort(key=lambda file: file.size)
    return {file.path for file in _filter_by_sample(files, cache(is_discrete))}


def _filter_by_sample[T](items: Sequence[T], predicate: Callable[[T], bool]) -> list[T]:
    """Filter `items`, trusting a sample if it is unanimous and bisecting them if it is not."""
    results = set(map(predicate, _take_sample(items)))
    if len(results) < 2:
        return list(items) if any(results) else []
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [item for half in halves for item in _filter_by_sample(half, predicate)]


def _take_sample[T](items: Sequence[T]) -> Sequence[T]:
    """Up to SAMPLE_SIZE evenly spaced items, with the first and the last."""
    if len(items) <= SAMPLE_SIZE:
        return items
    return [items[step * (len(items) - 1) // (SAMPLE_SIZE - 1)] for step in range(SAMPLE_SIZE)]
