"""Hosts that are cut off or killed in the middle of a round."""

import json
import os
from contextlib import ExitStack, contextmanager

import pytest

from benchmarks.faults import traps
from benchmarks.faults.drivers import until
from tests.hosts import laptop
from tests.hosts.site import FEW_ROWS, PATIENCE, SCHEDULER, refusal, summary

pytestmark = pytest.mark.slow

TIMEOUT = 4


def trap(site, host, rounds, folder):
    """Hold the host's rank, once it has taken that many rounds. Its peers wait in an allreduce."""
    (folder := folder / host.label).mkdir()
    journal = traps.Journal(folder)
    site.ask("run", traps.lay, traps.Trap("boost", rounds), journal, workers=[host.address])

    @contextmanager
    def sprung():
        until(lambda: journal.entries("held") or site.has_answered(), "the trap", PATIENCE)
        assert not site.has_answered(), site.answer().stderr
        try:
            yield
        finally:
            journal.raise_flag("released")

    return sprung


def processes(site, *hosts):
    return site.ask("run", os.getpid, workers=[host.address for host in hosts])


def confirm_let_go(site, host, other):
    """No rank on `host` is left waiting for one on `other`."""

    def peers():
        return site.ask("run", laptop.peers_of_ranks, workers=[host.address])[host.address]

    until(lambda: other.number not in peers(), "the old rank's connection to be broken")


def test_two_workers_lose_each_other_and_not_the_scheduler(site, training, tmp_path):
    one, other, _ = site.workers
    sprung = trap(site, other, 2, tmp_path)
    options = ("--worker-timeout", TIMEOUT, "--scheduler", SCHEDULER)
    site.begin(laptop.command, *training(source=FEW_ROWS), *options, "--json")
    with ExitStack() as stack:
        with sprung():
            stack.enter_context(one.having("route", f"blackhole {other.number}"))
            stack.enter_context(other.having("route", f"blackhole {one.number}"))
        done = site.answer()
        confirm_let_go(site, one, other)
    assert done.returncode == 3
    assert done.stderr.count("Restarting") == 1
    assert f"Error: Worker {one.address} cannot reach worker {other.address}" in done.stderr


@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_one_ranks_error_is_reported_and_ends_no_process(site, training, engine):
    before, culprit = processes(site, *site.workers), [site.workers[1].address]
    site.ask("run", laptop.run_out_of_memory, True, workers=culprit)
    try:
        done = site.command(*training(engine, FEW_ROWS))
    finally:
        site.ask("run", laptop.run_out_of_memory, False, workers=culprit)
    assert "std::bad_alloc" in refusal(done)
    assert processes(site, *site.workers) == before


@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_one_host_is_cut_off_and_another_killed(
    site, training, place, on_one_machine, tmp_path, engine
):
    # A broken connection now and then deadlocks a rank in XGBoost. A nanny would then rightly
    # restart its worker, and the traps and the process id below would be lost.
    for host in site.workers[1:]:
        site.remove(host)
    site.fill()
    cut, killed, survivor = site.workers
    process = processes(site, survivor)
    site.ask("run", traps.checkpoint_by_rounds)
    # The second is held in its 13th round: it takes rounds 0 to 7, and then starts again at 6.
    first, second = trap(site, cut, 7, tmp_path), trap(site, killed, 12, tmp_path)
    options = ("--worker-timeout", TIMEOUT, "--scheduler", SCHEDULER, "--json")
    port = ("--tracker-port", 9100) if engine == "pinned" else ()
    site.begin(laptop.command, *training(engine), *options, *port)
    with first():
        cut.cut_off()
    replacements = [site.add_worker("--no-nanny")]
    with second():
        if engine == "portable":  # it would not wait
            until(lambda: "Registered to" in replacements[0].log.read_text(), "it to join", 60)
        site.remove(killed)
    if engine == "pinned":
        replacements.append(site.add_worker("--no-nanny"))
    done = site.answer()
    site.remove(cut)

    model = site.call(laptop.files, "cat_file", f"{place}/out/model.ubj")
    assert (summary(done)["model"], model) == on_one_machine(engine)
    record = json.loads(site.call(laptop.files, "cat_file", f"{place}/out/manifest.json"))
    assert record["provenance"]["restarts"] == [
        {"from_round": 6, "reason": f"worker {cut.address} was silent for {TIMEOUT} s"},
        {"from_round": 9, "reason": f"worker {killed.address} was lost"},
    ]
    last = [rank["worker"] for rank in record["provenance"]["ranks"]]
    assert last == [host.address for host in (survivor, *replacements)]
    assert processes(site, survivor) == process
    confirm_let_go(site, survivor, cut)
