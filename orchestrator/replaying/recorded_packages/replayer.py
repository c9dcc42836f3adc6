"""Handing each run to a process that has its recorded packages."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

from orchestrator.errors import ClusterError, InputError, quoted
from orchestrator.events import Notice
from orchestrator.records.locations import absolute, public, without_secrets
from orchestrator.replaying.one_run import OneRun, Replayer, replay_here
from orchestrator.replaying.recorded_packages import messages
from orchestrator.replaying.recorded_packages.environments import environment_for
from orchestrator.replaying.recorded_packages.installing import clean_variables
from orchestrator.replaying.recorded_packages.requirements import Requirements, requirements_of
from orchestrator.replaying.setup import ReplayRequest
from orchestrator.results.verdicts import TRY_RECORDED_PACKAGES, Replay
from orchestrator.tables.readers.databases import is_database
from orchestrator.tables.readers.parts import explaining_failure
from orchestrator.tables.readers.table_folders import table_format

_ENTRY = "orchestrator.bootstrap.recorded_replay"
_SECONDS_TO_STOP = 20


@contextmanager
def under_recorded_packages(whole: ReplayRequest) -> Iterator[Replayer]:
    """Yield a replayer. Runs with the same packages, one after another, share a process."""
    _check(whole)
    running: dict[tuple[str, ...], Replayer] = {}

    def replayer(run: OneRun, request: ReplayRequest) -> Replay:
        request = _transferable(request)
        needs = requirements_of(run.opened.manifest, _extras(run, request))
        if (key := (needs.python, *needs.lines)) not in running:
            stack.close()
            running.clear()
            running[key] = _start(needs, request, stack)
        verdict = running[key](run, request)
        steps = [step for step in verdict.next_steps if step != TRY_RECORDED_PACKAGES]
        return replace(verdict, next_steps=steps, recreate=None, replayed_under=[str(needs)])

    with ExitStack() as stack:
        yield replayer


def _check(request: ReplayRequest) -> None:
    """Refuse what cannot be handed to another environment, before any is built."""
    for name in (name for name, (_, frame) in request.sources.items() if frame is not None):
        raise InputError(
            f"The table for {quoted(name)} is in memory, where the recorded packages cannot read "
            "it. Write it to a Parquet file, and give its path."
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
    opened, extras = run.opened, set[str]()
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
            process.stdin.write(messages.write_task(run, request).encode())
            process.stdin.flush()
        for line in process.stdout:
            if not line.endswith(b"\n"):
                break
            if isinstance(answer := messages.read_answer(line.decode()), Replay):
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
            _stop(process)


def _stop(process: "subprocess.Popen[bytes]") -> None:
    process.terminate()
    try:
        process.communicate(timeout=_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()
