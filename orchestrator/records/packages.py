"""The environment that a run was trained in, as pip would install it."""

import re

from orchestrator.records.manifest import Machine, Manifest

_PUBLISHED = (
    *("xgboost", "dask", "distributed", "dask-cuda", "duckdb", "numba", "numpy", "pandas"),
    *("pyarrow", "zarr"),
)
"""A manifest is untrusted, so no other name is taken from it. orchestrator is not on an index."""
_VERSION = re.compile(r"\d[A-Za-z0-9.+]{0,40}")


def _trainer(manifest: Manifest) -> Machine:
    machines, ranks = manifest.provenance.machines, manifest.provenance.ranks
    return machines[ranks[0].machine if ranks and 0 <= ranks[0].machine < len(machines) else 0]


def _version(manifest: Manifest, name: str) -> str | None:
    known = _trainer(manifest).packages | {"xgboost": manifest.result.inputs.xgboost}
    return known[name] if _VERSION.fullmatch(known.get(name, "")) else None


def pins(manifest: Manifest) -> list[str]:
    return [f"{name}=={found}" for name in _PUBLISHED if (found := _version(manifest, name))]


def requirements_file(manifest: Manifest) -> str:
    python, ours = (_version(manifest, name) for name in ("python", "orchestrator"))
    header = (
        f"# For Python {python}. Install orchestrator {ours} or later from its source beside these."
    )
    return "\n".join([header, *pins(manifest), ""])


def recreating_command(manifest: Manifest) -> str:
    python = ".".join((_version(manifest, "python") or "3").split(".")[:2])
    install = " ".join(["recorded/bin/pip install", *pins(manifest), "PATH/TO/orchestrator"])
    return f"python{python} -m venv recorded && {install}"
