"""The review page in Chromium."""

import csv
import io
import random
import shlex
import shutil
from pathlib import Path

import pytest
from PIL import Image

from analysis.label_review import LabelIssue, ReviewSheet, SaveTarget, render_review_page
from analysis.label_review.legacy_page import read_legacy_review
from tests.browser import THEMES, apply_theme, measure_brightness, open_page

pytestmark = pytest.mark.slow

RELEASED_PAGE = Path(__file__).parent / "stored/review-0.2.0.html"
ALL_IDS = {f"photo-{number}" for number in range(14)}


def write_page(path, numbers=range(14), classes=("a", "b"), dataset_id="1", undecided_ids=ALL_IDS):
    """Write the page of a check that lists the images in `numbers`, as `data check` does."""
    Image.new("RGB", (64, 64), "olive").save(file := io.BytesIO(), "JPEG")
    issues = [
        LabelIssue(f"photo-{n}", f"{classes[0]}/{n}.png", *classes, "likely wrong label", 0.9)
        for n in numbers
    ]
    path.write_bytes(
        render_review_page(
            ReviewSheet("leaves", classes, "resnet18", issues),
            SaveTarget(dataset_id, "my 'review'", "bdsweep data correct 'my leaves'"),
            [file.getvalue()] * len(issues),
            dict.fromkeys(classes, [file.getvalue()] * 4),
            read_legacy_review(path.read_bytes(), undecided_ids) if path.exists() else None,
        )
    )
    return path


@pytest.fixture
def page_path(tmp_path):
    return write_page(tmp_path / "review.html")


@pytest.fixture
def page(create_context, page_path):
    return open_page(create_context(), page_path)


def save_decisions(page):
    """Save, check that the page's command names the file, and return the decisions by number."""
    with page.expect_download() as download:
        page.keyboard.press("s")
    assert shlex.split(page.locator("#command:visible").inner_text()) == [
        *("bdsweep", "data", "correct", "my leaves"),
        f"~/Downloads/{download.value.suggested_filename}",
    ]
    with download.value.path().open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["decision"]]
    return {int(row["id"].removeprefix("photo-")): row["decision"] for row in rows}


def wait_for_count(page, text):
    page.get_by_text(text, exact=True).wait_for(timeout=5000)


def test_two_tabs_merge_their_decisions(page, page_path):
    second_page = open_page(page.context, page_path)
    page.keyboard.type("k" * 9)
    second_page.locator("nav button").nth(9).click()
    second_page.keyboard.type("d" * 5)
    for tab in (page, second_page):
        wait_for_count(tab, "14 decided, 14 unsaved")
    assert save_decisions(page) == {n: "keep" if n < 9 else "drop" for n in range(14)}
    wait_for_count(second_page, "14 decided, 0 unsaved")


@pytest.mark.parametrize("seed", range(2))
def test_unsaved_decisions_follow_their_images_across_checks(page, page_path, seed):
    rng, expected = random.Random(seed), {}
    for _ in range(4):
        numbers = rng.sample(range(14), 6)
        write_page(page_path, numbers)
        page.reload()
        for index in rng.sample(range(6), 3):
            key, decision = rng.choice([("k", "keep"), ("d", "drop"), ("r", "relabel b")])
            page.locator("nav button").nth(index).dispatch_event("click")
            page.keyboard.press(key)
            expected[numbers[index]] = decision
    assert page.locator("#unlisted li").count() == len(expected.keys() - numbers) > 0
    assert save_decisions(page) == expected
    assert save_decisions(page) == expected


def test_check_without_issues_saves_earlier_unsaved_decisions_once(page, page_path):
    page.keyboard.type("kd")
    write_page(page_path, [])
    page.reload()
    assert save_decisions(page) == {0: "keep", 1: "drop"}
    write_page(page_path, [5])
    page.reload()
    wait_for_count(page, "0 decided, 0 unsaved")


def test_page_omits_decisions_of_another_dataset_or_for_a_removed_class(page, page_path, tmp_path):
    page.keyboard.type("rrd")
    other_page = open_page(page.context, write_page(tmp_path / "b.html", [20], dataset_id="2"))
    wait_for_count(other_page, "0 decided, 0 unsaved")
    write_page(page_path, [0, 2], classes=("a", "c"))
    page.reload()
    assert save_decisions(page) == {2: "drop"}


def test_page_marks_unsaved_decisions_and_names_only_an_up_to_date_file(page):
    page.keyboard.type("kd")
    assert page.locator("#saved").is_hidden()
    save_decisions(page)
    first_command = page.inner_text("#command")
    page.reload()
    assert page.locator("#command:visible").inner_text() == first_command
    page.keyboard.type("r")
    page.locator("nav button").first.click()
    page.keyboard.press("u")
    assert page.locator("nav span").all_text_contents()[:4] == [" *", "drop", "relabel *", ""]
    assert page.inner_text("#count") == "2 decided, 2 unsaved"
    assert page.locator("#saved").is_hidden()
    assert save_decisions(page) == {1: "drop", 2: "relabel b"}
    assert page.inner_text("#command") != first_command
    page.click("#clear-all")
    assert page.inner_text("#count") == "0 decided, 2 unsaved"


def test_double_click_decides_one_image(page):
    for button in ("#drop", "#keep", "#relabel", "#choose"):
        page.dblclick(button)
    page.dblclick("#next")
    page.click("#drop")
    assert save_decisions(page) == {0: "drop", 1: "keep", 2: "relabel b", 3: "relabel b", 6: "drop"}


def test_double_tap_decides_one_image(create_context, page_path):
    page = open_page(create_context(has_touch=True, is_mobile=True), page_path)
    tap = "button => button.dispatchEvent(new MouseEvent('click', {detail: 1}))"
    page.locator("#drop").evaluate(f"button => [button, button].forEach({tap})")
    page.wait_for_timeout(600)
    page.tap("#drop")
    assert save_decisions(page) == {0: "drop", 1: "drop"}


@pytest.mark.parametrize(
    "script",
    [
        "Storage.prototype.setItem = () => { throw new DOMException('', 'QuotaExceededError') }",
        "Object.defineProperty(window, 'localStorage', {get() { throw new DOMException() }})",
    ],
    ids=["full", "blocked"],
)
def test_page_warns_and_still_saves_without_storage(page, script):
    page.add_init_script(script)
    page.reload()
    page.keyboard.type("kd")
    assert page.locator("#volatile").is_visible()
    assert save_decisions(page) == {0: "keep", 1: "drop"}


def test_page_imports_the_decisions_of_a_released_page_once(create_context, tmp_path):
    path = Path(shutil.copy(RELEASED_PAGE, tmp_path / "review.html"))
    page = open_page(create_context(), path)
    page.keyboard.type("kdrd")
    write_page(path, [9])  # never opened
    write_page(path, [2, 7, 0], undecided_ids=ALL_IDS - {"photo-3"})
    page.reload()
    assert save_decisions(page) == {0: "keep", 1: "drop", 2: "relabel b"}
    page.locator("nav button").first.click()
    page.keyboard.press("u")
    page.reload()
    assert save_decisions(page) == {0: "keep", 1: "drop"}


def test_page_imports_released_decisions_for_an_identical_csv(create_context, tmp_path):
    page = open_page(create_context(), RELEASED_PAGE)
    page.keyboard.type("dk")
    page.goto(write_page(tmp_path / "review.html", range(5)).as_uri())
    assert save_decisions(page) == {0: "drop", 1: "keep"}


@pytest.mark.parametrize("data", ["{", "[]", "{}", '{"rows": [1], "key": ""}', '{"legacy": null}'])
def test_read_legacy_review_ignores_other_pages(data):
    page = f'<script id="data" type="application/json">{data}</script>'
    assert read_legacy_review(page.encode(), ALL_IDS) is None


@pytest.mark.parametrize(("width", "height"), [(320, 520), (360, 640), (390, 664), (667, 331)])
def test_image_and_buttons_fit_one_phone_screen(create_context, tmp_path, width, height):
    path = write_page(tmp_path / "review.html", classes=("a long name " * 8, "b" * 80))
    context = create_context(viewport={"width": width, "height": height}, is_mobile=True)
    page = open_page(context, path)
    boxes = page.locator("#workspace :is(img, button, select)").evaluate_all(
        "elements => elements.map(element => element.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) == 18
    for box in boxes:
        assert 0 <= box["left"] <= box["right"] - 39 <= width - 39
        assert 0 <= box["top"] <= box["bottom"] - 39 <= height - 39
    image_box = page.locator("#image").bounding_box()
    assert min(image_box["width"], image_box["height"]) >= 150


@pytest.mark.parametrize("theme", THEMES)
def test_page_is_legible_in_each_theme(page, theme):
    apply_theme(page, theme)
    page.keyboard.type("d")
    for selector in ("#keep", "footer", "nav span"):
        median, contrast = measure_brightness(page.locator(selector).first)
        assert (median < 100) == theme.endswith("dark")
        assert contrast > 120
