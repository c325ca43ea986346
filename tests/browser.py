import shutil
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Error, sync_playwright

from tests.needs import lacking


def _launch(playwright, name):
    """The one that is installed, or else Playwright's own."""
    if name == "firefox":
        path = shutil.which("firefox")
        return playwright.firefox.launch(channel=path and "moz-firefox", executable_path=path)
    return playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("google-chrome"))


@contextmanager
def browser_named(name):
    with sync_playwright() as playwright:
        try:
            browser = _launch(playwright, name)
        except Error as error:
            lacking(f"needs a recent {name.title()}. Run: playwright install {name} ({error.message[:200]})")
        yield browser
        browser.close()


@contextmanager
def watched_page(browser):
    """A phone's screen. The page may raise nothing, and may ask for no other file."""
    context, faults = browser.new_context(viewport={"width": 390, "height": 800}), []
    page = context.new_page()
    page.set_default_timeout(20_000)
    for event in ("pageerror", "console", "dialog"):
        page.on(event, lambda fault: faults.append(fault))
    page.on(
        "request",
        lambda request: (
            request.url.endswith(".html") or request.url.startswith(("data:", "blob:")) or faults.append(request.url)
        ),
    )
    yield page
    context.close()
    assert faults == []


def open_file(page, path):
    page.goto(Path(path).absolute().as_uri())
