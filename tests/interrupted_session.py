"""A program that is interrupted whenever a module is first sought, and repeats each such call."""

import math
import multiprocessing
import signal
import sys
import threading
from importlib import import_module

import orchestrator
from orchestrator import interrupts

sought, sent = set(), []


def interrupt(where):
    sent.append(where)
    signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)


class Interrupting:
    def find_spec(self, name, *_):
        if name not in sought and threading.current_thread() is threading.main_thread():
            sought.add(name)
            interrupt(name)


def repeated(call):
    """Return the call's result. Each interrupt must stop it, and leave it able to run again."""
    while True:
        sent.clear()
        try:
            result = call()
        except KeyboardInterrupt:
            assert sent
        else:
            assert not sent, sent
            return result


def interrupt_once_in(owner, method):
    original = getattr(owner, method)

    def once(*arguments, **options):
        setattr(owner, method, original)
        interrupt(method)
        return original(*arguments, **options)

    setattr(owner, method, once)


if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)
    interrupts._PATIENCE = math.inf
    sys.meta_path.insert(0, Interrupting())
    repeated(lambda: orchestrator.train)
    repeated(lambda: import_module("orchestrator.cluster.connect"))
    interrupt_once_in(sys.modules["distributed"].Nanny, "instantiate")
    interrupt_once_in(sys.modules["distributed"].Client, "_ensure_connected")
    repeated(lambda: orchestrator.start_cluster(1, threads=1))
    assert len(multiprocessing.active_children()) == 1
    run = repeated(
        lambda: orchestrator.train("rows.csv", "value", rounds=3, out="run", progress=lambda _: 0)
    )
    assert "<img" in repeated(run._repr_html_)
    assert len(repeated(lambda: run.predict("rows.csv"))) == 300
    repeated(lambda: run.validate(progress=False))
    repeated(lambda: [getattr(orchestrator, name) for name in orchestrator.__all__])
    sys.meta_path.pop(0)
