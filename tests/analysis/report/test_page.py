"""The report's page in Chromium, copied out of its directory as if it were emailed."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest

from analysis import load
from analysis.report import page as page_module
from analysis.report.answer import build_answers
from analysis.report.drawing.pool import open_drawing_pool
from analysis.report.exhibits import ReportContext, galleries
from tests.analysis.report_helpers import build_blocks, get_column
from tests.analysis.synthetic import SPECIAL_NAMES, SyntheticRun
from tests.browser import THEMES, apply_theme, measure_brightness, open_page

pytestmark = pytest.mark.slow


@pytest.fixture
def page(create_context, report_directory, tmp_path):
    return open_page(create_context(), Path(shutil.copy(report_directory / "index.html", tmp_path)))


def test_page_loads_offline_without_errors_and_fits_a_phone(page):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert [url for url in requests if not url.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    for width in (1366, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("script, b").count() == 0
    text, answer = page.text_content("main"), page.inner_text("#answer")
    assert all(name in text for name in [*SPECIAL_NAMES, "<script>x()</script>"])
    assert "road (synthetic, leaky: split by file): use resnet18:frozen" in answer
    assert "100.0" in answer
    assert "[94.5, 100.0]" in answer
    assert "--seeds 3" in answer


def test_page_has_no_dead_link_and_downloads_the_report_files(page, report_directory):
    assert page.locator("a").evaluate_all(
        """links => links.every(link => link.download
            ? link.protocol === "data:" : document.getElementById(link.hash.slice(1)))"""
    )
    for suffix in ("csv", "md", "tex", "pdf"):
        link = page.locator(f'a[download$=".{suffix}"]:visible').first
        with page.expect_download() as download:
            link.click()
        (original,) = report_directory.glob(f"*/{download.value.suggested_filename}")
        assert download.value.path().read_bytes() == original.read_bytes()


def test_page_gives_the_path_of_a_file_that_is_too_large_to_embed(run, tmp_path, monkeypatch):
    monkeypatch.setattr(page_module, "MAX_EMBEDDED_BYTES", 0)
    run.add_cells(run.add_dataset(images=30), "custom", 0, status="missing")
    with open_drawing_pool() as pool:
        html = page_module.render_report_files(load(run.write(tmp_path)), pool)["index.html"]
    assert b">tables/overview-datasets.csv<" in html
    assert b"download=" not in html


@pytest.mark.parametrize("theme", THEMES)
def test_figures_and_text_are_legible_in_each_theme(page, theme):
    apply_theme(page, theme)
    median, contrast = measure_brightness(page.locator(".answer dl").first)
    assert (median < 100) == theme.endswith("dark")
    assert contrast > 150
    median, contrast = measure_brightness(page.locator(".plot").first)
    assert theme == "auto-dark" or (median < 100) == theme.endswith("dark")
    assert contrast > 150


def test_answer_to_a_tie_on_10_images_is_a_table_and_short_items(create_context, run, tmp_path):
    partitions = run.add_dataset(classes=2, images=50)
    for spec in ("resnet18:probe", "vgg16:probe"):
        run.add_cells(partitions, spec, 1.0)
    loaded, page = load(run.write(tmp_path)), create_context().new_page()
    page.set_content(
        page_module._load_template().render(
            run=loaded, answers=build_answers(ReportContext(loaded)), sections=[]
        )
    )
    answer = page.locator(".answer")
    assert "It takes about 200 held-out images; validation has 10." in answer.inner_text()
    assert answer.locator(".scroll + dl dt").all_inner_texts() == [
        *("Ranking", "Validation", "Sample size", "Tie")
    ]
    line_counts = answer.locator("dd").evaluate_all(
        "items => items.map(dd => dd.offsetHeight / parseFloat(getComputedStyle(dd).lineHeight))"
    )
    assert round(max(line_counts)) <= 4


def test_page_lists_all_errors_of_the_winner(page, report_directory):
    (path,) = report_directory.glob("tables/b-x-*-all-errors.csv")
    with path.open(encoding="utf-8-sig", newline="") as file:
        error_count = len(list(csv.DictReader(file)))
    table = page.locator(f"#{path.stem}")
    table.locator("summary").click()
    assert table.locator("tbody tr:visible").count() == error_count > 0
    gallery = page.locator(f"#{path.stem.replace('all-errors', 'failures')}")
    assert f"Errors in all: {error_count} of 120 images" in gallery.inner_text()


@pytest.mark.parametrize("folds", [None, 3])
def test_error_table_matches_the_predictions_of_the_winner(tmp_path, folds):
    run, expected = SyntheticRun(), []
    for partition in run.add_dataset(images=1800, folds=folds):
        run.add_cell(partition, "custom", 0.1, seed=0)
        indices = partition.get_indices("test")
        predicted = np.random.default_rng(0).integers(3, size=len(indices))
        run.add_cell(partition, "custom", {"val": 0.9, "test": predicted}, seed=1)
        errors = indices[predicted != partition.truth[indices]]
        expected += [f"class {partition.truth[i]:02}/{i}.jpg" for i in errors]
    blocks = build_blocks(galleries, run, tmp_path)
    paths = get_column(blocks["all-errors"], "Image")
    assert sorted(paths) == sorted(expected)
    assert paths[:12] == [image.path for image in blocks["failures"].images]
    assert f"{len(expected):,} of {1800 if folds else 360:,} images" in blocks["failures"].caption
