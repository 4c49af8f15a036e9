import pytest

from datasets_bd import DataError
from tests.datasets_bd.export_writers import get_labels, read_listing
from tests.datasets_bd.files import create_image, create_tar


def create_shards(**values_by_extension):
    """Two shards of two samples, with the keys a to d."""
    shards = {"shard-000.tar": {}, "shard-001.tar": {}}
    for index, key in enumerate("abcd"):
        members = shards[f"shard-00{index // 2}.tar"]
        members[f"{key}.png"] = create_image(key)
        for extension, values in values_by_extension.items():
            value = values[index]
            members[f"{key}.{extension}"] = value.encode() if isinstance(value, str) else value
    return {name: create_tar(members) for name, members in shards.items()}


@pytest.mark.parametrize(
    ("members", "expected"),
    [
        ({"cls": ["0", "0\n", "1", "1"]}, ["0", "0", "1", "1"]),
        ({"cls": ["0 1", "0", "1", "1,2"]}, ["0;1", "0", "1", "1;2"]),
        ({"json": [f'{{"label": "{name}", "x": {{}}}}' for name in "xyxy"]}, list("xyxy")),
        ({"json": ['{"tags": ["x y", "z"]}', *['{"tags": ["z"]}'] * 3]}, ["x y;z", "z", "z", "z"]),
    ],
)
def test_read_shards_labels_by_cls_or_json_and_never_by_shard(tmp_path, members, expected):
    labels = get_labels(read_listing(tmp_path, create_shards(**members)))
    assert [labels[key] for key in "abcd"] == expected


def test_read_shards_groups_by_json_ids(tmp_path):
    ids = [f'{{"patient_id": {number}}}' for number in (1, 2, 1, 3)]
    items = read_listing(tmp_path, create_shards(cls="0101", json=ids)).items
    assert items[0].group == items[2].group != items[1].group


def test_read_shards_names_class_ids_after_their_directories(tmp_path):
    members = {
        "cat/a.png": create_image(0),
        "cat/a.cls": b"0",
        "dog/b.png": create_image(1),
        "dog/b.cls": b"1",
    }
    assert get_labels(read_listing(tmp_path, {"0.tar": create_tar(members)})) == {
        "a": "cat",
        "b": "dog",
    }


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (create_shards(txt=["A caption"] * 4), "no .cls file or JSON field"),
        (
            create_shards(cls="0101", **{"left.png": list(map(create_image, range(4)))}),
            "several images",
        ),
        (create_shards(cls="0102") | {"classnames.txt": "x\ny"}, "cls 2, but only 2 classes"),
    ],
    ids=["captions", "two images", "unnamed id"],
)
def test_read_shards_refuses_what_it_does_not_understand(tmp_path, files, message):
    with pytest.raises(DataError, match=message):
        read_listing(tmp_path, files)
