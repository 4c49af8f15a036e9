import pytest

import datasets_bd
from datasets_bd import BUILTIN, DataError, Split
from datasets_bd.builtin.synthetic.archives import create_zip
from tests.datasets_bd.files import add_files, create_images, get_column, get_labels_by_path

pytestmark = pytest.mark.slow

EXPECTED_CONTENTS = {
    "footpath": (("Encroached", "Unencroached"), 80, 0),
    "rickshaw": (("auto-rickshaw", "non-autorickshaw"), 80, 0),
    "mango": (("Amrapali", "Banana Mango", "Bari-4"), 78, 156),
    "paddy": (("Bd30", "BD70", "Binadhan07", "Br22"), 80, 80),
    "road": (("Damaged_Roads", "Good_Roads"), 80, 0),
}


@pytest.mark.parametrize("name", BUILTIN)
def test_builtin_layout_reads_a_download_all_zip(tmp_path, name):
    archives = datasets_bd.draw_archives(name, tmp_path / "drawn")
    bundle = create_zip({f"Original and augmented data/{a.name}": a.read_bytes() for a in archives})
    dataset = add_files(tmp_path / "download", {"all-1.zip": bundle}, name)
    classes, originals, derived = EXPECTED_CONTENTS[name]
    (partition,) = dataset.partitions(Split(derived=True))
    assert dataset.classes == classes
    assert dataset.builtin
    assert BUILTIN[name].publication in dataset.credit
    assert partition.audit["original images"] == partition.audit["groups"] == originals
    assert partition.audit.get("derived images offered", 0) == derived
    assert partition.audit.get("derived images kept", 0) >= 0.6 * derived
    assert f"Found {originals} originals" in partition.notes[0]
    assert f"expected about {BUILTIN[name].original_count:,}" in partition.notes[0]


ASSUMED_LAYOUTS = {
    "footpath": {
        "x/Encroached/frames/v1/1.png": "Encroached",
        "Un-encroached/2.png": "Unencroached",
    },
    "road": {"Good Road/images/1.png": "Good_Roads", "a/b/damaged/2.png": "Damaged_Roads"},
    "rickshaw": {"Auto Rickshaw/1.png": "auto-rickshaw", "non_auto/2.png": "non-autorickshaw"},
    "mango": {"flat/Bari-4_1105318.png": "Bari-4", "flat/Banana Mango_7.png": "Banana Mango"},
    "paddy": {
        "s/01_BRRI dhan-30/1.png": "Bd30",
        "s/BINA dhan 7/2.png": "Binadhan07",
        "s/New/3.png": "New",
    },
}


@pytest.mark.parametrize("name", ASSUMED_LAYOUTS)
def test_builtin_layout_reads_assumed_layouts(tmp_path, name):
    assert (
        get_labels_by_path(add_files(tmp_path, create_images(*ASSUMED_LAYOUTS[name]), name))
        == ASSUMED_LAYOUTS[name]
    )


def test_builtin_layout_detects_derived_directories_at_any_level(tmp_path):
    expected = {
        "Bd30/original/1.png": 0,
        "Br22/1.png": 0,
        "Bd30/aug/1.png": 1,
        "Br22_Augmented/1.png": 1,
    }
    assert get_column(add_files(tmp_path, create_images(*expected), "paddy"), "derived") == expected


def test_builtin_layout_labels_any_auto_box_as_auto_rickshaw(tmp_path):
    texts = {"labels/a.txt": "1 .5 .5 .1 .1\n0 .5 .5 .1 .1", "labels/b.txt": "1 .5 .5 .1 .1"}
    dataset = add_files(tmp_path, create_images("images/a.png", "images/b.png") | texts, "rickshaw")
    assert get_labels_by_path(dataset) == {
        "images/a.png": "auto-rickshaw",
        "images/b.png": "non-autorickshaw",
    }


def test_add_dataset_rejects_other_data_under_a_builtin_name(tmp_path):
    with pytest.raises(DataError, match="does not look like MangoImageBD"):
        add_files(tmp_path, create_images("cat/1.png", "dog/1.png"), "mango")


def test_draw_demo_is_synthetic_and_generated_once():
    first = datasets_bd.draw_demo(16)
    assert [dataset.name for dataset in first] == [f"synthetic-{name}" for name in BUILTIN]
    assert all(d.synthetic and not d.builtin and d.credit is None for d in first)
    assert [d.directory for d in datasets_bd.draw_demo(16)] == [d.directory for d in first]
