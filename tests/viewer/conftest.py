"""Chromium for the tests of pages. `make test-viewer` runs them; `make test` skips those that need a browser."""

import os
import shutil

import pytest

_QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture(scope="session")
def browser():
    if not os.environ.get("STAINSEG_TEST_BROWSER"):
        pytest.skip("needs Chromium; run make test-viewer")
    from playwright.sync_api import sync_playwright

    chromium = shutil.which(os.environ.get("CHROMIUM", "chromium"))
    assert chromium, "install Chromium, or name its program in CHROMIUM"
    with sync_playwright() as playwright:
        yield (started := playwright.chromium.launch(executable_path=chromium, args=_QUIET))
        started.close()


@pytest.fixture
def page(browser):
    """A Playwright page of 1280×800 pixels with empty storage. An uncaught JavaScript error fails the test."""
    context, errors = browser.new_context(viewport={"width": 1280, "height": 800}), []
    context.on("weberror", lambda error: errors.append(error.error))
    yield context.new_page()
    context.close()
    assert not errors
