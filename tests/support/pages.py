"""Chromium, and visitors whose pages must log no error."""

import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.waiting import until

FIREFOX = os.environ.get("MUSTER_TEST_FIREFOX")  # a program to use in place of Chromium
PATIENCE = 90_000  # milliseconds


class Visitor:
    def __init__(self, context, url, downloads):
        self._downloads = downloads
        self.context = context
        self.page = context.new_page()
        self.origin = re.match(r"https?://[^/]+", url)[0]
        self.errors = []
        self._refusals = set()
        self.page.on("pageerror", lambda error: self.errors.append(error.stack))
        self.page.on("console", self._hear)
        self.page.goto(url)
        self.settle()

    def expect_refusals(self, *words):
        """The browser itself logs each failed request, with its status or its network error."""
        self._refusals.update(map(str, words))

    def go(self, path):
        self.page.goto(f"{self.origin}/ui/{path}")
        return self.settle()

    def settle(self):
        self.page.wait_for_selector("main[aria-busy=false]")
        return self.page.locator("main")

    def press(self, name):
        page = self.page
        button, link = (page.get_by_role(r, name=name, exact=True) for r in ("button", "link"))
        button.or_(link).first.click()

    def save(self, button):
        """The name and the text of the file that it downloads."""
        if not FIREFOX:
            with self.page.expect_download() as download:
                self.press(button)
            return download.value.suggested_filename, download.value.path().read_text()
        before = {*self._downloads.glob("*")}  # Playwright hears of no download from it

        def finished():
            new = {*self._downloads.glob("*")} - before
            return [path for path in new if len(new) == 1 and path.stat().st_size]

        self.press(button)
        [path] = until(finished, "the download")
        return path.name, path.read_text()

    def sees(self, text, within="main"):
        expect(self.page.locator(within)).to_contain_text(text)

    def _hear(self, message):
        of_request = message.text.startswith("Failed to load resource")
        expected = of_request and any(word in message.text for word in self._refusals)
        if message.type == "error" and not expected:
            self.errors.append(f"{message.text} ({message.location['url']})")


def _downloads(tmp_path_factory):
    return tmp_path_factory.getbasetemp() / "downloads"


# Not for the session: while Playwright runs, no other test could start an event loop.
@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    if not (program := FIREFOX or shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium on PATH; .ci/install-chromium installs it")
    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        given = {"executable_path": program, "downloads_path": _downloads(tmp_path_factory)}
        if FIREFOX:
            launched = playwright.firefox.launch(**given, channel="moz-firefox")
        else:
            launched = playwright.chromium.launch(**given, args=["--disable-gpu"])
        yield launched
        launched.close()


@pytest.fixture
def visit(browser, tmp_path_factory):
    """Opens an address in a browser of its own."""
    visitors = []

    def open_at(url, **options):
        context = browser.new_context(**{"locale": "en-GB", "timezone_id": "UTC"} | options)
        context.set_default_timeout(PATIENCE)
        visitors.append(Visitor(context, url, _downloads(tmp_path_factory)))
        return visitors[-1]

    yield open_at
    errors = [error for visitor in visitors for error in visitor.errors]
    for visitor in visitors:
        visitor.context.close()
    assert not errors, errors
