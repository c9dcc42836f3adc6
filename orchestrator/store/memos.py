"""Memos: cached answers that were slow to find. Losing one costs time, and changes no result."""

from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from orchestrator.records.base import Digest, Record, canonical_json, digest_of, sha256
from orchestrator.records.manifest import ARITHMETIC
from orchestrator.store.folder import Folder

_version = cache(version)


class Memo(Record):
    answer: dict[str, Any]
    needs: list[str]
    """The names in the store without which the memo is void. gc keeps it while they are there."""
    seal: Digest


@cache
def code_digest(package: Path = Path(__file__).parents[1]) -> str:
    """Return a hash of all our source, which can be mended without a new version number."""
    return sha256(b"".join(file.read_bytes() for file in sorted(package.rglob("*.py"))))


def memo_key(kind: str, question: Any) -> str:
    return digest_of([kind, question, ARITHMETIC, _version("orchestrator"), code_digest()])


def remember(store: Folder, key: str, answer: dict[str, Any], needs: list[str]) -> None:
    memo = Memo(answer=answer, needs=needs, seal=digest_of([key, answer, needs]))
    store.write(f"memos/{key}.json", canonical_json(memo.model_dump()))


def read_memo(store: Folder, key: str) -> Memo | None:
    memo = store.read_record(f"memos/{key}.json", Memo)
    with suppress(ValueError):  # an edited answer may have no canonical form
        return memo if memo and memo.seal == digest_of([key, memo.answer, memo.needs]) else None
    return None


def recall(store: Folder, key: str) -> dict[str, Any] | None:
    memo = read_memo(store, key)
    return memo.answer if memo and all(map(store.exists, memo.needs)) else None


def note_scratch(store: Folder, dataset: str) -> None:
    """Note that a dataset is itself a cache: nobody asked for it to be stored."""
    remember(store, digest_of(["scratch", dataset]), {}, [f"datasets/{dataset}.json"])


def is_scratch(store: Folder, dataset: str) -> bool:
    return recall(store, digest_of(["scratch", dataset])) is not None
