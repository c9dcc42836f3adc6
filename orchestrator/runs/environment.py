"""Finding what is installed in this process's environment, our own code included."""

import json
import re
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

from orchestrator.records.base import digest_of, sha256
from orchestrator.records.environment import Environment
from orchestrator.runs.invocation import git_state

PACKAGE = Path(__file__).resolve().parents[1]
_HEADER = re.compile(r"^(Name|Version): *([\w.!+-]{1,100})\s*$", re.MULTILINE | re.ASCII)


def source_files() -> dict[str, bytes]:
    """Return the files of this copy of orchestrator, by their paths inside the package."""
    paths = sorted(path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".pyi", ".css"))
    return {p.relative_to(PACKAGE).as_posix(): p.read_bytes() for p in paths if p.is_file()}


def hash_of(files: dict[str, bytes]) -> str:
    return digest_of({name: sha256(content) for name, content in files.items()})


@cache
def this_environment() -> Environment:
    return Environment(packages=_every_package(), code=hash_of(source_files()), **_our_commit())


def _every_package() -> dict[str, str]:
    found: dict[str, str] = {}
    for package in metadata.distributions():  # in the order in which an import would find them
        # Parsing all of each file, with its description, would take a third of a second.
        with suppress(OSError, ValueError, KeyError):
            text = package.read_text("METADATA") or package.read_text("PKG-INFO") or ""
            header = dict(reversed(_HEADER.findall(text.partition("\n\n")[0])))
            found.setdefault(re.sub(r"[-_.]+", "-", header["Name"]).lower(), header["Version"])
    return dict(sorted(found.items()))


def _our_commit() -> dict[str, Any]:
    # Git would also answer for a user's repository that merely has our package in its .venv.
    if (PACKAGE.parent / ".git").exists():
        clone = git_state(str(PACKAGE), "__init__.py")
        return clone.plain() if clone else {}
    with suppress(ValueError, KeyError, TypeError):
        origin = json.loads(
            metadata.distribution("orchestrator").read_text("direct_url.json") or ""
        )
        if re.fullmatch("[0-9a-f]{7,64}", commit := origin["vcs_info"]["commit_id"]):
            return {"commit": commit}
    return {}
