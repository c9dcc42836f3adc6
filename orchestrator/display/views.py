"""Pieces of HTML that a notebook's views and the report share."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from orchestrator.display import text
from orchestrator.display.markup import Html, table, tag
from orchestrator.records.manifest import Manifest
from orchestrator.records.schema import Schema


@cache
def style(name: str) -> Html:
    return tag("style", Html(files(__package__).joinpath(name).read_text()))


def verdict(good: bool | None, headline: str, *details: object) -> Html:
    kind = {True: ".good", False: ".bad", None: ""}[good]
    return tag(f"div.verdict{kind}", tag("strong", headline), *details)


def code(content: object) -> Html:
    return tag("code", content)


def metrics_table(manifest: Manifest, marks: Mapping[str, Html] | None = None) -> Html:
    """Build the table of the metrics. `marks` has what to put after some sets' names."""
    result = manifest.result
    names = list(next(iter(result.metrics.values()), ()))
    rows = [
        [
            [name, (marks or {}).get(name)],
            f"{result.rows.get(name, 0):,}",
            *(text.number(found.get(n)) for n in names),
        ]
        for name, found in result.metrics.items()
    ]
    return table(["Set", "Rows ", *(f"{name} " for name in names)], rows)


def columns_table(schema: Schema) -> Html:
    rows = [[column.name, column.role, column.kind] for column in schema.columns]
    if schema.sparse:
        rows.insert(0, [f"{schema.sparse:,} sparse features", "feature", "number"])
    return table(["Column", "Role", "Type"], rows)
