"""Headless Chromium, in which a page's error or a request to another host fails the test."""

import shutil
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

_PROGRAMS = ("chromium", "chromium-browser", "google-chrome")
_QUIET = (
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
)
_PATIENCE_MS = 120_000
"""Only there to end a test that has failed."""


@pytest.fixture(scope="module")
def chromium():
    """For one module: while it runs, Playwright owns this thread's event loop."""
    if not (program := next(filter(None, map(shutil.which, _PROGRAMS)), None)):
        pytest.skip("Chromium is not on the path.")
    expect.set_options(timeout=_PATIENCE_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_QUIET)
        yield browser
        browser.close()


@contextmanager
def tab(chromium, **settings):
    """`settings` are a browser context's, such as `viewport` and `color_scheme`."""
    faults = []

    def refuse(route):
        faults.append(f"It asked for {route.request.url}")
        route.abort()

    with chromium.new_context(**settings) as context:
        context.set_default_timeout(_PATIENCE_MS)
        context.route(lambda url: urlsplit(url).hostname not in (None, "127.0.0.1"), refuse)
        context.on("weberror", lambda failure: faults.append(str(failure.error)))
        yield context.new_page()
    assert not faults
