from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_bd import DataError, Split
from datasets_bd.splitting.stratification import (
    assign_stratified_groups,
    compute_content_ranks,
    select_nested_subset,
)
from tests.datasets_bd.files import (
    add_files,
    create_image,
    create_images,
    create_two_classes,
    get_splits_by_path,
)

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
images = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 40)), min_size=1, max_size=150)
shares = st.sampled_from([(0.7, 0.15, 0.15), (0.8, 0.2), (1.0,) * 5])


def assign_with_seed(labels, groups, fractions, seed, pinned=None):
    ranks = compute_content_ranks([b"%d" % group for group in groups], seed)
    return assign_stratified_groups(
        labels, groups, ranks, fractions, np.full(len(labels), -1) if pinned is None else pinned
    )


@seeded
@given(images, shares, st.integers(0, 99))
def test_stratification_keeps_groups_whole_in_any_order(rows, shares, seed):
    labels, groups = np.array(rows).T
    parts = assign_with_seed(labels, groups, shares, seed)
    assert len(parts) == len(rows)
    assert set(parts) <= set(range(len(shares)))
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))
    order = np.random.RandomState(seed).permutation(len(rows))
    assert (assign_with_seed(labels[order], groups[order], shares, seed) == parts[order]).all()


@seeded
@given(st.lists(st.integers(5, 200), min_size=1, max_size=5), st.integers(1, 4), shares)
def test_stratification_preserves_class_proportions(counts, size, shares):
    labels = np.repeat(np.arange(len(counts)), np.multiply(counts, size))
    parts = assign_with_seed(labels, np.arange(len(labels)) // size, shares, 0)
    for label, count in enumerate(counts):
        actual = np.bincount(parts[labels == label], minlength=len(shares)) / size
        assert actual.min() >= 1
        assert np.abs(actual - count * np.divide(shares, sum(shares))).max() <= 1.5


@pytest.mark.parametrize("size", [240, 2000])
@pytest.mark.parametrize("shares", [(0.7, 0.15, 0.15), (1.0,) * 5])
def test_stratification_keeps_most_of_the_test_split_after_a_small_edit(size, shares):
    kept = []
    for seed in range(20):
        rng, edits = np.random.default_rng(seed), size // 50
        labels = rng.integers(0, 4, size + edits)
        edit_types, edited = rng.integers(0, 3, edits), rng.choice(size, edits, replace=False)
        before = np.arange(size)
        after = np.setdiff1d(before, edited[edit_types == 0])
        after = np.append(after, size + np.flatnonzero(edit_types == 1))
        old = before[assign_with_seed(labels[before], before, shares, seed) == 2]
        labels[edited[edit_types == 2]] = (labels[edited[edit_types == 2]] + 1) % 4
        kept.append(
            np.isin(old, after[assign_with_seed(labels[after], after, shares, seed) == 2]).mean()
        )
    assert min(kept) >= 0.85


@seeded
@given(images, shares, st.integers(0, 150))
def test_stratification_keeps_pinned_images_and_their_groups(rows, shares, count):
    labels, groups = np.array(rows).T
    pinned = np.where(np.arange(len(rows)) < count, assign_with_seed(labels, groups, shares, 0), -1)
    parts = assign_with_seed(labels, groups, shares, 1, pinned)
    assert (parts[:count] == pinned[:count]).all()
    assert len(set(zip(groups, parts, strict=True))) == len(set(groups))


@seeded
@given(images, st.lists(st.floats(0.01, 1), min_size=2, max_size=4))
def test_select_nested_subset_is_nested_and_has_every_class(rows, fractions):
    labels, groups = np.array(rows).T
    subsets = [select_nested_subset(labels, groups, f, 0) for f in (*sorted(fractions), 1)]
    assert all(set(small) <= set(large) for small, large in pairwise(subsets))
    assert set(labels[subsets[0]]) == set(labels)
    assert len(subsets[-1]) == len(rows)


def test_partitions_default_split_and_training_subsets(tmp_path):
    dataset = add_files(tmp_path, create_two_classes(20))
    (partition,) = dataset.partitions(Split())
    counts = Counter(
        (row["label"], row["split"]) for row in partition.build_sample_table().to_pylist()
    )
    expected = {"train": 14, "val": 3, "test": 3}
    assert counts == {(c, split): n for c in ("cat", "dog") for split, n in expected.items()}
    assert partition.scheme == partition.id != dataset.partitions(Split(seed=1))[0].id
    assert np.bincount(dataset.labels[partition.select_training_subset(0.5)]).tolist() == [7, 7]
    assert set(partition.select_training_subset(0.5)) < set(partition.train)
    (holdout,) = dataset.partitions(Split(val=0.2, test=0))
    assert (len(holdout.train), len(holdout.val), len(holdout.test)) == (32, 8, 0)


def test_partitions_test_each_image_in_one_fold_with_its_duplicates(tmp_path):
    duplicates = {f"cat/twin{i}.png": create_image(f"cat/{i}.png") for i in range(5)}
    folds = add_files(tmp_path, create_two_classes() | duplicates).partitions(Split(folds=4))
    assert [fold.fold for fold in folds] == [0, 1, 2, 3]
    assert len({fold.scheme for fold in folds}) == 1
    assert sorted(np.concatenate([fold.test for fold in folds])) == list(range(25))
    for actual in map(get_splits_by_path, folds):
        assert len(actual) == 25
        assert all(actual[f"cat/twin{i}.png"] == actual[f"cat/{i}.png"] for i in range(5))


def test_partitions_keep_the_source_split_without_its_leaks(tmp_path):
    files = create_images(*(f"{s}/{c}/1.png" for s in ("train", "val", "test") for c in "ab"))
    leaks = {
        "train/a/leak.png": files["val/a/1.png"],
        "train/b/leak.png": files["test/b/1.png"],
        "val/a/leak.png": files["test/a/1.png"],
    }
    dataset = add_files(tmp_path, files | leaks)
    (partition,) = dataset.partitions(Split())
    assert get_splits_by_path(partition) == {path: path.split("/")[0] for path in files}
    assert partition.audit["training images left out as copies of held-out ones"] == 2
    assert partition.audit["validation images left out as copies of test ones"] == 1
    assert len(dataset.partitions(Split(given=False))[0].build_sample_table()) == 9


def test_partitions_draw_validation_from_training_if_the_source_has_none(tmp_path):
    files = {f"train/{name}": data for name, data in create_two_classes().items()}
    (partition,) = add_files(tmp_path, files | create_images("test/cat/x.png")).partitions(Split())
    assert [
        path for path, split_name in get_splits_by_path(partition).items() if split_name == "test"
    ] == ["test/cat/x.png"]
    assert (len(partition.train), len(partition.val)) == (16, 4)


def test_partitions_train_on_a_tiny_class_and_report_it(tmp_path):
    (partition,) = add_files(
        tmp_path, create_two_classes() | create_images("owl/1.png")
    ).partitions(Split())
    assert get_splits_by_path(partition)["owl/1.png"] == "train"
    assert "Too few images to have any in validation: owl" in partition.notes[0]


def test_partitions_reject_a_class_with_no_training_image(tmp_path):
    files = {f"train/{name}": data for name, data in create_two_classes().items()}
    dataset = add_files(tmp_path, files | create_images("test/cat/x.png", "test/owl/x.png"))
    with pytest.raises(DataError, match="no training image of owl"):
        dataset.partitions(Split())
    assert dataset.partitions(Split(given=False))


@pytest.mark.parametrize("split", [Split(), Split(folds=5)])
def test_partitions_reject_too_few_images(tmp_path, split):
    with pytest.raises(DataError, match="too few"):
        add_files(tmp_path, create_two_classes(1)).partitions(split)


@pytest.mark.parametrize(
    "options", [{"val": 0}, {"val": 0.5, "test": 0.5}, {"folds": 1}, {"by": "x"}]
)
def test_split_rejects_invalid_settings(options):
    with pytest.raises(DataError):
        Split(**options)
