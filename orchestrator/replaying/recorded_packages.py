"""Handing each run of a replay to a process that has its recorded Python and packages.

That process is `bootstrap/recorded_replay.py`. The two talk in lines of JSON: they run the same
code, but under other Pythons and packages, between which pickles do not travel.
"""

import json
import os
import subprocess
from base64 import b64decode, b64encode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from orchestrator import errors, events
from orchestrator.cluster.placement import Placement
from orchestrator.errors import ClusterError, InputError, OrchestratorError, quoted
from orchestrator.events import Event, Listener, Notice
from orchestrator.records.locations import absolute, public, without_secrets
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Source
from orchestrator.replaying.environments import (
    Requirements,
    clean_variables,
    environment_for,
    requirements_of,
)
from orchestrator.replaying.recorded_job import ReplayRequest
from orchestrator.replaying.replay import OneRun, Replayer, replay_here
from orchestrator.results.verdicts import TRY_RECORDED_PACKAGES, Change, Replay
from orchestrator.runs.bundle import Bundle, UnverifiedRun
from orchestrator.store.archive import Archive
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store
from orchestrator.tables.readers.lakes import table_format
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.tables.readers.sql import is_database
from orchestrator.training.user_functions import UserCode

_ENTRY = "orchestrator.bootstrap.recorded_replay"
_SECONDS_TO_STOP = 20
_FOLDERS = {kind.__name__: kind for kind in (Folder, Store, Archive)}


@contextmanager
def under_recorded_packages(whole: ReplayRequest) -> Iterator[Replayer]:
    """Yield a replayer. Runs with the same packages, one after another, share a process."""
    _check_transferable(whole)
    running: dict[tuple[str, ...], Replayer] = {}

    def replayer(run: OneRun, request: ReplayRequest) -> Replay:
        request = _transferable(request)
        needs = requirements_of(run.opened.manifest, _extras(run, request))
        key = (needs.python, *needs.lines)
        if key not in running:
            stack.close()
            running.clear()
            running[key] = _start(needs, request, stack)
        verdict = running[key](run, request)
        steps = [step for step in verdict.next_steps if step != TRY_RECORDED_PACKAGES]
        return replace(verdict, next_steps=steps, recreate=None, replayed_under=[str(needs)])

    with ExitStack() as stack:
        yield replayer


def _check_transferable(request: ReplayRequest) -> None:
    """Refuse what cannot be handed to another environment, before any is built."""
    in_memory = [name for name, (_, frame) in request.sources.items() if frame is not None]
    if in_memory:
        raise InputError(
            f"The table for {quoted(in_memory[0])} is in memory, where the recorded packages "
            "cannot read it. Write it to a Parquet file, and give its path."
        )
    if request.user_code.objective or request.user_code.metric:
        raise InputError(
            "A function cannot be handed to the recorded packages. Put its module in the current "
            "folder or on PYTHONPATH, and pass allow_code=True."
        )


def _transferable(request: ReplayRequest) -> ReplayRequest:
    code = request.user_code
    on_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return replace(
        request,
        store=None if request.store is None else absolute(request.store),
        placement=replace(request.placement, client=None),
        user_code=replace(code, folders=(*code.folders, *on_path)),
    )


def _extras(run: OneRun, request: ReplayRequest) -> set[str]:
    """Return the extras that this replay's device, store and tables need."""
    opened = run.opened
    extras = set()
    if (request.placement.device or opened.manifest.result.inputs.device) == "cuda":
        extras.add("gpu")
    paths = [path for source, _ in request.sources.values() for path in source.path or ()]
    for path in paths:
        with explaining_failure(f"{public(path)} cannot be listed"):
            extras.add("sql" if is_database(path) else table_format(path) or "")
    folders = filter(None, (opened.folder, opened.store(request.store)))
    places = [*paths, run.out or "", *(folder.location for folder in folders)]
    return extras | {"s3" for place in places if "s3://" in place or "s3a://" in place}


def _start(needs: Requirements, request: ReplayRequest, stack: ExitStack) -> Replayer:
    def notify(text: str) -> None:
        request.listener(Notice(text))

    if needs.passed_over:
        notify(
            f"This release cannot use the recorded {', '.join(needs.passed_over)}, "
            "and takes a version that it supports."
        )
    if needs.are_installed:
        notify(f"The recorded packages, with {needs}, are the installed ones.")
        return replay_here
    python, code = environment_for(needs, request.listener)
    notify(f"Replaying under {needs}.")
    return stack.enter_context(_process(python, code))


@contextmanager
def _process(python: Path, code: Path) -> Iterator[Replayer]:
    # It must import neither this environment's packages nor a file in the current folder.
    variables = clean_variables() | {"PYTHONPATH": str(code), "PYTHONSAFEPATH": "1"}

    def replayer(run: OneRun, request: ReplayRequest) -> Replay:
        assert process.stdin is not None
        assert process.stdout is not None
        with suppress(BrokenPipeError):
            process.stdin.write(_write_task(run, request).encode())
            process.stdin.flush()
        for line in process.stdout:
            if not line.endswith(b"\n"):
                break
            answer = _read_answer(line.decode())
            if isinstance(answer, Replay):
                return answer
            request.listener(answer)
        status = process.wait()
        log.seek(0)
        last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
        raise ClusterError(
            f"The replay in {python.parents[1]} ended with status {status}: "
            f"{without_secrets(last) or 'it gave no reason'}. If that folder is damaged, delete it."
        )

    with TemporaryFile() as log:
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            [python, "-m", _ENTRY], stdin=pipe, stdout=pipe, stderr=log, env=variables
        )
        try:
            yield replayer
        finally:
            process.terminate()
            try:
                process.communicate(timeout=_SECONDS_TO_STOP)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()


def _write_task(run: OneRun, request: ReplayRequest) -> str:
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
    folders: list[Any] = [pair and _FOLDERS[pair[0]](**pair[1]) for pair in task["folders"]]
    manifest = Manifest.model_validate(task["manifest"])
    content = task["content"] and b64decode(task["content"])
    opened = UnverifiedRun(manifest, folders[0], task["name"], folders[1], content)
    parent = task["parent"]
    if parent:
        parent = Bundle(Manifest.model_validate(parent[0]), b64decode(parent[1]))
    sources = {name: (Source.model_validate(raw), None) for name, raw in task["sources"].items()}
    placement, user_code = Placement(**task["placement"]), UserCode(**task["user_code"])
    request = ReplayRequest(sources, task["store"], placement, listener, user_code)
    return OneRun(opened, parent, task["out"]), request


def write_answer(answer: Event | Replay | OrchestratorError) -> str:
    if isinstance(answer, OrchestratorError):
        name = next(c.__name__ for c in type(answer).__mro__ if c.__module__ == errors.__name__)
        return json.dumps([name, str(answer)]) + "\n"
    return json.dumps([type(answer).__name__, asdict(answer)]) + "\n"


def _read_answer(line: str) -> Event | Replay:
    """Return an event or the verdict, or raise the error that the other process met."""
    kind, content = json.loads(line)
    if isinstance(content, str):
        raise getattr(errors, kind)(content)
    if kind == Replay.__name__:
        return Replay(**content | {"changes": [Change(**raw) for raw in content["changes"]]})
    event: Event = getattr(events, kind)(**content)
    return event
