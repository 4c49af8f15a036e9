"""A build that is derived from the current one equals a full preparation."""

import random
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image, ImageOps

import datasets_bd
from datasets_bd import DataError
from datasets_bd.dataset import Dataset
from datasets_bd.images import decoding
from datasets_bd.preparation import pipeline
from datasets_bd.preparation.corrections.matching import list_source_images
from datasets_bd.preparation.request import BuildRequest
from tests.datasets_bd.files import (
    create_image,
    create_two_classes,
    encode_image,
    get_column,
    get_groups,
    get_labels_by_path,
    start_python,
    write_files,
)
from tests.datasets_bd.reviews import apply_review, open_small_dataset

CLASSES = ("cat", "dog", "owl")
DECISIONS = {"cat/0.png": "dog", "cat/1.png": "drop"}


def create_texture(seed):
    """Return an image with enough keypoints for the duplicate search."""
    noise = np.random.RandomState(seed).randint(0, 256, (16, 16, 3), np.uint8)
    return Image.fromarray(noise).resize((64, 64), Image.Resampling.BICUBIC)


def create_random_files(rng, prefix):
    """Return three images for each class, each with a random choice of duplicates."""
    files = {}
    for index, label in enumerate(CLASSES * 3):
        image = create_texture(index)
        variants = {
            f"{prefix}{index}-same.png": encode_image(image),
            f"{prefix}{index}-pixels.bmp": encode_image(image, "BMP"),
            f"{prefix}{index}-lossy.jpg": encode_image(image, "JPEG", quality=98, subsampling=0),
            f"{prefix}{index}-other.png": encode_image(ImageOps.mirror(image)),
            f"leaf{index}_aug1.png": create_image((prefix, index)),
            f"leaf{index}_aug2.bmp": encode_image(image.rotate(90), "BMP"),
            f"leaf{index}_aug3.jpg": encode_image(image, "JPEG", quality=97, subsampling=0),
        }
        files[f"{label}/leaf{index}.png"] = encode_image(image)
        for name in rng.sample(sorted(variants), rng.randrange(4)):
            files[f"{label if rng.random() < 0.8 else rng.choice(CLASSES)}/{name}"] = variants[name]
    return files | {f"cat/{prefix}-empty.png": b""}


def add_random_dataset(directory, rng, has_table, has_derived):
    files = create_random_files(rng, "original")
    if has_table:
        rows = (
            f"{path},{path[:3]},p{rng.randrange(15)},{rng.choice(['train', 'train', 'test'])}\n"
            for path in files
        )
        files["labels.csv"] = "path,label,patient_id,split\n" + "".join(rows)
    derived = [write_files(directory / "extra", create_random_files(rng, "extra"))] * has_derived
    source = write_files(directory / "source", files)
    return datasets_bd.add("data", [source], derived=derived, image_size=8)


def read_build(dataset):
    """Return everything that a build stores, except its directory's name."""
    tables = {
        path.name: pa.ipc.open_file(pa.BufferReader(path.read_bytes())).read_all()
        for path in dataset.directory.glob("*.arrow")
    }
    assert len(tables) == 3
    return (
        replace(dataset.record, build=""),
        list(dataset.record.audit),
        {name: (table.to_pydict(), table.schema.metadata) for name, table in tables.items()},
        dataset.pixels(8).read_bytes(),
    )


def read_fresh_build(dataset):
    """Prepare the dataset's source in full, without replacing its build."""
    record = dataset.record
    with pipeline.create_build_directory(record.name) as directory:
        fresh = pipeline.write_build(directory, record.named, record.origin, BuildRequest(8))
        return read_build(Dataset.from_record(fresh))


@pytest.fixture
def decode_calls(monkeypatch):
    calls, load_image = [], decoding.load_image

    def record_call(*args, **kwargs):
        calls.append(args)
        return load_image(*args, **kwargs)

    monkeypatch.setattr(decoding, "load_image", record_call)
    return calls


@pytest.fixture
def source(tmp_path):
    return write_files(tmp_path / "source", create_two_classes(4))


@pytest.mark.parametrize("seed", range(4))
def test_derive_corrected_build_equals_a_full_preparation(tmp_path, decode_calls, seed):
    rng = random.Random(seed)
    dataset = add_random_dataset(tmp_path, rng, has_table=seed % 2, has_derived=seed // 2 % 2)
    assert get_groups(dataset)
    reviewed_paths = []
    for step in range(6):
        stored_digests = set(get_column(dataset, "digest").values())
        images = list_source_images(dataset.record, dataset.manifest)
        undo = step > 1 and rng.random() < 0.4
        paths = rng.sample(reviewed_paths if undo else sorted(image.path for image in images), 4)
        # Identical files with one source label take one decision.
        by_image = {image[:2]: image.path for image in images if image.path in paths}
        decisions = {path: rng.choice([*CLASSES, "drop", "drop"]) for path in by_image.values()}
        reviewed_paths += paths
        decode_calls.clear()
        apply_review("data", decisions, undo)
        dataset = open_small_dataset("data")
        if step % 3 == 0:
            continue  # so that the next build is derived from one with unmaterialized pixels
        build = read_build(dataset)
        if stored_digests >= set(get_column(dataset, "digest").values()):
            assert not decode_calls
        assert build == read_fresh_build(dataset)


def test_derive_corrected_build_compares_marked_siblings_of_a_dropped_original(source):
    image = create_texture(0)
    siblings = {  # too small for the duplicate search, so only their names pair them
        "cat/leaf7_aug1.png": encode_image(image.resize((8, 8))),
        "cat/leaf7_aug2.png": encode_image(ImageOps.mirror(image.resize((8, 8)))),
    }
    write_files(source, siblings | {"cat/leaf7.png": create_image("original")})
    assert len(set(open_small_dataset(source).manifest.get_duplicate_ids())) == 11
    apply_review(source, {"cat/leaf7.png": "drop"})
    dataset = open_small_dataset(source)
    duplicate_ids = get_column(dataset, "duplicate_id")
    assert duplicate_ids["cat/leaf7_aug1.png"] == duplicate_ids["cat/leaf7_aug2.png"]
    assert read_build(dataset) == read_fresh_build(dataset)


@pytest.mark.parametrize(("dropped", "retained"), [("png", "bmp"), ("bmp", "png")])
def test_derive_corrected_build_keeps_the_matches_of_identical_pixels(source, dropped, retained):
    image = create_texture(0)
    files = {f"cat/same.{suffix}": encode_image(image, suffix) for suffix in (dropped, retained)}
    write_files(source, files | {"cat/other.png": encode_image(ImageOps.mirror(image))})
    apply_review(source, {f"cat/same.{dropped}": "drop"})
    expected = {frozenset({f"cat/same.{retained}", "cat/other.png"})}
    assert get_groups(open_small_dataset(source)) == expected


def test_derive_corrected_build_links_the_pixels_after_a_relabelling(source):
    inode = open_small_dataset(source).pixels(8).stat().st_ino
    apply_review(source, {"cat/0.png": "dog"})
    assert open_small_dataset(source).pixels(8).stat().st_ino == inode


@pytest.mark.parametrize("has_hard_links", [True, False])
def test_derive_corrected_build_keeps_every_size_without_the_source(
    source, monkeypatch, has_hard_links
):
    def refuse_link(*args):
        raise OSError(1, "Operation not permitted")

    if not has_hard_links:
        monkeypatch.setattr(Path, "hardlink_to", refuse_link)
    before = open_small_dataset(source)
    is_retained = [path != "cat/1.png" for path in get_column(before, "label")]
    expected = np.load(before.pixels(12, fit="pad"))[is_retained]
    apply_review(source, DECISIONS)
    shutil.rmtree(source)
    after = open_small_dataset("source")
    assert not list(after.directory.glob("*.npy"))
    assert after.estimate_decoding_seconds(12, "pad") == 0
    assert np.array_equal(np.load(after.pixels(12, fit="pad")), expected)
    assert [path.name for path in after.directory.glob("pixels-12*")] == ["pixels-12-pad.npy"]
    with pytest.raises(DataError, match=r"prepared at 12-pad.*8 px"):
        after.pixels(16)


def test_derive_corrected_build_leaves_an_open_dataset_unchanged(source):
    apply_review(source, {"dog/0.png": "drop"})
    reader = open_small_dataset(source)
    expected = read_fresh_build(reader)
    apply_review(source, DECISIONS)
    corrected = open_small_dataset(source)
    assert read_build(corrected) == read_fresh_build(corrected)
    assert read_build(reader) == expected


@pytest.mark.parametrize("damage", ["delete", "truncate"])
@pytest.mark.parametrize(
    "filename",
    ["source-index.npz", "signatures.arrow", "thumbnails.arrow", "pixels-8.base", "pixels-8.rows"],
)
def test_derive_corrected_build_reads_the_source_for_a_corrupt_file(source, filename, damage):
    apply_review(source, {"dog/0.png": "drop"})
    path = open_small_dataset(source).directory / filename
    path.unlink() if damage == "delete" else path.write_bytes(path.read_bytes()[:-40])
    apply_review(source, DECISIONS)
    dataset = open_small_dataset(source)
    assert read_build(dataset) == read_fresh_build(dataset)


def test_derive_corrected_build_reads_a_source_that_has_changed(source):
    apply_review(source, {"dog/0.png": "drop"})
    write_files(source, {"dog/new.png": create_image("new")})
    apply_review(source, DECISIONS)
    assert "dog/new.png" in get_labels_by_path(open_small_dataset(source))


KILL_AT_EACH_RENAME = """
import os, shutil, sys
from itertools import count
from tests.datasets_bd.reviews import apply_review, open_small_dataset

source, home = sys.argv[1], os.environ["BDSWEEP_HOME"]
for kill_index in count():
    os.environ["BDSWEEP_HOME"] = shutil.copytree(home, f"{sys.argv[2]}/{kill_index}")
    if (pid := os.fork()) == 0:
        renames = count()
        sys.addaudithook(
            lambda event, _: event == "os.rename" and next(renames) == kill_index and os._exit(9)
        )
        apply_review(source, {"cat/0.png": "dog", "cat/1.png": "drop"})
        open_small_dataset(source).pixels(8)
        os._exit(0)
    if os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) != 9:
        break
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_derive_corrected_build_completes_after_a_kill_at_any_write(source, tmp_path, monkeypatch):
    before = open_small_dataset(source).content_hash
    with start_python(KILL_AT_EACH_RENAME, source, tmp_path / "homes") as process:
        assert process.wait() == 0
    homes, content_hashes = list((tmp_path / "homes").iterdir()), []
    for home in homes:
        monkeypatch.setenv("BDSWEEP_HOME", str(home))
        dataset = open_small_dataset(source)
        assert read_build(dataset) == read_fresh_build(dataset)
        content_hashes.append(dataset.content_hash)
    # The first two renames store the corrections.
    assert len(homes) >= 10
    assert (content_hashes.count(before), len(set(content_hashes))) == (2, 2)
