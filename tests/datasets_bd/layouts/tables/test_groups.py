"""Images that share an identifier in the user's table stay in one split."""

import random
from collections import defaultdict

import pytest

from datasets_bd import DataError, Split
from datasets_bd.layouts.tables.groups import normalize_id
from tests.datasets_bd.files import add_files, create_images, get_groups, get_splits_by_path


def add_table(directory, columns, image_count=48, **options):
    """`columns` maps a heading to a function of the image's index. Each half is one class."""
    columns = {"image": "{}.png".format, "label": lambda i: "ab"[2 * i // image_count]} | columns
    rows = [[str(get_value(i)) for get_value in columns.values()] for i in range(image_count)]
    text = "\n".join(map(",".join, [columns, *rows]))
    return add_files(
        directory, create_images(*(row[0] for row in rows)) | {"labels.csv": text}, **options
    )


def get_splits_by_id(dataset, get_id):
    splits = defaultdict(set)
    for path, split in get_splits_by_path(dataset.partitions(Split())[0]).items():
        splits[get_id(int(path.removesuffix(".png")))].add(split)
    return splits


def get_patient(index):
    return index // 4


@pytest.mark.parametrize(
    "columns",
    [
        {"patient_id": get_patient, "group": lambda i: i // 2},
        {"patient_id": get_patient, "group": lambda i: i},
        {"patient_id": lambda i: f"P{i // 4}", "study_id": lambda i: i // 2},
        {"patient_id": get_patient, "lesion_id": lambda i: i // 2 if i < 10 else ""},
        {"patient_id": get_patient, "study_id": lambda _: "trial"},
        {"patient_id": get_patient, "subject_id": lambda i: i // 4 + 1},
        {"patient_id": lambda i: f"{'Pp'[i % 2]}{i // 4}"},
        {"patient_id": lambda i: (f"{i // 4:03}", i // 4, f"{i // 4}.0")[i % 3]},
    ],
)
def test_id_column_puts_each_patient_in_one_group_and_split(tmp_path, columns):
    dataset = add_table(tmp_path, columns)
    assert sorted(map(len, get_groups(dataset))) == [4] * 12
    assert {len(splits) for splits in get_splits_by_id(dataset, get_patient).values()} == {1}


@pytest.mark.parametrize("finer", [{}, {"study_id": lambda i: i // 2}])
def test_id_column_fills_three_splits_with_three_patients_per_class(tmp_path, finer):
    dataset = add_table(tmp_path, {"patient_id": get_patient} | finer, 24)
    splits = sorted(split for (split,) in get_splits_by_id(dataset, get_patient).values())
    assert splits == ["test", "test", "train", "train", "val", "val"]


@pytest.mark.parametrize("seed", range(5))
def test_id_columns_keep_every_id_in_one_split(tmp_path, seed):
    generator = random.Random(seed)
    columns = {
        heading: [generator.randrange(count) for _ in range(60)].__getitem__
        for heading, count in (("patient_id", 70), ("lesion_id", 150), ("group", 200))
    }
    dataset = add_table(tmp_path, columns, 60)
    for get_id in columns.values():
        assert {len(splits) for splits in get_splits_by_id(dataset, get_id).values()} == {1}


@pytest.mark.parametrize(("first", "second"), [("1-23", "12-3"), ("1.1", "1.10"), ("-1", "1")])
def test_id_column_distinguishes_similar_ids(first, second):
    assert normalize_id(first) != normalize_id(second)


@pytest.mark.parametrize(
    ("columns", "message", "remedy"),
    [
        ({"patient_id": lambda i: i // 12}, "too few groups to split: 4 by patient_id", "none"),
        ({"patient_id": lambda _: 7}, "too few groups to split: 1 by patient_id", "none"),
        ({"patient_id": get_patient, "group": lambda i: i % 2}, "too few groups", "patient_id"),
        ({"patient_id": lambda i: i // 2 if i < 8 else ""}, "for most images", "patient_id"),
    ],
)
def test_id_column_with_unusable_ids_raises_and_suggests_a_working_remedy(
    tmp_path, columns, message, remedy
):
    dataset = add_table(tmp_path, columns)  # it can still be checked and evaluated on
    with pytest.raises(DataError, match=f"{message}.*--group-column {remedy}"):
        dataset.partitions(Split())
    assert len(add_table(tmp_path, columns, group_column=remedy).partitions(Split())[0].test)


def test_source_split_drops_the_training_images_of_a_divided_patient(tmp_path):
    def get_split(index):
        return "test" if index % 24 < 5 else "train"

    dataset = add_table(tmp_path, {"patient_id": get_patient, "split": get_split})
    assert {len(splits) for splits in get_splits_by_id(dataset, get_patient).values()} == {1}
    (partition,) = dataset.partitions(Split())
    assert (len(partition.test), len(partition.build_sample_table())) == (10, 42)
    assert "divides 2 groups by patient_id" in " ".join(partition.notes)


def test_source_split_is_rejected_if_it_divides_every_patient(tmp_path):
    columns = {"patient_id": get_patient, "split": lambda i: "train" if i % 4 else "test"}
    dataset = add_table(tmp_path, columns)
    with pytest.raises(DataError, match=r"divides 12 of its 12 groups.*given = false"):
        dataset.partitions(Split())
    assert len(dataset.partitions(Split(given=False))[0].test)


def test_group_column_adds_a_note_if_it_divides_patients(tmp_path):
    columns = {"patient_id": get_patient, "lesion_id": lambda i: i // 2}
    dataset = add_table(tmp_path, columns, group_column="lesion_id")
    assert dataset.record.notes[-1].endswith("--group-column patient_id")
