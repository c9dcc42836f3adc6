"""A cluster that cannot do the job is refused before any work, with the name of what is wrong."""

import sys
import sysconfig
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from pathlib import Path

import pytest

from benchmarks.faults.drivers import until
from tests.generated import table
from tests.hosts import laptop
from tests.hosts.site import PATIENCE, refusal, summary
from tests.minio import KEY, SECRET

pytestmark = pytest.mark.slow


@pytest.fixture
def refused(site, training, place):
    def error(*options, **source):
        found = refusal(site.command(*training(**source), *options))
        assert not site.call(laptop.files, "exists", f"{place}/store/datasets")
        return found

    return error


@pytest.fixture
def other_python(tmp_path):
    """An interpreter with our packages, but no orchestrator and no XGBoost, and an old DuckDB."""
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith(("orchestrator", "xgboost", "duckdb-")):
            (tmp_path / entry.name).symlink_to(entry)
    (record := tmp_path / "duckdb-1.0.0.dist-info").mkdir()
    (record / "METADATA").write_text("Name: duckdb\nVersion: 1.0.0\n")
    return (sys.executable, "-S"), {"PYTHONPATH": str(tmp_path)}


def test_a_worker_with_other_packages(site, refused, other_python):
    python, environment = other_python
    odd = site.add_worker("--no-nanny", python=python, env=environment)
    try:
        site.wait_for_workers()
        error = refused()
    finally:
        site.remove(odd)
    ours = ", ".join(f"{name} {version(name)}" for name in ("orchestrator", "xgboost", "duckdb"))
    assert error.startswith(
        f"Worker {odd.address} has no orchestrator, no xgboost, duckdb 1.0.0, "
        f"but the driver has {ours}."
    )


def test_a_scheduler_with_other_packages(site, training, other_python):
    python, environment = other_python
    address, options = "10.2.0.1:8800", ("--no-dashboard", "--dashboard-address", ":0")
    with ExitStack() as stack:
        for line in (("scheduler", "--port", 8800), ("worker", address, "--no-nanny")):
            process = site.scheduler.start(*python, "-m", "dask", *line, *options, env=environment)
            stack.callback(process.kill)
        until(lambda: site.call(laptop.can_reach, "10.2.0.1", 8800), "the scheduler", PATIENCE)
        done = site.call(laptop.command, *training(), "--scheduler", address, "--json")
    assert refusal(done).startswith("The scheduler has no orchestrator, no xgboost, but the driver")


def test_a_store_that_only_the_driver_sees(site, refused):
    store, (first, *_) = site.disk / "store", site.workers
    start = f"Worker {first.address} cannot see the store {store}: "
    assert refused("--store", store).startswith(f"{start}it is not there.")
    site.ask("run", laptop.write, str(store / "store.json"), b'{"format": 1}')
    assert refused("--store", store).startswith(f"{start}it has another store under that path.")


def test_a_source_that_only_the_driver_sees(site, refused):
    rows, content = str(site.disk / "rows.csv"), table(50).to_csv().encode()
    *others, last = [host.address for host in site.workers]
    site.call(laptop.write, rows, content)
    site.ask("run", laptop.write, rows, content, workers=others)
    start = f"Worker {last} cannot read {rows} as the driver does: "
    assert refused(source=rows).startswith(f"{start}it is not there.")
    site.ask("run", laptop.write, rows, content[:100], workers=[last])
    assert refused(source=rows).startswith(f"{start}it has 100 bytes, not {len(content):,}.")


@contextmanager
def keys(site, host, key, secret):
    site.ask("run", laptop.use_keys, key, secret, workers=[host.address])
    try:
        yield
    finally:
        site.ask("run", laptop.use_keys, KEY, SECRET, workers=[host.address])


@pytest.mark.parametrize(
    ("key", "secret", "cause"), [("", "", "credentials"), (KEY, "wrongsecret", "Forbidden")]
)
def test_a_worker_without_the_keys(site, refused, place, key, secret, cause):
    with keys(site, odd := site.workers[1], key, secret):
        error = refused()
    assert error.startswith(f"Worker {odd.address} cannot see the store {place}/store: ")
    assert cause in error
    assert not any(word in error for word in (KEY, SECRET, "wrongsecret"))


def test_a_store_that_does_not_answer_one_worker(site, refused, place):
    odd = site.workers[2]
    with site.storage.having("route", f"blackhole {odd.number}"):
        error = refused("--worker-timeout", 4)
    start = f"Worker {odd.address} cannot see the store {place}/store: no answer in 4 s."
    assert error.startswith(start)
    assert odd.address in site.ask("nthreads")  # it was not taken for frozen


def test_a_worker_that_the_scheduler_cannot_call(site, refused):
    odd = site.add_worker("--no-nanny")
    site.scheduler.ip(f"rule add to {odd.number} ipproto tcp dport 8700 prohibit")
    try:
        site.wait_for_workers()
        error = refused()
    finally:
        site.remove(odd)
    assert error.startswith(f"Worker {odd.address} reaches the scheduler, but the scheduler cannot")


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (("--tracker-host", "10.1.0.2"), "10.1.0.2: that is not an address of the scheduler's"),
        (("--tracker-host", "10.2.0.1"), "cannot reach the tracker at 10.2.0.1, port"),
        (("--tracker-port", 8786), "port 8786, on the scheduler's host: Address already in use"),
    ],
)
def test_a_wrong_tracker_setting(refused, options, error):
    assert error in refused(*options)


def test_a_pinned_run_through_the_one_open_port(site, refused, training, place, on_one_machine):
    odd = site.workers[1]
    with ExitStack() as stack:  # of the scheduler's ports, it lets Dask's and 9100 through
        for ports in ("1-8785", "8787-9099", "9101-18785"):
            rule = f"to {odd.number} ipproto tcp sport {ports} blackhole"
            stack.enter_context(site.scheduler.having("rule", rule))
        error = refused("--tracker-port", 9200, "--tracker-timeout", 1)
        options = ("--tracker-host", "10.1.0.1", "--tracker-port", 9100)
        trained = summary(site.command(*training("pinned"), *options))
    assert error.startswith(
        f"Worker {odd.address} cannot reach the tracker at 10.1.0.1, port 9200: no answer in 1 s."
    )
    model = site.call(laptop.files, "cat_file", f"{place}/out/model.ubj")
    assert (trained["model"], model) == on_one_machine("pinned")
    assert trained["restarts"] == []


def test_a_firewall_that_lets_only_dask_through_between_workers(site, refused):
    one, _, other = site.workers
    with other.having("rule", f"to {one.number} ipproto tcp sport 8701-65534 blackhole"):
        error = refused("--tracker-timeout", 1)
    assert error.startswith(f"Worker {one.address} cannot reach worker {other.address} at ")
