"""Real Chromium, for the tests of our pages."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

LAPTOP, PHONE = {"width": 1280, "height": 800}, {"width": 360, "height": 740}
_FLAGS = ["--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@contextmanager
def chromium():
    if not (program := shutil.which("chromium") or shutil.which("google-chrome")):
        (pytest.fail if "REACTUNE_TEST_VLLM" in os.environ else pytest.skip)("no Chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=_FLAGS)
        yield browser
        browser.close()


def scrolls_sideways(page):
    """Whether the page, or any table in it, is wider than its place."""
    return page.evaluate(
        """[document.documentElement, ...[...document.querySelectorAll("table")]
            .map(table => table.parentElement)].some(node => node.scrollWidth > node.clientWidth)"""
    )
