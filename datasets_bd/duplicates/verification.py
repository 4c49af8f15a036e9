"""Verify that two sketches show the same image.

Matching keypoints only propose an alignment, since a fixed camera, a watermark or a specimen's
outline also produces them. The aligned images must also agree in fine detail nearly everywhere.
"""

from collections.abc import Iterator

import cv2
import numpy as np
from numpy.typing import NDArray

from datasets_bd.duplicates.sketch import MIRROR_PERMUTATION, Keypoints, Sketch

MIN_INLIERS = 5
MIN_OVERLAP = 0.4
"""The fraction of the smaller image that the two must have in common."""
MIN_AREA = 1500
"""Fewer sketch pixels than this agree by chance."""
MIN_CORRELATION = 0.6
"""Measured: 99% of clean duplicates score over 0.8; grains that only share an outline, less."""
MIN_AGREEMENT = 0.7
"""A fraction of the patches. Below it, plain scenes with one bold watermark would match."""
MAX_PATCH_MISMATCH = 1.2
"""Unshared detail in a patch, relative to an average patch's detail.

Measured: 99% of clean duplicates are under 0.6, and 99% of different frames from one camera are
over 1.7.
"""

_PATCH_SIZE = (11, 11)

Plane = NDArray[np.float32]
Affine = NDArray[np.float64]


def is_same_image(first: Sketch, second: Sketch) -> bool:
    alignments = estimate_alignments(first.keypoints, second.keypoints)
    return any(has_matching_detail(first, second, affine) for affine in alignments)


def estimate_alignments(first: Keypoints, second: Keypoints) -> Iterator[Affine]:
    """Yield plausible affine transforms from `first` to `second`, unmirrored and mirrored."""
    if min(len(first.points), len(second.points)) < MIN_INLIERS:
        return
    first_descriptors, second_descriptors = (
        first.descriptors.astype(np.float32),
        second.descriptors.astype(np.float32),
    )
    for mirrored in (False, True):
        similarity = (
            first_descriptors[:, MIRROR_PERMUTATION] if mirrored else first_descriptors
        ) @ second_descriptors.T
        best = similarity.argmax(axis=1)
        mutual = np.flatnonzero(similarity.argmax(axis=0)[best] == np.arange(len(best)))
        source, target = first.points[mutual], second.points[best[mutual]]
        # Keep the largest set of matches with a consistent rotation, to speed up RANSAC.
        rotation = target[:, 3] + (source[:, 3] if mirrored else -source[:, 3])
        log_scale = np.log(target[:, 2] / source[:, 2])
        is_consistent = (np.cos(rotation[:, None] - rotation) > 0.9) & (
            np.abs(log_scale[:, None] - log_scale) < 0.3
        )
        kept = is_consistent[is_consistent.sum(axis=1).argmax()]
        if kept.sum() < MIN_INLIERS:
            continue
        affine, inliers = cv2.estimateAffine2D(
            source[kept, :2].copy(), target[kept, :2].copy(), ransacReprojThreshold=2, maxIters=100
        )
        if affine is None or inliers.sum() < MIN_INLIERS or not np.isfinite(affine).all():
            continue
        longest, shortest = np.linalg.svd(affine[:, :2], compute_uv=False)
        if longest < 3 and shortest > 1 / 3 and longest < 2.5 * shortest:
            yield np.asarray(affine, np.float64)


def has_matching_detail(first: Sketch, second: Sketch, affine: Affine) -> bool:
    """Whether the aligned images share their texture, and no patch shows something else."""
    if abs(np.linalg.det(affine[:, :2])) > 1:  # compare at the coarser of the two scales
        first, second, affine = (
            second,
            first,
            np.asarray(cv2.invertAffineTransform(affine), np.float64),
        )
    size = second.grey.shape[::-1]
    first_mask, second_mask = first.content_mask, second.content_mask
    overlap = cv2.bitwise_and(
        cv2.warpAffine(first_mask, affine, size, flags=cv2.INTER_NEAREST), second_mask
    )
    smaller_area = min(
        cv2.countNonZero(first_mask) * abs(np.linalg.det(affine[:, :2])),
        cv2.countNonZero(second_mask),
    )
    interior_mask = cv2.erode(overlap, np.ones((7, 7), np.uint8), borderValue=0).astype(np.float32)
    if cv2.countNonZero(overlap) < MIN_OVERLAP * smaller_area or interior_mask.sum() < MIN_AREA:
        return False
    warped = cv2.warpAffine(
        first.grey.astype(np.float32), affine, size, borderMode=cv2.BORDER_REPLICATE
    )
    x, y = (
        _apply_band_pass(warped) * interior_mask,
        _apply_band_pass(second.grey.astype(np.float32)) * interior_mask,
    )
    return _compute_texture_correlation(x, y) >= MIN_CORRELATION and _has_matching_patches(
        x, y, interior_mask
    )


def _compute_texture_correlation(x: Plane, y: Plane) -> float:
    """Compress the amplitudes first, so that faint markings weigh as much as an outline."""
    u, v = x / (np.abs(x) + 0.5), y / (np.abs(y) + 0.5)
    return float((u * v).sum() / np.sqrt((u * u).sum() * (v * v).sum() + 1e-6))


def _has_matching_patches(x: Plane, y: Plane, interior_mask: Plane) -> bool:
    """Most patches that have any detail correlate, and none has much that the other lacks."""
    covered = cv2.blur(interior_mask, _PATCH_SIZE)[::3, ::3] > 0.4
    xx, yy, xy = (
        cv2.blur(plane, _PATCH_SIZE)[::3, ::3][covered] for plane in (x * x, y * y, x * y)
    )
    detailed = np.maximum(xx, yy) > 0.3
    if not detailed.any():
        return False
    correlation = (xy / np.sqrt(np.abs(xx * yy) + 1e-6)).clip(0)
    mismatch = np.maximum(xx / xx.mean(), yy / yy.mean()) * (1 - correlation) ** 2
    agreement = np.mean(correlation[detailed] > MIN_CORRELATION)
    return bool(agreement >= MIN_AGREEMENT and mismatch.max() <= MAX_PATCH_MISMATCH)


def _apply_band_pass(grey: cv2.typing.MatLike) -> Plane:
    """A band of frequencies above lighting and below compression noise."""
    band = cv2.subtract(cv2.GaussianBlur(grey, (7, 7), 0.8), cv2.GaussianBlur(grey, (11, 11), 1.8))
    return np.asarray(band, np.float32)
