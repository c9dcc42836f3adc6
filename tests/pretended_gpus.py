"""Workers that pass for ones with a GPU each, so that a run with device="cuda" goes all the way.

The kernels run as in `host_gpu.py`, and XGBoost, which finds no GPU, takes the CPU.
"""

import warnings
from contextlib import ExitStack, contextmanager
from unittest import mock

from orchestrator.cluster import gpus
from orchestrator.exact.gpu import device
from orchestrator.model import boosters
from tests.host_gpu import HostGpu

_patches = ExitStack()


def pretend(dask_worker, fooling_the_booster=True):
    def own_gpu():
        return None, dask_worker.address

    def confirm(booster, device):
        pass

    _patches.enter_context(mock.patch.dict(device.GPUS, cuda=HostGpu))
    _patches.enter_context(mock.patch.object(gpus, "try_gpu", own_gpu))
    if fooling_the_booster:
        _patches.enter_context(mock.patch.object(boosters, "confirm_device", confirm))
        _patches.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", "(?s).*(No visible GPU|Device is changed from GPU)")


def _stop():
    _patches.close()


@contextmanager
def as_gpus(client, **options):
    try:
        client.run(pretend, **options)
        yield
    finally:
        client.run(_stop)
