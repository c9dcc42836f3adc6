"""Real Chromium, the one on the PATH, driven by Playwright."""

import os
import shutil
from contextlib import contextmanager

import pytest


@contextmanager
def chromium():
    """Yield a browser. Playwright downloads none, and turns off its background requests."""
    if not (program := shutil.which("chromium")):
        needed = os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES")
        (pytest.fail if needed else pytest.skip)("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-quic"])
        try:
            yield browser
        finally:
            browser.close()
