import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import Error, sync_playwright


@contextmanager
def watched_page(name):
    with sync_playwright() as playwright:
        installed = filter(None, map(shutil.which, ("chromium", "google-chrome")))
        try:
            browser = playwright.chromium.launch(executable_path=next(installed, None))
        except Error:
            pytest.skip("needs Chromium. Run: playwright install chromium")
        page, faults = browser.new_page(viewport={"width": 390, "height": 800}), []
        for event in ("pageerror", "console", "dialog"):
            page.on(event, lambda fault: faults.append(fault))
        page.on("request", lambda request: request.url.endswith("report.html") or faults.append(request.url))
        yield page
        assert faults == []
