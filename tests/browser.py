"""Real Chromium, on a local file."""

import os
import shutil
import subprocess

import pytest

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


def rendered(page, folder):
    """The page's DOM once it has loaded, and any script in it has run."""
    if not (program := shutil.which("chromium")):
        needed = os.environ.get("ORCHESTRATOR_REQUIRE_SERVICES")
        (pytest.fail if needed else pytest.skip)("chromium is not on PATH")
    line = [program, *_FLAGS.split(), f"--user-data-dir={folder}", "--dump-dom", page.as_uri()]
    line += ["--no-sandbox"] * (os.geteuid() == 0)
    return subprocess.run(line, capture_output=True, text=True, check=True, timeout=120).stdout
