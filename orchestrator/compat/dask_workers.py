"""Reaching into Dask's workers, nannies and scheduler, to notice and end work that is stuck."""

import asyncio
from contextlib import suppress
from typing import Any

import psutil
from dask.typing import Key
from distributed import LocalCluster, Nanny, Scheduler, Status, Worker, system


def is_cancelled(worker: Worker, key: Key) -> bool:
    """Tell whether the client has given up a running task. Dask has no public way to ask."""
    task = worker.state.tasks.get(key)
    return task is None or task.state in ("cancelled", "resumed", "released", "forgotten")


async def evict(workers: list[str], *, dask_scheduler: Scheduler) -> None:
    """Have frozen workers replaced by their nannies. One that has no nanny is only removed."""

    async def replace(address: str) -> None:
        stimulus = f"frozen-{address}"
        if (worker := dask_scheduler.workers.get(address)) and worker.nanny:
            # The nanny may be frozen too, or complain that the process is slow to die.
            with suppress(Exception):
                killing = dask_scheduler.rpc(worker.nanny).kill(timeout=0.1, reason=stimulus)
                await asyncio.wait_for(killing, 3)
        await dask_scheduler.remove_worker(address, stimulus_id=stimulus)

    await asyncio.gather(*map(replace, workers))


async def kill_workers(cluster: LocalCluster) -> None:
    """Kill a local cluster's workers. Dask would wait for each that is busy or frozen."""
    nannies = [nanny for nanny in cluster.workers.values() if nanny.status == Status.running]
    for nanny in nannies:
        nanny.close_gracefully()  # or it would start another
        _kill(nanny)
    await asyncio.gather(*(nanny.close() for nanny in nannies), return_exceptions=True)


class ImpatientNanny(Nanny):
    """A nanny that kills a worker that freezes as it starts. Dask would wait for ever."""

    def __init__(self, *arguments: Any, patience: float, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._patience = patience

    async def instantiate(self) -> Status:
        alarm = asyncio.get_running_loop().call_later(self._patience, _kill, self)
        try:
            return await super().instantiate()
        finally:
            alarm.cancel()


def _kill(nanny: Nanny) -> None:
    if nanny.pid:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(nanny.pid).kill()


def rank_order(name: str, address: str) -> str:
    """Return the key by which xgboost.dask's tracker sorts workers into ranks."""
    return f"[xgboost.dask-{name}]:{address}"


def machine_memory() -> int:
    """Return the least of the machine's memory, a container's limit and a ulimit."""
    return int(system.MEMORY_LIMIT)
