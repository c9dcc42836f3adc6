"""The key of a local cluster, which each process loads once."""

from typing import Any
from weakref import WeakKeyDictionary

from distributed import Security

_loaded: WeakKeyDictionary[Security, dict[str, dict[str, Any]]] = WeakKeyDictionary()
"""By key and role. They are kept apart from the key, which is pickled for the workers."""


class ClusterKey(Security):
    """Dask loads a key through a temporary file for each new client, which a full disk fails."""

    def get_connection_args(self, role: str) -> dict[str, Any]:
        by_role = _loaded.setdefault(self, {})
        if role not in by_role:
            by_role[role] = Security.get_connection_args(self, role)
        return dict(by_role[role])
