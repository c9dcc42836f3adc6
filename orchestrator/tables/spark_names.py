"""The names that Spark ML gives to a vector's positions, in a Parquet file's metadata.

They cannot name our features: pandas, Polars, Dask and many of Spark's own steps lose them, and the
same rows would then have another dataset id. They do tell when two files disagree.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from orchestrator.errors import listed, quoted
from orchestrator.records.base import digest_of
from orchestrator.tables.lists import position_name

_KEY = b"org.apache.spark.sql.parquet.row.metadata"
_SHOWN = 50


class SparkNames(NamedTuple):
    """A digest of all of one vector's names, of which there may be millions, and the first ones."""

    digest: str
    legend: str


def names_in(metadata: Mapping[bytes, bytes] | None) -> dict[str, SparkNames]:
    """Return the names for each column that has any. Metadata of another shape gives none."""
    found = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for field in json.loads((metadata or {})[_KEY])["fields"]:
            groups = field["metadata"].get("ml_attr", {}).get("attrs", {}).values()
            names = sorted((a["idx"], a["name"]) for group in groups for a in group if "name" in a)
            if names:
                first = names[: _SHOWN + 1]
                shown = [f"{position_name(field['name'], at)} {quoted(name)}" for at, name in first]
                found[field["name"]] = SparkNames(digest_of(names), listed(shown, _SHOWN))
    return found
