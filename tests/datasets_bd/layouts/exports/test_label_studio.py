import json

import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import (
    LABEL_STUDIO_INFO,
    create_flat_record,
    create_result,
    create_task,
    format_flat_csv,
    get_labels,
    read_listing,
)
from tests.datasets_bd.files import create_images

IMAGES = create_images("a.png", "b.png", "c.png", "d.png")


def write_json(votes):
    tasks = [
        create_task(f"{s}.png", *([create_result(*v)] if v else [] for v in votes[s]))
        for s in votes
    ]
    return {"export.json": json.dumps(tasks)}


def create_flat_records(votes):
    return [
        create_flat_record(
            f"{stem}.png",
            annotator,
            **{"choice": v[0] if len(v) == 1 else {"choices": v}} if v else {},
        )
        for stem in votes
        for annotator, v in enumerate(votes[stem])
    ]


def write_json_min(votes):
    return {"export.json": json.dumps(create_flat_records(votes))}


def write_csv(votes):
    return {"export.csv": format_flat_csv(create_flat_records(votes))}


def write_coco(votes):
    rows = [(stem, vote) for stem in votes for vote in votes[stem]]
    document = {
        "images": [
            {"id": i, "file_name": f"images/{stem}.png"} for i, (stem, _) in enumerate(rows)
        ],
        "categories": [{"id": name, "name": name} for _, vote in rows for name in vote],
        "annotations": [
            {"image_id": i, "category_id": n} for i, (_, v) in enumerate(rows) for n in v
        ],
        "info": LABEL_STUDIO_INFO,
    }
    return {"result.json": json.dumps(document)}


def read_tasks(directory, tasks, images=IMAGES, **options):
    return read_listing(directory, images | {"export.json": json.dumps(tasks)}, **options)


@pytest.mark.parametrize("write", [write_json, write_json_min, write_csv, write_coco])
def test_single_choices_take_the_most_frequent_and_skip_a_tie(tmp_path, write):
    votes = {
        "a": [["moss"], ["fern"], ["moss"], ["null"]],
        "b": [["null"], ["null"]],
        "c": [["moss"], ["fern"]],
        "d": [["moss fern"]],
    }
    listing = read_listing(tmp_path, IMAGES | write(votes))
    assert get_labels(listing) == {"a": "moss", "b": "null", "d": "moss fern"}
    assert listing.disagreements == {f"{tmp_path.name}/a.png": "moss 2, fern 1, null 1"}
    assert listing.skipped == {
        "images whose annotators' votes are tied": [f"{tmp_path.name}/c.png"]
    }


@pytest.mark.parametrize("write", [write_json, write_json_min, write_csv, write_coco])
def test_multiple_choices_take_the_majority_for_each_class(tmp_path, write):
    votes = {
        "a": [["moss", "fern"], ["moss", "reed"], ["fern", "moss"]],
        "b": [["reed"]],
        "c": [[], [], ["moss"]],
        "d": [["moss", "fern"], ["moss"]],
    }
    listing = read_listing(tmp_path, IMAGES | write(votes))
    assert listing.task_kind == "multilabel"
    assert get_labels(listing) == {"a": "fern;moss", "b": "reed", "c": ""}
    assert sorted(listing.disagreements.values()) == [
        "fern + moss 2, moss + reed 1",
        "no class 2, moss 1",
    ]


def test_read_export_ignores_skipped_annotations_and_prefers_the_ground_truth(tmp_path):
    moss, fern = [create_result("moss")], [create_result("fern")]
    tasks = [
        create_task("a.png", fern, {"result": moss, "was_cancelled": True}),
        create_task("b.png", fern, fern, {"result": moss, "ground_truth": True}),
        create_task("c.png") | {"predictions": [{"result": moss}]},
        create_task("d.png", []),
    ]
    listing = read_tasks(tmp_path, tasks)
    assert get_labels(listing) == {"a": "fern", "b": "moss"}
    assert listing.disagreements == {}


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("/data/upload/1/0a1b2c3d-my_leaf_1.png", "media/0a1b2c3d-my_leaf_1.png"),
        ("/data/upload/1/0a1b2c3d-my_leaf_1.png", "originals/my leaf (1).png"),
        ("/data/upload/1/0a1b2c3d-K%C3%A4se.png", "Käse.png"),
        ("/data/upload/1/0a1b2c3d-leaf.png", "images/99aabbcc__0a1b2c3d-leaf.png"),
        ("http://localhost:8080/data/local-files/?d=set/x/50%25%20a%2Bb.png", "x/50% a+b.png"),
        ("/data/local-files/?d=set%5Cx%5Cleaf.png", "x/leaf.png"),
        ("/data/local-files?d=set/my%20leaf.png", "images/99aabbcc__my%20leaf.png"),
        ("s3://bucket/x/my%20leaf.png?expires=1", "x/my leaf.png"),
    ],
)
def test_find_image_resolves_the_urls_of_tasks(tmp_path, url, path):
    tasks = [
        create_task(url, [create_result("moss")]),
        create_task("a.png", [create_result("fern")]),
    ]
    listing = read_tasks(tmp_path, tasks, create_images("a.png", path))
    assert {item.file.path.partition("/")[2]: item.label for item in listing.items} == {
        "a.png": "fern",
        path: "moss",
    }


def test_find_image_rejects_an_upload_that_matches_two_originals(tmp_path):
    tasks = [create_task("/data/upload/1/0a1b2c3d-a.png", [create_result("moss")])]
    with pytest.raises(DataError, match="could be"):
        read_tasks(tmp_path, tasks, create_images("x/a.png", "y/a.png"))


def test_read_export_asks_which_control_and_uses_the_task_data(tmp_path):
    tasks = [
        create_task(
            f"{stem}.png",
            [create_result(kind), create_result(f"q{i % 2}", control="quality")],
            label="imported",
            patient_id=i // 2,
        )
        for i, (stem, kind) in enumerate(zip("abcd", "xxyy", strict=True))
    ]
    with pytest.raises(DataError, match="could be the column choice, quality"):
        read_tasks(tmp_path, tasks)
    listing = read_tasks(tmp_path, tasks, label_column="quality")
    assert get_labels(listing) == {"a": "q0", "b": "q1", "c": "q0", "d": "q1"}
    assert len({item.group for item in listing.items}) == 2


def test_read_export_reads_regions_and_taxonomies(tmp_path):
    car, bus = (
        create_result(n, control="box", result_type="rectanglelabels") for n in ("car", "bus")
    )
    listing = read_tasks(
        tmp_path, [create_task("a.png", [car, bus, car]), create_task("b.png", [])]
    )
    assert get_labels(listing) == {"a": "bus;car", "b": ""}
    assert listing.has_box_labels
    tasks = [
        create_task(f"{stem}.png", [create_result(["tree", name], result_type="taxonomy")])
        for stem, name in (("a", "oak"), ("b", "elm"))
    ]
    assert get_labels(read_tasks(tmp_path, tasks)) == {"a": "tree/oak", "b": "tree/elm"}


def test_read_layout_keeps_class_directories_if_regions_only_locate_the_subject(tmp_path):
    leaf = [create_result("leaf", result_type="polygonlabels")]
    tasks = [create_task("rust/a.png", leaf), create_task("scab/b.png", leaf)]
    listing = read_tasks(tmp_path, tasks, create_images("rust/a.png", "scab/b.png"))
    assert get_labels(listing) == {"a": "rust", "b": "scab"}
    assert "export.json are not used" in listing.notes[0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (
            create_task("a.png", [create_result("A", control="note", result_type="textarea")]),
            r"only results of 'note' \(textarea\)",
        ),
        (create_task("a.png"), "no task has an annotation"),
        (create_task("z.png", [create_result("moss")]), "none of its images is in the source"),
        (create_task(["a.png", "b.png"], [create_result("moss")]), "do not each have one image"),
        (create_task("a.png", [{"from_name": "choice"}]), "it has no 'value'"),
    ],
)
def test_read_export_refuses_what_it_does_not_understand(tmp_path, task, message):
    with pytest.raises(DataError, match=f"Label Studio export .*export.json: .*{message}"):
        read_tasks(tmp_path, [task], create_images("cat/a.png", "dog/b.png"))


def test_a_damaged_export_is_not_ignored(tmp_path):
    text = "// exported\n" + write_json({"a": [["moss"]]})["export.json"]
    with pytest.raises(DataError, match="is not valid JSON"):
        read_listing(tmp_path, IMAGES | {"export.json": text})
