import hashlib
import io
import zipfile
from itertools import combinations

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import datasets_bd
from datasets_bd import Split
from datasets_bd.builtin.synthetic import drawings
from datasets_bd.builtin.synthetic.archives import encode_jpeg
from datasets_bd.duplicates.filename_markers import get_original_stem
from datasets_bd.duplicates.sketch import MIRROR_PERMUTATION
from tests.datasets_bd.files import (
    add_files,
    create_image,
    create_images,
    create_two_classes,
    encode_image,
    get_column,
    get_groups,
    get_splits_by_path,
    write_files,
)


@pytest.mark.parametrize(
    "stem",
    [
        "img_7_jpg.rf.0a1b",
        "img_7_aug3",
        "aug_img_7",
        "img_7_rot90_flip",
        "img_7 - copy (2)",
        "copy of img_7",
    ],
)
def test_get_original_stem_strips_markers(stem):
    assert get_original_stem(stem) == "img_7"


@pytest.mark.parametrize("stem", ["img_7", "img (2)", "img_7_2", "aug_12", "carrot_3", "august_1"])
def test_get_original_stem_ignores_counters_and_words(stem):
    assert get_original_stem(stem) is None


def test_group_duplicates_groups_marked_names_within_a_class(tmp_path):
    grouped_paths = {"a/1.png", "a/1_flip.png"}, {"b/1_png.rf.aa.png", "b/1_png.rf.bb.png"}
    ungrouped_paths = ["a/1_2.png", "c/1.png", "c/leaf_rot_1.png", "c/leaf_rot_2.png"]
    dataset = add_files(
        tmp_path, create_images(*grouped_paths[0], *grouped_paths[1], *ungrouped_paths)
    )
    assert get_groups(dataset) == set(map(frozenset, grouped_paths))


def test_group_duplicates_reports_one_image_with_two_labels(tmp_path):
    as_bitmap = encode_image(Image.open(io.BytesIO(create_image("cat/0.png"))), "BMP")
    dataset = add_files(tmp_path, create_two_classes() | {"dog/twin.bmp": as_bitmap})
    (partition,) = dataset.partitions(Split())
    assert get_groups(dataset) == {frozenset({"cat/0.png", "dog/twin.bmp"})}
    assert partition.audit["label conflicts"] == 1
    assert "cat/0.png (cat)" in partition.notes[0]
    assert "dog/twin.bmp (dog)" in partition.notes[0]


def test_mirror_permutation_matches_sift_on_a_mirrored_image():
    grey = np.asarray(drawings.draw_road(np.random.RandomState(0), True).convert("L"))
    sift = cv2.SIFT.create()
    unmirrored = sift.compute(grey, [cv2.KeyPoint(70, 60, 8, 30)])[1][0]
    mirrored = sift.compute(grey[:, ::-1].copy(), [cv2.KeyPoint(159 - 70, 60, 8, 150)])[1][0]
    assert np.abs(unmirrored[MIRROR_PERMUTATION] - mirrored).max() <= 2


def test_group_duplicates_groups_edited_images_and_not_similar_ones(tmp_path):
    rng = np.random.RandomState(0)
    edits = [
        lambda image: encode_jpeg(ImageOps.flip(image)),
        lambda image: encode_jpeg(image.rotate(90, expand=True)),
        lambda image: encode_jpeg(image.convert("L").resize((200, 200))),
        lambda image: encode_image(image, "JPEG", quality=40),
        lambda image: encode_jpeg(drawings.augment_image(rng, image)),
    ]
    files, expected = {}, set()
    for i in range(30):
        grain = drawings.draw_grain(rng, i % 2, (320, 240))
        pair = {f"{i % 2}/{i}.jpg": encode_jpeg(grain), f"{i % 2}/x{i}.jpg": edits[i % 5](grain)}
        files |= pair
        expected.add(frozenset(pair))
    assert get_groups(add_files(tmp_path, files)) == expected


def test_group_duplicates_separates_frames_of_a_fixed_camera(tmp_path):
    rng = np.random.RandomState(0)
    scene, files = drawings.draw_road(rng, damaged=True).resize((320, 240)), {}
    for i in range(12):
        frame = scene.copy()
        frame.paste(drawings.draw_grain(rng, 0, (48, 36)), (20 + 20 * i, 30 + 13 * i))
        files[f"{i % 2}/{i}.jpg"] = encode_jpeg(frame)
    assert get_groups(add_files(tmp_path, files)) == set()


def test_partitions_use_derived_images_of_training_originals_only(tmp_path):
    rng = np.random.RandomState(0)
    originals, derived_files = {}, {}
    for i in range(20):
        grain = drawings.draw_grain(rng, i % 2)
        originals[f"v{i % 2}/{i}.jpg"] = encode_jpeg(grain)
        derived_files[f"V {i % 2}/{100 + i}.jpg"] = encode_jpeg(drawings.augment_image(rng, grain))
    derived_files["V 0/999.jpg"] = encode_jpeg(drawings.draw_grain(rng, 0))
    extra = write_files(tmp_path / "all/extra", derived_files)  # inside the source, as it often is
    dataset = add_files(tmp_path / "all", originals, derived=[extra])

    def get_image_numbers(split, part):
        splits = get_splits_by_path(dataset.partitions(split)[0])
        return {
            int(path.split("/")[-1][:-4])
            for path, split_name in splits.items()
            if split_name == part
        }

    trained = get_image_numbers(Split(), "train")
    assert len(trained) == 14
    assert get_image_numbers(Split(derived=True), "train") == trained | {100 + i for i in trained}
    assert get_image_numbers(Split(derived=True), "test") == get_image_numbers(Split(), "test")
    assert "14 (67%) are used" in " ".join(dataset.partitions(Split(derived=True))[0].notes)
    (leaky,) = dataset.partitions(Split(derived=True, by="file"))
    assert len(leaky.build_sample_table()) == 41
    assert leaky.audit["held-out images with a copy in training"] > 0
    assert "leak" in leaky.description


def test_group_duplicates_matches_rice_images_without_their_names(tmp_path, real_images):
    with zipfile.ZipFile(real_images / "rice.zip") as archive:
        names = [name for name in archive.namelist() if ".rf." in name]
        anonymous_names = {
            n: f"{n.split('/')[1]}/{hashlib.md5(n.encode()).hexdigest()}.jpg" for n in names
        }
        group = get_column(
            add_files(tmp_path, {anonymous_names[n]: archive.read(n) for n in names}), "group"
        )
    original_stems = {name: name.split("/")[-1].split(".rf.")[0] for name in names}
    pairs = [(a, b) for a, b in combinations(names, 2) if original_stems[a] == original_stems[b]]
    assert len(pairs) == 252
    assert (
        sum(group[anonymous_names[a]] == group[anonymous_names[b]] for a, b in pairs) >= 0.9 * 252
    )
    assert len(set(group.values())) >= 100


def test_group_duplicates_keeps_traffic_camera_groups_small(real_images):
    dataset = datasets_bd.open_dataset(
        str(real_images / "traffic.zip"), positive="truck", image_size=8
    )
    assert np.bincount(dataset.labels).tolist() == [269, 121]
    assert max(map(len, get_groups(dataset))) <= 12
