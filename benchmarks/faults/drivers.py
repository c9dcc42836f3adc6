"""The real command line in a session of its own, without the seconds that its imports take."""

import json
import multiprocessing
import os
import re
import signal
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import resource_tracker, util
from pathlib import Path

import psutil

from benchmarks.faults import traps
from orchestrator.compat.multiprocess import spawning, warm_up

PATIENCE = 90.0
"""Seconds after which a wait counts as a hang."""
_polling = threading.Lock()
"""multiprocessing loses a child's exit code if two threads ask for it at once, as `start` does."""


class Failed(AssertionError):
    """The product did not do what it promises."""


def expect(condition, complaint):
    if not condition:
        raise Failed(complaint)


def until(condition, what, seconds=PATIENCE):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        expect(time.monotonic() < deadline, f"waited {seconds:g} s for {what}")
        time.sleep(0.01)
    return result


@dataclass(frozen=True)
class Ending:
    code: int
    stdout: str
    stderr: str

    @property
    def summary(self):
        return json.loads(self.stdout)


class Driver:
    """Starts at once. Use it as a context manager, which kills whatever is left of it."""

    def __init__(
        self,
        arguments,
        folder,
        trap=None,
        *,
        by_rounds=True,
        from_disk=False,
        environment=(),
        main=None,
    ):
        """`main` takes the place of the command line's."""
        self.journal = traps.Journal(Path(tempfile.mkdtemp(prefix="driver-", dir=folder)))
        environment = {"TMPDIR": str(self.journal.folder), **dict(environment)}
        settings = [traps.checkpoint_by_rounds] if by_rounds else []
        if from_disk:
            settings.append(traps.train_from_disk)
        call = (list(map(str, arguments)), environment, self.journal, trap, settings, main)
        self._process = multiprocessing.get_context("forkserver").Process(None, _drive, None, call)
        with _polling, spawning(fork=True):
            self._process.start()
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with _polling:
            self._process.kill()
        for pid in self.processes():
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with _polling:
            self._process.join()
            self._process.close()

    def _exit_code(self):
        with _polling:
            return self._process.exitcode

    @property
    def stderr(self):
        with suppress(FileNotFoundError):
            return (self.journal.folder / "stderr").read_text()
        return ""

    def processes(self):
        """All that live in the driver's session, whoever their parent is by now."""
        pids = []
        for pid in psutil.pids():
            with suppress(ProcessLookupError):
                if os.getsid(pid) == self.pid and not is_gone(pid):
                    pids.append(pid)
        return pids

    def worker(self, name):
        """The process id of the latest worker of that name."""
        return {entry["name"]: entry["pid"] for entry in self.journal.entries("worker")}[name]

    def held(self):
        """Wait until a process is in the trap. Returns its id."""
        until(lambda: self.journal.has_flag("held") or self._exit_code() is not None, "the trap")
        expect(self.journal.entries("held"), f"the run never came to the trap\n{self.stderr}")
        return self.journal.entries("held")[0]["pid"]

    def release(self):
        self.journal.raise_flag("released")

    def finish(self):
        """Wait for the driver to end, and for each process that it started."""
        deadline = time.monotonic() + PATIENCE
        while (code := self._exit_code()) is None:
            expect(time.monotonic() < deadline, f"the driver hangs\n{self.stderr}")
            time.sleep(0.02)
        until(lambda: not self.processes(), "the driver's processes to exit", 10)
        noise = re.search("Traceback|Warning|Stack trace", self.stderr)
        expect(not noise, f"the user is shown a library's complaint\n{self.stderr}")
        stdout = (self.journal.folder / "stdout").read_text()
        return Ending(code, stdout, self.stderr)

    def succeed(self):
        ending = self.finish()
        expect(ending.code == 0, f"exit code {ending.code}\n{ending.stderr}")
        return ending


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    until(lambda: is_gone(pid), f"process {pid} to die")


def freeze(pid):
    os.kill(pid, signal.SIGSTOP)
    until(lambda: _status(pid) == psutil.STATUS_STOPPED, f"process {pid} to stop")


def is_gone(pid):
    return _status(pid) == psutil.STATUS_ZOMBIE


def _status(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status()
    return psutil.STATUS_ZOMBIE


def _drive(arguments, environment, journal, trap, settings, main):
    os.setsid()
    os.environ.update(environment)
    tempfile.tempdir = environment["TMPDIR"]
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(os.open(journal.folder / name, os.O_WRONLY | os.O_CREAT | os.O_APPEND), number)
    traps.lay(trap, journal)
    traps.a_task_for_each_file().start()
    for change in settings:
        change()
    _start_helpers()
    sys.argv = ["orchestrator", *arguments]
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if main is None:
        from orchestrator.cli import main
    main()


def _start_helpers():
    """The resource tracker and the fork server that a driver has, the latter forked from here."""
    resource_tracker._resource_tracker._fd = None

    def fork(program, arguments, kept):
        if "multiprocessing.forkserver" not in arguments[-1]:
            return spawn(program, arguments, kept)
        pid = os.fork()
        if pid:
            return pid
        try:
            for number in set(map(int, os.listdir("/proc/self/fd"))) - {0, 1, 2, *kept}:
                with suppress(OSError):
                    os.close(number)
            exec(arguments[-1], {})
        finally:
            os._exit(0)

    spawn, util.spawnv_passfds = util.spawnv_passfds, fork
    warm_up()
    util.spawnv_passfds = spawn
