"""Headless Chromium, for the tests of the web page. `tests/support/browser.py` has their helpers."""

import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import sync_playwright

from tests.support.lab import PATIENCE


@pytest.fixture
def new_page():
    """Opens a page, with the options of Playwright's `new_context`. `urls` has what it has asked for."""
    errors = []

    def on_console(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    # Playwright runs an event loop in this thread, so it must not outlast the test.
    with sync_playwright() as playwright, ExitStack() as stack:
        browser = stack.enter_context(playwright.chromium.launch(executable_path=shutil.which("chromium")))

        def new_page(**options):
            page = browser.new_context(**options).new_page()
            page.set_default_timeout(PATIENCE * 1000)
            page.urls = []
            page.on("pageerror", lambda error: errors.append(error))
            page.on("console", on_console)
            page.on("request", lambda request: page.urls.append(request.url))
            return page

        yield new_page
    assert errors == []


@pytest.fixture
def page(new_page):
    return new_page()
