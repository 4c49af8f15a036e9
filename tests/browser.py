"""Fixtures for tests in Chromium. Each test gets an offline context with empty storage."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]
THEMES = ("light", "dark", "auto-dark", "forced-light", "forced-dark")


@pytest.fixture(scope="module")
def browser():
    """Module-scoped, since Playwright's event loop conflicts with `asyncio.run` in other tests."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (executable := shutil.which("chromium")):
        pytest.skip("needs chromium")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=executable, args=CHROMIUM_FLAGS)
        yield browser
        browser.close()


@pytest.fixture
def create_context(browser):
    """Return a factory of contexts. A script error or console message fails the test."""
    contexts, errors = [], []

    def create(**options):
        context = browser.new_context(offline=True, **options)
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("console", lambda message: errors.append(message.text))
        context.on("dialog", lambda dialog: dialog.accept())
        contexts.append(context)
        return context

    yield create
    for context in contexts:
        context.close()
    assert not errors


def open_page(context, path):
    page = context.new_page()
    page.goto(path.as_uri())
    return page


def apply_theme(page, theme):
    """Emulate one of `THEMES`. "auto-dark" is Chromium's forced dark mode."""
    page.emulate_media(
        color_scheme="dark" if theme in ("dark", "forced-dark") else "light",
        forced_colors="active" if theme.startswith("forced") else "none",
    )
    if theme == "auto-dark":
        session = page.context.new_cdp_session(page)
        session.send("Emulation.setAutoDarkModeOverride", {"enabled": True})


def measure_brightness(locator):
    """Return the median grey level of the element as rendered, and the range of its levels."""
    pixels = np.asarray(Image.open(io.BytesIO(locator.screenshot())).convert("L"))[2:-2, 2:-2]
    return np.median(pixels), np.ptp(pixels)
