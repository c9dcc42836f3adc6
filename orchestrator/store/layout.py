"""The names that are ours in a store's folder, which it may share with a user's files."""

import fnmatch
from collections.abc import Iterable

MARKER = "store.json"
GITIGNORE = ".gitignore"
HEADING = "# Written by orchestrator: a store holds rows, which do not belong in git.\n"

_ID, _TOKEN = "[0-9a-f]" * 64, "[0-9a-f]" * 32
COLLECTED = {
    "memos": [f"{_ID}.json"],
    "datasets": [f"{_ID}.json"],
    "origins": [f"{_ID}.json"],
    "checkpoints": [_ID],
    "models": [f"{_ID}.ubj"],
    "bins": [f"{_ID}.json"],
    "chunks": [_ID],
    "tmp": [f"{_TOKEN}.spill", _TOKEN],  # earlier releases' have no ending
}
"""Shell patterns for our names in each folder that gc clears, in the order that it does.

Datasets come before chunks, so that a dataset that is there has all its chunks.
"""
NOTES = [f"{_ID}.{_ID}.{kind}" for kind in ("begun", "claim", "ended")]
"""The notes in runs/ of who has a claim on a run."""
_NAMES = COLLECTED | {"runs": [_ID, f"{_ID}.*"], "signed": [_ID]}
_DRAFT = f".*.{'[0-9a-f]' * 16}.partial"


def matching(names: list[str], patterns: list[str]) -> list[str]:
    return sorted(name for pattern in patterns for name in fnmatch.filter(names, pattern))


def gitignores(present: Iterable[str]) -> dict[str, str]:
    """Return the .gitignore files, by name, for a store whose folder holds the names `present`.

    Beside a user's files, the top folder's .gitignore is the user's to write. Leases then get
    none, as workers tell one store from another by the names in that folder.
    """
    if set(present) <= {MARKER, "leases", *_NAMES}:
        inner = [f"{folder}/{name}" for folder, names in _NAMES.items() for name in names]
        return {GITIGNORE: _ignoring([MARKER, f"leases/{_TOKEN}.*", *inner])}
    return {f"{folder}/{GITIGNORE}": _ignoring(names) for folder, names in _NAMES.items()}


def _ignoring(names: list[str]) -> str:
    return HEADING + "".join(f"/{name}\n" for name in (GITIGNORE, *names)) + f"{_DRAFT}\n"
