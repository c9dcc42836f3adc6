"""The Dask client through which `xgboost.dask.train` is run, so that it can be given up.

XGBoost starts a tracker, takes a lock and submits tasks through the client that it is given. This
one steps in at each, so that all of it ends when the client closes or its process is killed.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypeVar

import dask.config
from distributed import Client, Future, secede
from xgboost.core import XGBoostError

from orchestrator.compat.dask_client import new_client
from orchestrator.compat.multiprocess import SharedSettings
from orchestrator.compat.xgboost_sockets import TRACKER_HOST, on_loopback
from orchestrator.compat.xgboost_stuck_ranks import freed_if_cancelled, restarted_if_deadlocked
from orchestrator.errors import ClusterError, OrchestratorError

M = TypeVar("M", bound=Any)

_scheduler_setting = SharedSettings()


class AttemptClient(Client):
    """A client for one attempt at training."""

    tracker: dict[str, Any] | None = None
    """What a rank needs to join the tracker, once that has been started."""
    hosts: frozenset[str] = frozenset()
    """The addresses by which the ranks know each other, if they are on several hosts."""
    deadlock_topic: str | None = None
    """Where a worker reports a deadlocked rank. None until there is a collective."""
    on_gpus = False
    """Whether the ranks may wait for each other in NCCL."""
    xgboost_ranks: tuple[Future[Any], ...] = ()
    """The tasks of `xgboost.dask.train`. It raises the error of whichever is heard from first."""

    @classmethod
    def beside(cls, client: Client) -> "AttemptClient":
        theirs: Any = client.scheduler
        try:
            attempt = new_client(cls, theirs.address, security=client.security)
        except (OSError, AttributeError):
            raise ClusterError("The connection to the scheduler was lost.") from None
        # XGBoost's lock on the workers would outlive a client that is gone, and block all later
        # training on them. The worker group's reservation holds that lock, and ends with it.
        ours: Any = attempt.scheduler
        ours.multi_lock_acquire = ours.multi_lock_release = _granted
        return attempt

    @contextmanager
    def as_current(self) -> Iterator[None]:
        """Share the global setting that Dask's method makes, or overlapping threads leak it."""
        setting = partial(dask.config.set, scheduler="dask.distributed")
        with _scheduler_setting.held(setting), super().as_current():
            yield

    def submit(self, func: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        """Keep a task for a certain worker on that worker, and out of its thread pool."""
        is_xgboosts = options.get("workers") and options.get("allow_other_workers")
        if options.get("workers"):
            # Under XGBoost's name for it, the task would be taken for one of a plain job.
            name = "train_rank" if is_xgboosts else getattr(func, "__name__", type(func).__name__)
            func = _Seceding(func, name, self.hosts, self.deadlock_topic, self.on_gpus)
            options["allow_other_workers"] = False
        future = super().submit(func, *arguments, **options)
        if is_xgboosts:
            self.xgboost_ranks += (future,)
        return future

    def run_on_scheduler(
        self, function: Callable[..., Any], *arguments: Any, **options: Any
    ) -> Any:
        """Give XGBoost our tracker: its own cannot be stopped, nor the ranks that wait on it."""
        if function.__name__ == "_start_tracker":
            return self._started_tracker()
        return Client.run_on_scheduler(self, function, *arguments, **options)

    async def _started_tracker(self) -> dict[str, Any]:
        assert self.tracker is not None, "WorkerGroup.start_tracker comes first"
        return dict(self.tracker)


async def _granted(**request: Any) -> bool:
    return True


class _Seceding:
    """A task that leaves the thread pool, so that a rank stuck on a lost peer blocks no retry."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        hosts: frozenset[str],
        topic: str | None,
        on_gpu: bool,
    ) -> None:
        self._function, self.__name__, self._hosts, self._topic = function, name, hosts, topic
        self._on_gpu = on_gpu

    def __call__(self, *arguments: Any) -> Any:
        secede()
        with ExitStack() as stack:
            if self._hosts:
                stack.enter_context(freed_if_cancelled(self._hosts))
            if self._topic:
                stack.enter_context(restarted_if_deadlocked(self._topic, self._on_gpu))
            relayed = [
                stack.enter_context(on_loopback(a)) if _is_tracker(a) else a for a in arguments
            ]
            try:
                return self._function(*relayed)
            except XGBoostError as error:
                raise first_error(error) from None


def _is_tracker(argument: object) -> bool:
    """Tell which argument of a task of `xgboost.dask.train` it will join the collective with."""
    return isinstance(argument, dict) and TRACKER_HOST in argument


def first_error(error: XGBoostError) -> Exception:
    """Return the error that broke a collective, and not the one raised by leaving it."""
    first = error.__context__
    return first if isinstance(first, OrchestratorError | XGBoostError) else error


def one_part_each(parts: list[M], addresses: list[str]) -> M:
    """Join DaskDMatrix objects of one partition each, so that each worker gets its own.

    DaskDMatrix would leave a partition wherever Dask happened to pack it.
    """
    parts[0].worker_map = {
        address: [future for futures in part.worker_map.values() for future in futures]
        for address, part in zip(addresses, parts, strict=True)
    }
    return parts[0]
