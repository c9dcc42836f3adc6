"""Listing a source on a cluster, so that an operation sees a table or a query's rows only once."""

from contextlib import suppress

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import StoreError
from orchestrator.records.locations import join
from orchestrator.records.workflow import Source
from orchestrator.store.leases import new_spill
from orchestrator.store.store import Store
from orchestrator.tables.readers import sql
from orchestrator.tables.readers.listing import list_files
from orchestrator.tables.readers.parts import Part


def parts_of(cluster: Cluster, store: Store, source: Source, quiet: bool = False) -> list[Part]:
    """Return the source's parts. Those of a table or a query stay the same while `cluster` lasts.

    A query runs on the driver, and its rows wait for the workers in the store.
    """
    key = repr((store.location, source.path, source.query, source.version, source.schema_id))
    key += repr(source.missing)
    if key in cluster.snapshots:
        return cluster.snapshots[key]
    if source.query:
        folder = new_spill()
        cluster.at_exit.callback(_remove, store, folder)
        parts = sql.spool(
            source, join(store.location, folder), lambda name: store.create(f"{folder}/{name}")
        )
    else:
        parts = list_files(source.path or [], source, (lambda _: None) if quiet else cluster.notify)
    if parts[0].whole:
        cluster.snapshots[key] = parts
    return parts


def _remove(store: Store, folder: str) -> None:
    with suppress(StoreError):  # gc removes what is left
        store.remove(folder)
