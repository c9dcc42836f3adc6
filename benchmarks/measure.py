"""The time and the memory of a whole process, with all that it starts."""

import platform
import statistics
import time
from contextlib import suppress
from dataclasses import dataclass
from tempfile import TemporaryFile

import psutil


@dataclass(frozen=True)
class Measured:
    seconds: float
    gigabytes: float
    """The peak of the processes' summed proportional set sizes: a shared page counts once."""
    stdout: str


def measure(line: list[object], *, every: float = 0.25) -> Measured:
    peak, began = 0, time.perf_counter()
    with TemporaryFile("w+") as out, TemporaryFile("w+") as err:
        process = psutil.Popen(list(map(str, line)), stdout=out, stderr=err)
        while True:
            with suppress(psutil.TimeoutExpired):
                code = process.wait(every)
                break
            peak = max(peak, _memory(process))
        seconds = time.perf_counter() - began
        out.seek(0)
        err.seek(0)
        if code:
            raise RuntimeError(f"{line} failed:\n{err.read()}")
        return Measured(seconds, peak / 1e9, out.read())


def _memory(root: psutil.Process) -> int:
    total = 0
    with suppress(psutil.Error):
        for process in (root, *root.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total


def hardware() -> str:
    import xgboost

    from orchestrator.cluster.worker_checks import this_machine

    machine = this_machine()
    return (
        f"{machine.cores} cores of {machine.cpu}, {machine.memory / 2**30:.0f} GiB, "
        f"Python {platform.python_version()}, XGBoost {xgboost.__version__}"
    )


def in_turns(sides, repeats):
    """Call each side with the number of the pass, in turns. Return each one's median seconds."""

    def seconds(side, number):
        began = time.perf_counter()
        side(number)
        return time.perf_counter() - began

    passes = [[seconds(side, number) for side in sides] for number in range(repeats)]
    return list(map(statistics.median, zip(*passes, strict=True)))
