"""Properties of the stratification of label matrices, on seeded random data."""

from itertools import pairwise

import numpy as np
import pytest

from datasets_bd import Split
from datasets_bd.options import UNUSED
from datasets_bd.splitting.assignment import PreviousAssignment
from datasets_bd.splitting.partition import make_partitions
from datasets_bd.splitting.stratification import assign_stratified_groups, select_nested_subset
from tests.datasets_bd.files import add_files, create_tagged_images, cycle_tags, get_splits_by_path

HOLDOUT, FOLDS = [0.7, 0.15, 0.15], [1.0] * 5


def create_labels(seed, image_count, class_count, density=0.5):
    """Return correlated long-tailed labels, groups that join a fifth of the images, and ranks."""
    rng = np.random.default_rng(seed)
    rates = 2 * density * rng.random((image_count, 1)) / np.arange(1, class_count + 1)
    labels = (rng.random(rates.shape) < rates).astype(np.int64)
    groups = np.arange(image_count)
    is_joined = rng.random(image_count) < 0.2
    groups[is_joined] = rng.integers(image_count, size=is_joined.sum())
    return labels, groups, rng.permutation(image_count)


def assign_parts(labels, groups, ranks, fractions=HOLDOUT):
    return assign_stratified_groups(labels, groups, ranks, fractions, np.full(len(labels), UNUSED))


@pytest.mark.parametrize("fractions", [HOLDOUT, FOLDS])
@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_divided_in_proportion_and_no_group_is(seed, fractions):
    labels, groups, ranks = create_labels(seed, 600, 7)
    parts = assign_parts(labels, groups, ranks, fractions)
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    for part, fraction in enumerate(np.divide(fractions, sum(fractions))):
        assert labels[parts == part].sum(0) == pytest.approx(fraction * labels.sum(0), abs=3)
        assert (parts == part).mean() == pytest.approx(fraction, abs=0.03)


@pytest.mark.parametrize("seed", range(60))
def test_every_class_has_a_training_image_however_small_the_dataset(seed):
    labels, groups, ranks = create_labels(seed, 6 + seed % 20, 25, density=1.5)
    parts = assign_parts(labels, groups, ranks)
    assert np.array_equal(labels[parts == 0].any(0), labels.any(0))
    folds = assign_parts(labels, groups, ranks, FOLDS)
    for has_class in labels.T == 1:
        assert len(set(folds[has_class])) >= min(2, len(set(groups[has_class])))


@pytest.mark.parametrize("seed", range(5))
def test_deleting_an_image_moves_few_others(seed):
    labels, groups, ranks = create_labels(seed, 600, 7)
    parts = assign_parts(labels, groups, ranks)
    moved_counts = [
        (assign_parts(labels[kept], groups[kept], ranks[kept]) != parts[kept]).sum()
        for kept in ~np.eye(600, dtype=bool)[:10]
    ]
    assert np.mean(moved_counts) < 6


@pytest.mark.parametrize("seed", range(10))
def test_subsets_are_nested_proportional_and_have_every_class(seed):
    labels, groups, _ = create_labels(seed, 400, 20, density=1)
    fractions = (0.01, 0.25, 0.5, 1)
    subsets = [select_nested_subset(labels, groups, fraction, seed) for fraction in fractions]
    assert all(set(smaller) < set(larger) for smaller, larger in pairwise(subsets))
    assert np.array_equal(labels[subsets[0]].any(0), labels.any(0))
    assert [len(s) / 400 for s in subsets[1:]] == pytest.approx(fractions[1:], abs=0.05)


@pytest.mark.parametrize("split", [Split(), Split(folds=3)])
def test_no_image_changes_split_after_edits_that_add_a_class(tmp_path, split):
    tags = cycle_tags("a", "a;b", "b;c", "", "c", count=30)
    dataset = add_files(tmp_path, create_tagged_images(tags))
    before = dataset.partitions(split)
    previous = [
        PreviousAssignment(
            {
                dataset.manifest.table["digest"][int(row)].as_py(): split_index
                for split_index, rows in enumerate((fold.train, fold.val, fold.test))
                for row in rows
            },
            {},
        )
        for fold in before
    ]
    tags |= {"0.png": "b;c", "1.png": ""} | {f"new{i}.png": "a;d" for i in range(6)}
    edited = add_files(tmp_path, create_tagged_images(tags))
    after = make_partitions(edited.record, edited.manifest, split, previous)
    for old, new in zip(before, after, strict=True):
        assert get_splits_by_path(old).items() < get_splits_by_path(new).items()
        assert edited.labels[new.train].any(axis=0).tolist() == [True] * 4
