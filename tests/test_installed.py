"""The package as users install it, run where the checkout cannot be seen."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.generated import table

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[1]
UNGUARDED_SCRIPT = """
import orchestrator
assert "site-packages" in orchestrator.__file__
print(orchestrator.replay("out/manifest.json", workers=2).identical)
"""


def run(*line, cwd):
    done = subprocess.run(list(map(str, line)), cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_trains_and_replays(origin, tmp_path):
    uv, source, work = find_uv_bin(), tmp_path / "source", tmp_path / "work"
    shutil.copytree(
        ROOT / "orchestrator", source / "orchestrator", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in ("pyproject.toml", "README.md", "uv.lock"):
        shutil.copy(ROOT / name, source)
    if origin == "wheel":
        run(uv, "build", "--wheel", "--python", sys.executable, cwd=source)
        (package,) = source.glob("dist/*.whl")
    else:
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.invalid")
        for step in (["init"], ["add", "."], [*identity, "commit", "-m", "Package"]):
            run("git", *step, cwd=source)
        package = f"git+{source.as_uri()}"
    # The locked versions are in uv's cache already. They constrain, and add nothing.
    work.mkdir()
    (work / "locked.txt").write_text(
        run(uv, "export", "--frozen", "--no-hashes", "--no-emit-project", cwd=source)
    )
    run(uv, "venv", "--python", sys.executable, cwd=work)
    tools = work / ".venv/bin"
    run(uv, "pip", "install", "--python", tools / "python", "-c", "locked.txt", package, cwd=work)
    shutil.rmtree(source)

    table().drop(columns=["upper", "query"]).to_csv(work / "rows.csv", index=False)
    line = "train rows.csv --label value --rounds 3 --workers 3 --out out --json"
    assert json.loads(run(tools / "orchestrator", *line.split(), cwd=work))["ranks"] == 3
    (work / "script.py").write_text(UNGUARDED_SCRIPT)
    assert run(tools / "python", "script.py", cwd=work) == "True\n"
