"""What a replay and the process in another environment tell each other, as lines of JSON.

They run the same code, but under other Pythons and packages, between which pickles do not travel.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import asdict
from typing import Any

from orchestrator import errors, events
from orchestrator.cluster.placement import Placement
from orchestrator.errors import OrchestratorError
from orchestrator.events import Event, Listener
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source
from orchestrator.replaying.one_run import OneRun
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.results.verdicts import Change, Replay
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store
from orchestrator.training.user_code.functions import UserCode

_FOLDERS = {kind.__name__: kind for kind in (Folder, Store, Archive)}


def write_task(run: OneRun, request: ReplayRequest) -> str:
    opened, parent = run.opened, run.parent
    task = {
        "manifest": opened.manifest.plain(),
        "name": opened.name,
        "folders": [f and [type(f).__name__, vars(f)] for f in (opened.folder, opened.held_in)],
        "content": opened.content and b64encode(opened.content).decode(),
        "parent": parent and [parent.manifest.plain(), b64encode(parent.model).decode()],
        "out": run.out,
        "sources": {name: source.plain() for name, (source, _) in request.sources.items()},
        "store": request.store,
        "placement": vars(request.placement),
        "user_code": vars(request.user_code),
    }
    return json.dumps(task) + "\n"


def read_task(line: str, listener: Listener) -> tuple[OneRun, ReplayRequest]:
    task = json.loads(line)
    folders: list[Any] = [each and _FOLDERS[each[0]](**each[1]) for each in task["folders"]]
    manifest, content = Manifest.model_validate(task["manifest"]), task["content"]
    opened = UnverifiedRun(
        manifest, folders[0], task["name"], folders[1], content and b64decode(content)
    )
    if parent := task["parent"]:
        parent = Bundle(Manifest.model_validate(parent[0]), b64decode(parent[1]))
    sources = {name: (Source.model_validate(each), None) for name, each in task["sources"].items()}
    placement, user_code = Placement(**task["placement"]), UserCode(**task["user_code"])
    request = ReplayRequest(sources, task["store"], placement, listener, user_code)
    return OneRun(opened, parent, task["out"]), request


def write_answer(answer: Event | Replay | OrchestratorError) -> str:
    if isinstance(answer, OrchestratorError):
        name = next(c.__name__ for c in type(answer).__mro__ if c.__module__ == errors.__name__)
        return json.dumps([name, str(answer)]) + "\n"
    return json.dumps([type(answer).__name__, asdict(answer)]) + "\n"


def read_answer(line: str) -> Event | Replay:
    """Return an event or the verdict, or raise the error that the other process met."""
    kind, content = json.loads(line)
    if isinstance(content, str):
        raise getattr(errors, kind)(content)
    if kind == Replay.__name__:
        return Replay(**content | {"changes": [Change(**each) for each in content["changes"]]})
    event: Event = getattr(events, kind)(**content)
    return event
