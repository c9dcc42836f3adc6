"""Real workers that the driver takes for GPUs, while their ranks grow the trees on the CPU."""

import threading
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

from distributed import WorkerPlugin

from orchestrator.cluster import gpus
from orchestrator.engines import retries

device = threading.Lock()
"""Stands for this process's GPU, which a stuck kernel keeps from all other work."""


class _OwnGpu(WorkerPlugin):
    name = "own-gpu"

    def setup(self, worker):
        def try_gpu():
            with device:
                return None, worker.address

        self.real, gpus.try_gpu = gpus.try_gpu, try_gpu

    def teardown(self, worker):
        gpus.try_gpu = self.real


@contextmanager
def pretend_gpus(client):
    """Workers that join or restart during the block have one too."""
    run_engine = retries._run_engine

    def on_cpus(worker_group, job):
        inputs = job.inputs.model_copy(update={"device": "cpu"})
        return run_engine(worker_group, replace(job, inputs=inputs))

    client.register_plugin(_OwnGpu())
    try:
        with patch.multiple(retries, _run_engine=on_cpus, must_use_disk=lambda *_: False):
            yield
    finally:
        client.unregister_worker_plugin(_OwnGpu.name)
