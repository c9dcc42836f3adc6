"""The command line loads `display` before it knows what to do, so that has to be light."""

import subprocess
import sys


def test_help_does_not_load_pydantic():
    line = [sys.executable, "-X", "importtime", "-m", "orchestrator", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert {"orchestrator.display.text", "orchestrator.display.verdicts"} <= imported
    assert "pydantic" not in imported
