"""Checkpoints: the model so far, and the history from which all other state follows."""

import io
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from orchestrator.errors import DamagedError, StoreError
from orchestrator.records.base import Digest, Record, sha256
from orchestrator.records.manifest import Repair, Round
from orchestrator.store.folder import Folder

_KEPT = 2
Check = Callable[[bytes, str], object]
"""Given a model file and its name, it raises DamagedError if XGBoost must not read the file."""


@dataclass(frozen=True)
class Checkpoint:
    history: list[Round]
    repairs: list[Repair]
    model: bytes
    """The model with every round of the history, also those past the best one."""


class _State(Record):
    id: Digest
    model_sha256: Digest
    history: list[Round]
    repairs: list[Repair]


def save_checkpoint(store: Folder, id: str, checkpoint: Checkpoint) -> None:
    """Write a checkpoint, then remove all but the two with the most rounds."""
    history, repairs = checkpoint.history, checkpoint.repairs
    state = _State(id=id, model_sha256=sha256(checkpoint.model), history=history, repairs=repairs)
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr(zipfile.ZipInfo("state.json"), state.model_dump_json(exclude_none=True))
        archive.writestr(zipfile.ZipInfo("model.ubj"), checkpoint.model)
    store.write(f"checkpoints/{id}/{len(history):010}.zip", content.getvalue())
    # The checkpoint counts even if an old one must stay. Those go last, and hold up no other.
    with suppress(StoreError):
        for name in reversed(store.children(f"checkpoints/{id}")[:-_KEPT]):
            store.remove(f"checkpoints/{id}/{name}")


def latest_checkpoint(
    store: Folder, id: str, check: Check | None = None
) -> tuple[Checkpoint | None, list[str]]:
    """Return the longest sound checkpoint, and the names of the damaged ones that were longer."""
    damaged: list[str] = []
    for leaf in reversed(store.children(f"checkpoints/{id}")):
        name = f"checkpoints/{id}/{leaf}"
        content = store.read(name)
        if content is None:
            continue  # another run has written a longer one since
        with (
            suppress(
                zipfile.BadZipFile, KeyError, ValueError, EOFError, RuntimeError, DamagedError
            ),
            zipfile.ZipFile(io.BytesIO(content)) as archive,
        ):
            for member in archive.infolist():  # a damaged header must not call a decompressor
                member.compress_type = zipfile.ZIP_STORED
            state = _State.model_validate_json(archive.read("state.json"))
            model = archive.read("model.ubj")
            if state.id == id and state.model_sha256 == sha256(model):
                if check:
                    check(model, name)
                return Checkpoint(state.history, state.repairs, model), damaged
        damaged.append(name)
    return None, damaged
