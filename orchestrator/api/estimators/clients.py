"""The client that an estimator works through: the user's, in a task or in a coroutine."""

import asyncio
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any, Self

from distributed import Client, default_client

from orchestrator.compat.dask_client import same_scheduler


class HasClient:
    """The `client` attribute of `xgboost.dask`'s estimators. A clone has it, and a pickle not."""

    scheduler: str | None

    @property
    def client(self) -> Client | None:
        """The client that was set, or else Dask's default. With none, `fit` starts a cluster."""
        given: Client | None = vars(self).get("_client")
        with suppress(ValueError):
            return given or (None if self.scheduler else default_client())
        return None

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __sklearn_clone__(self) -> Self:
        copy: Self = super().__sklearn_clone__()  # type: ignore[misc]
        if hasattr(self, "_client"):
            copy.client = self._client
        return copy

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {key: value for key, value in state.items() if key != "_client"}

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    def _on_cluster(self, work: Callable[[Client | None], Any]) -> Any:
        """Return `work(client)`. With an asynchronous client, return an awaitable of it."""
        client: Any = self.client
        if not getattr(client, "asynchronous", False):
            return work(client)

        def with_own_client() -> Any:
            with same_scheduler(client) as own:
                return work(own)

        return asyncio.to_thread(with_own_client)

    def _returned(self, value: Any) -> Any:
        """Return `value`, or with an asynchronous client an awaitable of it."""
        return asyncio.sleep(0, value) if getattr(self.client, "asynchronous", False) else value
