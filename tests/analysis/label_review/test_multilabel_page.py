"""The review page of a multi-label dataset in Chromium."""

import io

import pytest
from PIL import Image

from analysis.label_review import LabelIssue, ReviewSheet, SaveTarget, render_review_page
from tests.analysis.label_review.test_review_page import save_decisions
from tests.browser import open_page

pytestmark = pytest.mark.slow

CLASSES = ("<b>mould", "rust", "scab")
LABELS_AND_SUGGESTIONS = [
    ("rust", "rust;scab"),
    ("scab", "(none)"),
    ("", "rust"),
    ("rust;scab", ""),
]


def write_page(path, classes=CLASSES):
    Image.new("RGB", (64, 64), "olive").save(file := io.BytesIO(), "JPEG")
    issues = [
        LabelIssue(f"photo-{n}", f"{n}.png", *labels, "likely wrong label", 0.9, "<i>rust 2")
        for n, labels in enumerate(LABELS_AND_SUGGESTIONS)
    ]
    path.write_bytes(
        render_review_page(
            ReviewSheet("leaves", classes, "resnet18", issues, "(none)"),
            SaveTarget("1", "review", "bdsweep data correct 'my leaves'"),
            [file.getvalue()] * len(issues),
            dict.fromkeys(classes, [file.getvalue()] * 4),
        )
    )
    return path


@pytest.fixture
def page(create_context, tmp_path):
    return open_page(create_context(), write_page(tmp_path / "review.html"))


def press_keys(page, keys):
    for key in keys.split():
        page.keyboard.press(key)


def test_page_shows_the_votes_and_the_disputed_class_as_text(page):
    assert page.inner_text("#reason") == "1 of 4: likely wrong label (votes: <i>rust 2)"
    assert page.inner_text("#suggestion h2") == "Suggested: rust;scab adds scab, model-labelled"
    assert page.locator("#typical-suggested img[alt=scab]").count() == 4
    assert page.locator("#class bdi").all_inner_texts() == list(CLASSES)
    press_keys(page, "ArrowRight ArrowRight")
    assert page.inner_text("#label") == "(none)"


def test_keys_toggle_classes_and_decisions_survive_a_reload(page):
    press_keys(page, "1 2 9 Enter r 2 Enter c ArrowRight Space Enter")
    expected = {0: "relabel <b>mould;scab", 1: "relabel (none)", 2: "keep", 3: "relabel scab"}
    page.reload()
    assert page.locator("#class label:has(:checked) bdi").all_inner_texts() == ["<b>mould", "scab"]
    assert save_decisions(page) == expected


def test_decision_that_names_a_removed_class_is_ignored(page, tmp_path):
    press_keys(page, "1 Enter r")
    write_page(tmp_path / "review.html", CLASSES[1:])
    page.reload()
    assert save_decisions(page) == {1: "relabel (none)"}


def test_many_classes_fit_one_phone_screen(create_context, tmp_path):
    classes = (*CLASSES, *(f"a long class name {index}" for index in range(80)))
    context = create_context(viewport={"width": 320, "height": 520}, is_mobile=True)
    page = open_page(context, write_page(tmp_path / "review.html", classes))
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    box = page.locator("#clear").bounding_box()
    assert box["y"] + box["height"] <= 520
    page.get_by_label("a long class name 79").check()
    page.click("#choose")
    assert save_decisions(page) == {0: "relabel rust;scab;a long class name 79"}
