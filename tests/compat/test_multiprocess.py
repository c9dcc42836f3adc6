"""What compat/multiprocess.py assumes of multiprocessing, and of Dask's settings."""

import subprocess
import sys
from pathlib import Path

import dask.config
import distributed
import pytest
import yaml

from orchestrator.compat import multiprocess

pytestmark = pytest.mark.contract
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has our fork server")

UNGUARDED = """
import multiprocessing
from orchestrator.compat import multiprocess

print("the script runs", flush=True)
with multiprocess.spawning(fork=False):
    child = multiprocessing.get_context("spawn").Process(target=print, args=["the child runs"])
    child.start()
    child.join()
"""
SERVER = """
import psutil
from orchestrator.compat import multiprocess

multiprocess.warm_up()
before = psutil.Process().children()
multiprocess.cool_down()
gone, _ = psutil.wait_procs(before, timeout=1)
print(len(before), len(gone))
"""


def output_of(text, folder):
    script = folder / "script.py"
    script.write_text(text)
    return subprocess.check_output([sys.executable, script], text=True, timeout=120).splitlines()


def test_a_child_does_not_run_a_main_module_whose_spec_is_called_main(tmp_path):
    assert output_of(UNGUARDED, tmp_path) == ["the script runs", "the child runs"]


@on_linux
def test_the_fork_server_is_known_by_its_command_line(tmp_path):
    assert output_of(SERVER, tmp_path) == ["2 1"]  # the other child is the resource tracker


def _preloaded():
    import gc
    import signal

    return (
        {"orchestrator.bootstrap.fork_server", "zarr"} <= set(sys.modules),
        gc.get_freeze_count() > 0,
        sys.modules.get("sklearn", "absent") is not None,
        signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, []),
    )


@on_linux
def test_a_worker_is_forked_with_what_the_server_preloaded(client):
    """The server passes over a module that it cannot import, without a word."""
    assert set(client.run(_preloaded).values()) == {(True, True, True, True)}


def test_dask_still_has_each_setting_that_we_change():
    defaults = yaml.safe_load(Path(distributed.__file__).with_name("distributed.yaml").read_text())
    for key in (*multiprocess.DASK_SETTINGS, multiprocess.START_METHOD):
        assert dask.config.get(key, "absent", config=defaults) != "absent", key
