"""Corrections follow the images, whatever the dataset's name, path or options."""

import random
import shutil

import pytest

import datasets_bd
from datasets_bd import DataError
from datasets_bd.label_review.apply import apply_decisions, list_review_images
from datasets_bd.label_review.decisions import ReviewRow
from tests.datasets_bd.files import (
    create_image,
    create_images,
    create_text_zip,
    get_labels_by_path,
    start_python,
    write_files,
)
from tests.datasets_bd.reviews import apply_review, get_labels, make_rows, open_small_dataset

FILES = create_images(*(f"{label}/{i}.png" for label in ("cat", "dog", "owl") for i in range(6)))
SOURCE_LABELS = {path: path[:3] for path in FILES}
DECISIONS = {"cat/0.png": "dog", "dog/0.png": "owl", "cat/1.png": "drop"}
EXPECTED = {path: label for path, label in (SOURCE_LABELS | DECISIONS).items() if label != "drop"}


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "project/pets", FILES)


def write_table(directory, header, get_cells):
    rows = "".join(f"{path},{get_cells(i, path)}\n" for i, path in enumerate(FILES))
    return write_files(directory, {"labels.csv": f"path,{header}\n{rows}"})


def collapse_labels(labels_by_path, positive):
    negative = f"not {positive}"
    return {path: name if name == positive else negative for path, name in labels_by_path.items()}


@pytest.mark.parametrize("is_cached", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"exclude": "*.tmp"},
        {"encoding": "cp1252"},
        {"group_column": "farm"},
        {"label_column": "label"},
    ],
)
def test_corrections_apply_and_are_undone_under_other_options(source, options, is_cached):
    write_table(source, "label,farm", lambda i, path: f"{path[:3]},f{i // 2}")
    open_small_dataset(source)
    if is_cached:
        open_small_dataset(source, **options)
    apply_review(source, DECISIONS)
    assert get_labels(source, **options) == EXPECTED
    apply_review(source, None, undo=True, **options)
    assert get_labels(source) == SOURCE_LABELS


def test_corrections_apply_to_a_new_name_an_archive_and_after_removal(source, tmp_path):
    apply_review(source, DECISIONS)
    content = open_small_dataset(source).content_hash
    datasets_bd.remove_dataset("pets")
    assert get_labels_by_path(datasets_bd.add("other", [source], image_size=8)) == EXPECTED
    write_files(
        tmp_path,
        {"copy.zip": create_text_zip({f"top/{path}": data for path, data in FILES.items()})},
    )
    assert open_small_dataset(tmp_path / "copy.zip").content_hash == content


@pytest.mark.parametrize("is_copied", [False, True])
@pytest.mark.parametrize("options", [{}, {"exclude": "*.tmp"}])
def test_relocate_record_keeps_the_name_and_content_of_a_moved_source(
    source, tmp_path, options, is_copied
):
    apply_review(source, DECISIONS)
    before = open_small_dataset(source, **options)
    if is_copied:
        shutil.copytree(source.parent, tmp_path / "moved")
        shutil.rmtree(source.parent)
    else:
        source.parent.rename(tmp_path / "moved")
    for _ in range(2):
        after = open_small_dataset(tmp_path / "moved/pets", **options)
        assert (after.name, after.content_hash, get_labels_by_path(after)) == (
            before.name,
            before.content_hash,
            EXPECTED,
        )
    assert is_copied or after.directory == before.directory


def test_relocate_record_keeps_the_name_of_a_source_that_was_moved_and_edited(source, tmp_path):
    apply_review(source, DECISIONS)
    moved = source.parent.rename(tmp_path / "moved") / "pets"
    (moved / "owl/5.png").unlink()
    dataset = open_small_dataset(moved)
    assert dataset.name == "pets"
    assert get_labels_by_path(dataset) | {"owl/5.png": "owl"} == EXPECTED
    assert len(dataset.labels) == len(EXPECTED) - 1


def test_relocate_record_ignores_a_source_with_other_images(source, tmp_path):
    content = open_small_dataset(source).content_hash
    shutil.rmtree(source)
    other = write_files(tmp_path / "pets", create_images("a/0.png", "b/0.png"))
    assert open_small_dataset(other).name != "pets"
    assert open_small_dataset("pets").content_hash == content


def test_open_dataset_rejects_newer_corrections_without_the_source(source, tmp_path):
    datasets_bd.add("named", [source], image_size=8)
    apply_review(source.rename(tmp_path / "moved"), DECISIONS)
    with pytest.raises(DataError, match=r"'named' have been corrected since.*gone"):
        open_small_dataset("named")


@pytest.mark.parametrize("positive", ["cat", "dog", "owl"])
def test_corrections_are_projected_onto_the_positive_class(source, positive):
    apply_review(source, DECISIONS)
    assert get_labels(source, positive=positive) == collapse_labels(EXPECTED, positive)


def test_corrections_made_with_a_positive_class_apply_without_it(source):
    apply_review(source, {"cat/2.png": "owl"})
    decisions = {"cat/0.png": "dog", "dog/0.png": "not dog", "cat/1.png": "drop"}
    apply_review(source, decisions | {"cat/2.png": "keep"}, positive="dog")
    expected = EXPECTED | {"cat/2.png": "owl"}
    assert get_labels(source, positive="cat") == collapse_labels(expected, "cat")
    del expected["dog/0.png"]  # it is a cat or an owl
    assert get_labels(source) == expected


def test_corrections_of_one_tag_do_not_affect_other_tags(tmp_path):
    rows = "".join(f"{i}.png,{i % 2},{i // 9},{int(i % 3 == 0)}\n" for i in range(18))
    files = create_images(*(f"{i}.png" for i in range(18))) | {"labels.csv": f"path,a,b,c\n{rows}"}
    source = write_files(tmp_path / "tags", files)
    before = get_labels(source, positive="b")
    assert before["10.png"] == "b"
    apply_review(source, {"10.png": "a"}, positive="a")
    assert get_labels(source, positive="b") == before


@pytest.mark.parametrize("values", [("0", "1"), ("f", "m")])
def test_corrections_apply_only_drops_to_another_label_column(source, values):
    write_table(source, "sick,sex", lambda i, _: f"{i // 9},{values[i % 2]}")
    expected = get_labels(source, label_column="sex")
    apply_review(source, {"cat/0.png": "1", "cat/1.png": "drop"}, label_column="sick")
    del expected["cat/1.png"]
    assert get_labels(source, label_column="sex") == expected
    apply_review(source, None, undo=True, label_column="sex")
    assert get_labels(source, label_column="sick")["cat/0.png"] == "1"


def test_corrections_do_not_relabel_the_same_images_in_another_task(tmp_path):
    images = list(enumerate(FILES.values()))
    cracked = write_files(tmp_path / "cracked", {f"{i // 9}/{i}.png": data for i, data in images})
    wet = write_files(tmp_path / "wet", {f"{i % 2}/{i}.png": data for i, data in images})
    apply_review(cracked, {"0/0.png": "1"})
    assert get_labels(wet)["0/0.png"] == "0"


def test_corrections_survive_renaming_every_class(source):
    apply_review(source, DECISIONS)
    for name in ("cat", "dog", "owl"):
        (source / name).rename(source / f"x{name}")
    assert get_labels(source) == {f"x{path}": f"x{label}" for path, label in EXPECTED.items()}


def test_corrections_skip_an_image_relabelled_to_an_excluded_class(source):
    apply_review(source, DECISIONS)
    expected = {path: label for path, label in EXPECTED.items() if label != "owl"}
    assert get_labels(source, exclude="owl") == expected


@pytest.mark.parametrize(
    ("label", "shared"), [("car", "cat/0.png"), ("car", "cat/1.png"), ("cat", "cat/0.png")]
)
def test_corrections_do_not_affect_an_unrelated_dataset_that_shares_an_image(
    source, tmp_path, label, shared
):
    files = create_images(*(f"{name}/other{i}.png" for name in (label, "van") for i in range(3)))
    other = write_files(tmp_path / "other", files | {f"{label}/shared.png": FILES[shared]})
    build_directory = open_small_dataset(other).directory
    apply_review(source, DECISIONS)
    assert open_small_dataset(other).directory == build_directory
    apply_review(other, None, undo=True)
    assert get_labels(source) == EXPECTED


def test_corrections_apply_to_a_subset_and_are_undone_only_there(source, tmp_path):
    apply_review(source, DECISIONS)
    files = {path: FILES[path] for path in ("cat/0.png", "cat/2.png", "dog/1.png")}
    subset = write_files(tmp_path / "field", files)
    assert get_labels(subset) == {"cat/0.png": "dog", "cat/2.png": "cat", "dog/1.png": "dog"}
    apply_review(subset, None, undo=True)
    assert get_labels(source) == EXPECTED | {"cat/0.png": "cat"}


def test_undo_removes_a_correction_whose_image_was_edited(source):
    apply_review(source, {"cat/0.png": "dog"})
    write_files(source, {"cat/0.png": create_image("edited")})
    assert "do not apply" in open_small_dataset(source).record.notes[-1]
    apply_review(source, None, undo=True)
    assert open_small_dataset(source).record.notes == []


def test_apply_decisions_stores_all_concurrent_reviews(source):
    code = (
        "import sys; from tests.datasets_bd.reviews import apply_review\n"
        "apply_review(sys.argv[1], {sys.argv[2]: sys.argv[3]}, exclude=sys.argv[3] + '.tmp')"
    )
    for process in [start_python(code, source, *decision) for decision in DECISIONS.items()]:
        process.communicate()
        assert process.returncode == 0
    assert get_labels(source) == EXPECTED


def test_apply_decisions_on_an_outdated_build_keeps_later_decisions(source):
    outdated = open_small_dataset(source)
    apply_review(source, {"cat/1.png": "drop", "cat/0.png": "dog"})
    apply_decisions(outdated, make_rows({"dog/0.png": "owl"}), False)
    assert get_labels(source) == EXPECTED


def test_list_review_images_marks_a_relabelled_image_as_confirmed(source):
    apply_review(source, DECISIONS | {"owl/0.png": "keep"})
    confirmed = {
        image.path for image in list_review_images(open_small_dataset(source)) if image.confirmed
    }
    assert confirmed == {"cat/0.png", "dog/0.png", "owl/0.png"}


@pytest.mark.parametrize("dropped", ["cat/0.png", "cat/twin.png"])
def test_drop_of_one_of_two_identical_files_keeps_the_other(source, dropped):
    shutil.copy(source / "cat/0.png", source / "cat/twin.png")
    (retained,) = {"cat/0.png", "cat/twin.png"} - {dropped}
    (image_id,) = (
        image.id
        for image in list_review_images(open_small_dataset(source))
        if image.path == dropped
    )
    assert (
        apply_decisions(
            open_small_dataset(source), [ReviewRow("", image_id, "", "", "", "drop")], False
        ).dropped
        == 1
    )
    assert get_labels(source).keys() & {dropped, retained} == {retained}
    (source / dropped).rename(source / "cat/renamed.png")
    assert len(get_labels(source)) == len(FILES)
    (source / "cat/renamed.png").unlink()
    assert retained in get_labels(source)


def test_drop_in_an_excluded_class_keeps_the_identical_file(source):
    shutil.copy(source / "dog/0.png", source / "cat/twin.png")
    apply_review(source, {"cat/twin.png": "drop"})
    assert get_labels(source, exclude="cat")["dog/0.png"] == "dog"


@pytest.mark.parametrize("seed", range(4))
def test_drop_and_undo_of_identical_files_match_a_reference_set(source, seed):
    paths = ["cat/0.png", "cat/a.png", "cat/b.png", "dog/c.png"]
    write_files(source, dict.fromkeys(paths, FILES["cat/0.png"]))
    generator, dropped = random.Random(seed), set()
    for _ in range(8):
        path, action = generator.choice(paths), generator.choice(["drop", "drop", "keep", "undo"])
        result = apply_review(source, {path: action.replace("undo", "drop")}, action == "undo")
        dropped = dropped | {path} if action == "drop" else dropped - {path}
        assert (set(paths) - get_labels(source).keys(), result.dropped) == (dropped, len(dropped))


def test_corrections_apply_without_their_snapshots(source, home_directory):
    apply_review(source, DECISIONS)
    shutil.rmtree(home_directory / "corrections/snapshots")
    assert get_labels(source, exclude="*.tmp") == EXPECTED
