"""Headless Chromium with the network off."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("there is no chromium on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@contextmanager
def opened(browser, path, width=1366, address=""):
    """Yield the page. It must log nothing, raise nothing, and ask for nothing but itself."""
    file, faults = Path(path).absolute().as_uri(), []
    with browser.new_context(offline=True, viewport={"width": width, "height": 800}) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(error.stack))
        page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
        page.on("request", lambda r: r.url.startswith(file) or faults.append(r.url))
        page.goto(file + address)
        try:
            yield settled(page)
        finally:
            assert faults == [], faults


def settled(page):
    page.evaluate("() => new Promise(requestAnimationFrame)")
    page.wait_for_selector(".chart:not([data-drawn])", state="detached")
    return page


def visit(page, tab):
    page.get_by_role("link", name=tab, exact=True).click()
    page.wait_for_selector(f"header a[aria-current]:text-is('{tab}')")
    return settled(page)
