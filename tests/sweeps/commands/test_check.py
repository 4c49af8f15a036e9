"""`data check` and its review page, on synthetic images with injected faults."""

import csv
import shlex
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image, ImageFilter

import datasets_bd
import sweeps
from analysis.label_review.legacy_page import read_legacy_review
from datasets_bd.label_review.apply import list_review_images
from sweeps import SweepError, View
from tests.analysis.label_review.test_review_page import RELEASED_PAGE
from tests.browser import CHROMIUM_FLAGS
from tests.datasets_bd.files import get_groups
from tests.sweeps.helpers import run_cli

pytestmark = pytest.mark.slow

CLASSES = ('=red,"x"', "<img src=x onerror=alert(1)>", "নীল")
SPECIAL_FILE_NAMES = (
    "=1+1.png",
    "<script>alert(1)<\u2215script><!--.png",
    "a\"b',c;\nd.png",
    "{{7*7}} \u202egnp.png",
)
FAST_OPTIONS = {"model": "resnet18", "image_size": 112, "view": View()}


def make_image(label, seed):
    """Sharp noise in the class's colour."""
    noise = np.random.default_rng(seed).normal(70, 30, (28, 28, 3)) + 110 * np.eye(3)[label]
    image = Image.fromarray(noise.clip(0, 255).astype(np.uint8))
    return image.resize((112, 112), Image.Resampling.NEAREST)


@pytest.fixture(scope="module")
def faulty_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("check")
    source = directory / "planted"
    for label, name in enumerate(CLASSES):
        (source / name).mkdir(parents=True)
        for i in range(25):
            make_image(label, 100 * label + i).save(source / name / f"{i}.png")
    mislabelled = {
        f"{CLASSES[i % 3]}/{name}": CLASSES[(i + 1) % 3]
        for i, name in enumerate(SPECIAL_FILE_NAMES)
    }
    for seed, (path, true_label) in enumerate(mislabelled.items(), 900):
        make_image(CLASSES.index(true_label), seed).save(source / path)
    blue = source / CLASSES[2]
    shutil.copy(source / CLASSES[0] / "0.png", blue / "copy.png")
    Image.new("RGB", (112, 112), "white").save(blue / "blank.png")
    make_image(2, 950).filter(ImageFilter.GaussianBlur(4)).save(blue / "blurred.png")
    stripes = np.repeat(np.arange(112) // 4 % 2 * 255, 112).reshape(112, 112)
    Image.fromarray(stripes.astype(np.uint8)).save(blue / "stripes.png")
    review = sweeps.check_labels(source, directory / "review.csv", **FAST_OPTIONS)
    return SimpleNamespace(source=source, mislabelled=mislabelled, review=review)


def read_labels(source):
    return {
        entry.path: entry.label for entry in list_review_images(datasets_bd.open_dataset(source))
    }


def test_check_labels_lists_each_injected_fault_with_its_reason(faulty_dataset):
    reasons = {
        issue.path: (issue.reason, issue.suggested) for issue in faulty_dataset.review.doubts
    }
    assert {path: reasons.pop(path) for path in faulty_dataset.mislabelled} == {
        path: ("likely wrong label", true_label)
        for path, true_label in faulty_dataset.mislabelled.items()
    }
    assert reasons["নীল/copy.png"] == ("copies under two labels", CLASSES[0])
    assert {path: reason for path, (reason, _) in reasons.items()} == {
        f"{CLASSES[0]}/0.png": "copies under two labels",
        "নীল/copy.png": "copies under two labels",
        "নীল/blank.png": "blank image",
        "নীল/blurred.png": "badly blurred",
        "নীল/stripes.png": "outlier",
    }
    with faulty_dataset.review.csv.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert {row["decision"] for row in rows} == {""}
    assert all(bool(r["suggested"]) == ("model-labelled" in r["suggested_by"]) for r in rows)
    assert not any(cell.startswith("=") for row in rows for cell in row.values())


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_review_page_turns_key_presses_into_corrections(faulty_dataset, tmp_path, monkeypatch):
    playwright = pytest.importorskip("playwright.sync_api")
    address, expected = faulty_dataset.review.page.as_uri(), read_labels(faulty_dataset.source)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"), args=CHROMIUM_FLAGS
        )
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda d: d.accept() if d.type == "beforeunload" else errors.append(d))
        page.goto(address)
        for number, issue in enumerate(faulty_dataset.review.doubts):
            if number == 3:
                page.reload()  # it goes on at the first undecided image
            assert page.text_content("#path") == issue.path
            assert page.text_content("#label") == issue.label
            assert page.locator(".typical img:visible").count() == (8 if issue.suggested else 4)
            if issue.path in faulty_dataset.mislabelled:
                keys, expected[issue.path] = (
                    "d ArrowLeft u r",
                    faulty_dataset.mislabelled[issue.path],
                )
            elif issue.reason == "outlier":
                keys, expected[issue.path] = "c d Home Enter", min(CLASSES)
            elif issue.reason == "blank image" or issue.path.endswith("copy.png"):
                keys = "d"
                del expected[issue.path]
            else:
                keys = "K"
            for key in keys.split():
                page.keyboard.press(key)
        page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
        for width in (1366, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
        with page.expect_download() as download:
            page.keyboard.press("s")
        download.value.save_as(tmp_path / "Downloads" / download.value.suggested_filename)
        command = page.inner_text("#command")
        browser.close()
    assert not errors
    assert {url for url in requests if not url.startswith(("data:", "blob:"))} == {address}

    with monkeypatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        corrected = run_cli(*shlex.split(command)[1:])
    assert corrected.stdout.startswith("planted: 5 relabelled, 2 dropped, 2 kept"), corrected.stderr
    assert read_labels(faulty_dataset.source) == expected
    second_review = sweeps.check_labels(
        faulty_dataset.source, tmp_path / "again.csv", **FAST_OPTIONS
    )
    assert second_review.doubts == []
    assert "you confirmed" in second_review.notes[0]
    assert sweeps.correct_labels(faulty_dataset.source, undo=True, view=View()).relabelled == 0


def test_check_labels_reuses_features_after_relabelling(faulty_dataset, tmp_path, monkeypatch):
    mislabelled = faulty_dataset.review.doubts[1]
    (tmp_path / "one.csv").write_text(f"id,decision\n{mislabelled.id},{mislabelled.suggested}\n")
    sweeps.correct_labels(faulty_dataset.source, tmp_path / "one.csv", view=View())
    monkeypatch.delattr("trainables.features.extractor.FeatureExtractor._compute_chunks")
    second_review = sweeps.check_labels(
        faulty_dataset.source, tmp_path / "again.csv", **FAST_OPTIONS
    )
    sweeps.correct_labels(faulty_dataset.source, undo=True, view=View())
    assert mislabelled.id not in {issue.id for issue in second_review.doubts}


def test_check_labels_passes_the_rows_of_a_released_page_to_the_new_page(faulty_dataset, tmp_path):
    issue = faulty_dataset.review.doubts[0]
    released_page = RELEASED_PAGE.read_bytes().replace(b"photo-1", issue.id.encode())
    (tmp_path / "review.html").write_bytes(released_page)
    review = sweeps.check_labels(
        faulty_dataset.source, tmp_path / "review.csv", force=True, exclude="*.gif", **FAST_OPTIONS
    )
    legacy_review = read_legacy_review(review.page.read_bytes(), {issue.id, "photo-0"})
    assert [row and row[-1] for row in legacy_review["rows"]] == [None, issue.id, None, None, None]
    assert r"--exclude \u0027*.gif\u0027" in review.page.read_text(encoding="utf-8")


def test_check_labels_replaces_no_decisions_and_writes_nothing_into_the_source(
    faulty_dataset, tmp_path
):
    (edited := tmp_path / "review.csv").write_bytes(
        faulty_dataset.review.csv.read_bytes() + b"x,drop"
    )
    for out, options, message in (
        (edited, {}, "not as bdsweep wrote it"),
        (faulty_dataset.source / "review.csv", {}, "inside the dataset's source"),
        (tmp_path / "review.html", {}, "does not end in .csv"),
        (tmp_path / "new.csv", {"model": "custom"}, "not pretrained"),
    ):
        with pytest.raises(SweepError, match=message):
            sweeps.check_labels(faulty_dataset.source, out, **FAST_OPTIONS | options)
    assert [path.name for path in tmp_path.iterdir()] == ["review.csv"]


def test_check_labels_skips_a_one_image_class_and_does_not_treat_groups_as_duplicates(tmp_path):
    (source := tmp_path / "patients").mkdir()
    lines = ["path,label,group"]
    for i, label in enumerate([0, 1] * 8 + [2]):
        make_image(label, i).save(source / f"{i}.png")
        lines.append(f"{i}.png,{'abc'[label]},p{i // 2}")
    (source / "labels.csv").write_text("\n".join(lines))
    review = sweeps.check_labels(source, tmp_path / "review.csv", **FAST_OPTIONS)
    assert {issue.reason for issue in review.doubts} <= {"outlier"}
    assert review.notes == ["Too few distinct images to check: c."]
    assert len(set(datasets_bd.open_dataset(source).manifest.get_duplicate_ids())) == 17


def test_check_labels_lists_each_identical_file_and_omits_a_relabelled_one(
    faulty_dataset, tmp_path
):
    source = shutil.copytree(faulty_dataset.source, tmp_path / "twins")
    shutil.copy(source / "নীল/blank.png", source / "নীল/twin.png")
    (tmp_path / "one.csv").write_text(f"path,decision\n{CLASSES[1]}/1.png,নীল\n")
    sweeps.correct_labels(source, tmp_path / "one.csv", view=View())
    issues = sweeps.check_labels(source, tmp_path / "review.csv", **FAST_OPTIONS).doubts
    sweeps.correct_labels(source, undo=True, view=View())
    ids = {issue.path: issue.id for issue in issues}
    assert ids["নীল/blank.png"] != ids["নীল/twin.png"]
    assert f"{CLASSES[1]}/1.png" not in ids


def test_check_labels_does_not_treat_grouped_images_with_different_pixels_as_duplicates(tmp_path):
    for label, name in enumerate(("red", "green")):
        (tmp_path / "scenes" / name).mkdir(parents=True)
        for i in range(8):
            make_image(label, 700 + 10 * label + i).save(tmp_path / "scenes" / name / f"s{i}.png")
    # Its name groups it with red/s0.png, and the correction gives the group two labels.
    make_image(1, 790).save(tmp_path / "scenes/red/s0_aug1.png")
    (tmp_path / "one.csv").write_text("path,decision\nred/s0_aug1.png,green\n")
    sweeps.correct_labels(tmp_path / "scenes", tmp_path / "one.csv", view=View())
    dataset = datasets_bd.open_dataset(tmp_path / "scenes")
    assert get_groups(dataset) == {frozenset({"red/s0.png", "red/s0_aug1.png"})}
    review = sweeps.check_labels(tmp_path / "scenes", tmp_path / "review.csv", **FAST_OPTIONS)
    assert {issue.reason for issue in review.doubts} <= {"outlier"}
