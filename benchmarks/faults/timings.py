"""What a fault costs with the default settings."""

import re
import time

from benchmarks.faults.drivers import expect, freeze, kill, until

_ENDLESS = ("--rounds", 100_000, "--set", "early_stopping=100000")


def _rounds_begun(driver):
    return [entry["time"] for entry in driver.journal.entries("boost") if entry["worker"] == "0"]


def _restart(driver):
    return re.search(r"Restarting from round (\d+)", driver.stderr)


def cost_of_a_kill(bench, engine, after):
    """Seconds of training that are done twice, and seconds until rounds go on."""
    with bench.start(engine, bench.place(), *_ENDLESS, by_rounds=False) as driver:
        until(lambda: _rounds_begun(driver), "the first round")
        time.sleep(after)
        killed = time.monotonic()
        kill(driver.worker("1"))
        kept = int(until(lambda: _restart(driver), "the restart")[1])
        restarted = time.monotonic()
        until(lambda: _rounds_begun(driver)[-1] > restarted, "the next round")
        begun = _rounds_begun(driver)
    return max(killed - begun[kept], 0), min(at for at in begun if at > restarted) - killed


def time_to_notice_a_freeze(bench, engine):
    with bench.start(engine, bench.place(), *_ENDLESS, by_rounds=False) as driver:
        until(lambda: _rounds_begun(driver), "the first round")
        freeze(driver.worker("1"))
        frozen = time.monotonic()
        until(lambda: _restart(driver), "the restart")
        expect("was silent" in driver.stderr, f"restarted for another reason\n{driver.stderr}")
        return time.monotonic() - frozen
