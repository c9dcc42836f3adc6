"""The packages that matter to a run: which are recorded, which must agree, and their pins."""

import re
from contextlib import suppress
from importlib import metadata

from orchestrator.records.manifest import Machine, Manifest

RECORDED = (
    *("dask", "distributed", "dask-cuda", "duckdb", "numba", "numpy", "pandas"),
    *("pyarrow", "zarr"),
)
"""The packages that a manifest lists beside Python, XGBoost and orchestrator."""
MUST_AGREE: dict[str, int | None] = {
    # Tasks travel as pickles, which name the insides of these.
    "python": 2,
    "orchestrator": None,
    "dask": None,
    "distributed": None,
    # Its version is part of the run id.
    "xgboost": None,
    # They parse the sources, and the store remembers a parse under the driver's versions.
    "duckdb": None,
    "pyarrow": None,
    # Their objects are sent in both directions.
    "numpy": 1,
    "pandas": 1,
    **dict.fromkeys(("numba", "pydantic", "scipy", "zarr"), 0),
}
"""How many leading numbers of each version must be equal on a cluster. None stands for all."""
MUST_AGREE_ON_SCHEDULER = ("python", "orchestrator", "dask", "distributed", "xgboost")
XGBOOST_BUILDS = ("xgboost", "xgboost-cpu", "xgboost-cu12", "xgboost-cu13")
_VERSION = re.compile(r"[0-9][A-Za-z0-9.+]{0,40}")


def installed(*names: str) -> dict[str, str]:
    """Return the version of each of these packages that is installed, without importing it."""
    versions = {}
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def _first_rank_machine(manifest: Manifest) -> Machine:
    machines, ranks = manifest.provenance.machines, manifest.provenance.ranks
    return machines[ranks[0].machine if ranks and 0 <= ranks[0].machine < len(machines) else 0]


def recorded_versions(manifest: Manifest) -> dict[str, str]:
    """Return the versions that trained a run, unchecked. A rank's win over the driver's."""
    environment = manifest.provenance.environment
    drivers, ranks = environment.packages if environment else {}, _first_rank_machine(manifest)
    return drivers | ranks.packages | {"xgboost": manifest.result.inputs.xgboost}


def _version(manifest: Manifest, name: str) -> str | None:
    known = recorded_versions(manifest)
    return known[name] if _VERSION.fullmatch(known.get(name, "")) else None


def pins(manifest: Manifest) -> list[str]:
    """Return pip's pins for the run. A manifest is untrusted, so no name is taken from it."""
    return [f"{n}=={found}" for n in ("xgboost", *RECORDED) if (found := _version(manifest, n))]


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
