import hashlib
import os
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import datasets_bd
from datasets_bd.options import SPLITS
from datasets_bd.preparation.source_listing import list_images
from datasets_bd.sources.reader import open_reader
from datasets_bd.store.records import DatasetOrigin
from tests.datasets_bd.export_writers import EXPORT_LAYOUTS
from tests.datasets_bd.files import add_files, create_text_zip, write_files
from tests.datasets_bd.layout_writers import LAYOUTS, create_samples

pytestmark = pytest.mark.slow

ALL_LAYOUTS = LAYOUTS | EXPORT_LAYOUTS
NAMES = ["cat", "Brown Spot", "ধান", "猫", "Käse", "a&b", "n01443537", "3", "17", "None", "it's"]


@pytest.mark.parametrize("name", ALL_LAYOUTS)
def test_read_layout_gives_the_same_dataset_as_class_directories(tmp_path, name):
    build_layout, split = ALL_LAYOUTS[name]
    build_reference, _ = LAYOUTS["split_directories" if split else "class_directories"]
    samples = create_samples()
    expected = add_files(tmp_path / "plain", build_reference(samples), "plain")
    source = (
        write_files(tmp_path, {"download.zip": create_text_zip(build_layout(samples))})
        / "download.zip"
    )
    dataset = datasets_bd.open_dataset(source, image_size=8)
    assert dataset.content_hash == expected.content_hash
    assert dataset.pixels(4).read_bytes() == expected.pixels(4).read_bytes()


@settings(
    max_examples=int(os.environ.get("BDSWEEP_FUZZ_ROUNDS", "8")),
    derandomize=True,
    deadline=None,
    phases=[Phase.generate],
)
@given(
    classes=st.lists(st.sampled_from(NAMES), min_size=3, max_size=4, unique=True),
    each=st.integers(2, 4),
    ids=st.sampled_from(["{}", "{:04}", "IMG {}", "ISIC_{:07}", "a.{}"]),
)
def test_read_layout_gives_the_same_images_from_a_directory_and_a_zip(classes, each, ids):
    samples = create_samples(classes, each, ids)
    for name, (build_layout, split) in ALL_LAYOUTS.items():
        expected = sorted(
            (compute_digest(p.data), p.label, p.split if split else None) for p in samples
        )
        with TemporaryDirectory() as scratch, open_reader() as reader:
            files = build_layout(samples)
            write_files(Path(scratch), {"download.zip": create_text_zip(files)})
            for source in (
                write_files(Path(scratch, "download"), files),
                Path(scratch, "download.zip"),
            ):
                items = list_images(reader, "data", DatasetOrigin((str(source),))).items
                actual = [
                    (
                        compute_digest(i.file.read_bytes()),
                        i.label,
                        SPLITS[i.source_split] if i.source_split >= 0 else None,
                    )
                    for i in items
                ]
                assert sorted(actual) == expected, (name, source.name)


def compute_digest(data):
    return hashlib.sha256(data).hexdigest()[:8]
