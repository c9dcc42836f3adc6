"""What the campaign's fork server loads once, and each driver and worker would load anew."""

import functools
import gc
import importlib
from contextlib import suppress

_MODULES = (
    *("orchestrator.bootstrap.fork_server", "orchestrator.engines.pinned"),
    *("orchestrator.cli", "orchestrator.api.functions.training"),
    *("orchestrator.api.functions.replay", "orchestrator.api.functions.tuning"),
    *("orchestrator.tuning.search", "orchestrator.replaying.replay"),
    "benchmarks.faults.drivers",
)


def _dasks_pages():
    import dask.config

    return [
        route
        for role in ("scheduler", "worker")
        for route in dask.config.get(f"distributed.{role}.http.routes")
        if not route.endswith(".proxy")  # it logs an advertisement
    ]


def _parse_the_description_of_s3():
    """botocore parses megabytes of JSON for a process's first client. This makes no client."""
    from botocore import loaders

    load = functools.cache(loaders.JSONFileLoader().load_file)
    loaders.JSONFileLoader.load_file = staticmethod(load)
    loader = loaders.Loader()
    loader.load_data("endpoints")
    for part in ("service-2", "endpoint-rule-set-1"):
        loader.load_service_model("s3", part)


for name in _MODULES:
    importlib.import_module(name)
for name in (*_dasks_pages(), "optuna"):
    with suppress(ImportError):
        importlib.import_module(name)
with suppress(ImportError):
    importlib.import_module("s3fs")
    _parse_the_description_of_s3()
gc.freeze()
