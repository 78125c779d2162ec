"""Open pages in Chromium, for browser tests."""

import shutil
from contextlib import contextmanager, nullcontext
from urllib.parse import urljoin

import pytest
from playwright.sync_api import expect, sync_playwright

XSS_MARKUP = "<img src=x onerror=alert(1)>"
expect.set_options(timeout=30_000)


@contextmanager
def open_browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@contextmanager
def open_page(url, browser=None, width=1440, height=900):
    """Open `url`. A script error, a dialog or a request to another origin fails the test."""
    errors = []

    def block_cross_origin_request(route):
        if route.request.url.startswith(urljoin(url, "/")):
            route.continue_()
        else:
            errors.append(f"requested {route.request.url}")
            route.abort()

    def record_dialog(dialog):
        errors.append("a dialog opened")
        dialog.dismiss()

    with (
        nullcontext(browser) if browser else open_browser() as browser,
        browser.new_page(viewport={"width": width, "height": height}) as page,
    ):
        page.route("**/*", block_cross_origin_request)
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("dialog", record_dialog)
        page.goto(url)
        yield page
    assert errors == []
