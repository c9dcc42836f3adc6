"""The commands that find a person's rows in a store, and remove them."""

from dataclasses import asdict
from typing import Annotated, Any

from typer import Option

import orchestrator
from orchestrator.cli import options as o
from orchestrator.cli.app import Output, command

_Id = Annotated[str, Option("--id", metavar="VALUE", help="The id, as the table has it.")]
_Columns = Annotated[
    list[str] | None,
    Option(metavar="NAME", help="A column to look in. By default, all that are stored as text."),
]


def _output(found: "orchestrator.Holdings") -> Output:
    from orchestrator.display.erasure import holdings_lines

    return Output({"rows": found.rows, **asdict(found)}, holdings_lines(found))


@command(o.progress)
def find(id: _Id, column: _Columns = None, store: o.NewStore = o.STORE, **options: Any) -> Output:
    """List the datasets and runs that hold an id, in any role."""
    return _output(orchestrator.find(id, column=column, store=store, **options))


@command(o.progress)
def erase(
    id: _Id,
    column: _Columns = None,
    yes: Annotated[bool, Option("--yes", help="Do it. Otherwise only say what it does.")] = False,
    tag: Annotated[
        list[str] | None, Option(metavar="KEY=VALUE", help="A note for the erasure's record.")
    ] = None,
    store: o.NewStore = o.STORE,
    **options: Any,
) -> Output:
    """Remove an id's rows from the store, and record that. Models and manifests stay."""
    options |= {"column": column, "yes": yes, "tags": o.tags_of(tag), "store": store}
    return _output(orchestrator.erase(id, **options))
