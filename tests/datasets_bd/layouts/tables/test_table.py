import pytest

from datasets_bd import DataError
from tests.datasets_bd.files import (
    add_files,
    create_images,
    create_two_classes,
    get_groups,
    get_labels_by_path,
    get_source_splits,
)

IMAGES = create_images("img/a.png", "img/b.png", "img/c.png")
CLEAN = (
    "path,label,group,split\nimg/a.png,None,7,train\nimg/b.png,007,7,train\nimg/c.png,None,,test\n"
)
TABLE_VARIANTS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "excel": "\ufeffsep=,\r\n" + CLEAN.replace("\n", ",,\r\n"),
    "title and gaps": "My photos, 2024\n\n" + CLEAN.replace("\n", "\n,,,\n"),
    "headings": CLEAN.replace("path,label,group,split", "File Name, Class ,GROUP,Split"),
    "windows paths": CLEAN.replace("img/", "C:\\Users\\me\\IMG\\"),
    "bare names": CLEAN.replace("img/", "").replace(".png", ""),
    "converted images": CLEAN.replace(".png", ".jpg"),
    "a server's paths": CLEAN.replace("img/", "/data/upload/1/"),
    "repeated row": CLEAN + "./img/c.png,None,,Testing\n",
}


@pytest.mark.parametrize("text", TABLE_VARIANTS.values(), ids=TABLE_VARIANTS)
def test_read_table_accepts_common_variants(tmp_path, text):
    dataset = add_files(tmp_path, IMAGES | {"Labels.csv": text})
    assert get_labels_by_path(dataset) == {
        "img/a.png": "None",
        "img/b.png": "007",
        "img/c.png": "None",
    }
    assert get_source_splits(dataset) == {
        "img/a.png": "train",
        "img/b.png": "train",
        "img/c.png": "test",
    }
    assert get_groups(dataset) == {frozenset({"img/a.png", "img/b.png"})}


def test_read_labels_reports_unmatched_rows_and_images(tmp_path):
    text = "path,label\nimg/a.png,x\nimg/b.png,y\nother/c.png,y\n"
    notes = add_files(tmp_path, IMAGES | {"labels.csv": text}).record.notes
    assert "other/c.png (line 4)" in notes[1]
    assert "img/c.png" in notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nimg/a.png,01\nimg/b.png,1\n", "'01' and '1', which are the same number"),
        (CLEAN.replace("test", "later"), "line 4, has the split 'later'"),
        (CLEAN.replace("test", ""), r"in none: .*img/c.png"),
        ("path,label\nimg/a.png,red, ripe\n", "line 2, has more cells"),
        ("path,label\na.png,x\n", "could be"),
        ("path,label\nnowhere.png,x\n", "No row"),
        (CLEAN.encode("utf-16"), "Save it as UTF-8"),
    ],
)
def test_read_table_rejects_invalid_tables(tmp_path, text, message):
    with pytest.raises(DataError, match=message):
        add_files(tmp_path, IMAGES | create_images("more/a.png") | {"labels.csv": text})


def test_read_table_ignores_prediction_files(tmp_path):
    text = "path,predicted,confidence,p_cat,p_dog,error\ncat/1.png,dog,0.9,0.1,0.9,\n"
    files = create_images("cat/1.png", "dog/2.png") | {"labels.csv": text}
    assert get_labels_by_path(add_files(tmp_path, files)) == {
        "cat/1.png": "cat",
        "dog/2.png": "dog",
    }


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "1.0", "2.00"], ["1", "1", "2"]),
        (["1.5", "15", "1"], ["1.5", "15", "1"]),
        (["0", "NA", "1"], ["0", None, "1"]),
        (["cat", "NaN", "dog"], ["cat", None, "dog"]),
        (["hot dog", "dog", "cat"], ["hot dog", "dog", "cat"]),
        (["[a]", "['b']", "[a]"], ["a", "b", "a"]),
    ],
)
def test_parse_label_cells_normalizes_values(tmp_path, cells, expected):
    text = "".join(f"{name};{cell}\n" for name, cell in zip(IMAGES, cells, strict=True))
    actual = get_labels_by_path(add_files(tmp_path, IMAGES | {"truth.csv": text}))
    assert [actual.get(name) for name in IMAGES] == expected


PETS = create_images("cat/a.png", "cat/b.png", "dog/c.png", "dog/d.png", "dog/e.png")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,caption\na,One\nb,Two\nc,Three\nd,Four\ne,Five", "cat cat dog dog dog"),
        ("file,problem\na,blurred\nc,dark", "cat cat dog dog dog"),
        ("file,target\na,0\nb,0\nc,1\nd,1\ne,1", "cat cat dog dog dog"),
        ("file,label\na,cat\nb,dog\nc,dog\nd,dog\ne,dog", "cat dog dog dog dog"),
        ("file,label\na,dog\nb,dog\nc,cat\nd,cat\ne,cat", "dog dog cat cat cat"),
        ("file,dx\na,ill\nb,well\nc,ill\nd,well\ne,ill", "ill well ill well ill"),
    ],
    ids=["captions", "short list", "numbers", "a correction", "swapped", "other labels"],
)
def test_read_layout_chooses_between_a_table_and_class_directories(tmp_path, text, expected):
    actual = get_labels_by_path(add_files(tmp_path, PETS | {"about.csv": text}))
    assert [actual[name] for name in PETS] == expected.split()


def test_read_layout_does_not_use_download_parts_as_classes(tmp_path):
    files = create_images("images_part_1/a.png", "images_part_2/b.png")
    assert add_files(tmp_path, files | {"m.csv": "id,dx\na,mel\nb,nv"}).classes == ("mel", "nv")


def test_image_resolver_matches_unpadded_ids_within_each_split(tmp_path):
    files = create_images("train/001.png", "train/002.png", "test/001.png", "test/002.png")
    dataset = add_files(
        tmp_path, files | {"train.csv": "id,target\n1,1\n2,0", "test.csv": "id,target\n1,-1\n2,-1"}
    )
    assert get_labels_by_path(dataset) == {"train/001.png": "1", "train/002.png": "0"}


@pytest.mark.parametrize(
    "unrelated_files",
    [
        {"md5.txt": "".join(f"sum{i}  {name}\n" for i, name in enumerate(create_two_classes()))},
        {"labels.csv": "ClassId,Name\n0,cat\n1,dog\n"},
        {"names.json": '{"0": "cat", "1": "dog"}'},
    ],
)
def test_read_table_ignores_checksums_and_class_lists(tmp_path, unrelated_files):
    files = create_two_classes()
    assert get_labels_by_path(add_files(tmp_path, files | unrelated_files)) == {
        name: name[:3] for name in files
    }
