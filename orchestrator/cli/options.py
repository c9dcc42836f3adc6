"""The flags that several commands share, alone or as groups for `command`."""

from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, get_args

from typer import Argument, Option

from orchestrator.cli.app import with_flags
from orchestrator.cluster.placement import PlacementOptions
from orchestrator.compat.multiprocess import warm_up
from orchestrator.errors import InputError, quoted
from orchestrator.records.locations import without_secrets

STORE = ".orchestrator"

ManifestPath = Annotated[
    str, Argument(metavar="MANIFEST", help="A manifest.json, its folder, a .zip, or a run id.")
]
DataPaths = Annotated[list[str], Argument(metavar="DATA...", help="Files, folders, globs or URLs.")]
Label = Annotated[
    list[str] | None, Option(metavar="COLUMN", help="The column to predict. Repeat it for several.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Set a workflow key, such as params.eta=0.1."),
]
Tags = Annotated[
    list[str] | None, Option(metavar="KEY=VALUE", help="A note to record in the manifest.")
]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Allow the functions and the SQL that the run records.")
]
NewStore = Annotated[
    str, Option("--store", metavar="PATH|URL", help="Where chunks, checkpoints and runs are kept.")
]
RecordedStore = Annotated[
    str | None, Option(metavar="PATH|URL", help="The run's store. By default, the manifest's.")
]


def data_or_workflow(source: list[str]) -> tuple[list[str] | None, str | None]:
    is_workflow = len(source) == 1 and source[0].lower().endswith((".yaml", ".yml"))
    return (None, source[0]) if is_workflow else (source, None)


def tags_of(pairs: list[str] | None) -> dict[str, str]:
    for pair in pairs or []:
        if "=" not in pair:
            raise InputError(f"--tag takes KEY=VALUE, not {quoted(pair)}.")
    return dict(pair.split("=", 1) for pair in pairs or [])


def progress(
    quiet: Annotated[bool, Option("--quiet", "-q", help="Show notices, but no progress.")] = False,
) -> dict[str, Any]:
    return {"progress": not quiet}


def placement(*without: str, warm: bool = True) -> Callable[..., dict[str, Any]]:
    """Return the group of flags for where the work runs, which `PlacementOptions` declares."""

    def group(**options: Any) -> dict[str, Any]:
        if warm:
            warm_up_for(options)
        return options

    flags = []
    for name, hint in PlacementOptions.__annotations__.items():
        if name not in ("client", *without):
            kind, about = get_args(hint)
            option = Option(metavar=about.metavar, help=about.text, rich_help_panel="Where it runs")
            flag = Parameter(name, Parameter.KEYWORD_ONLY, default=about.default)
            flags.append(flag.replace(annotation=Annotated[kind, option]))
    return with_flags(group, flags)


def warm_up_for(options: dict[str, Any]) -> None:
    """If workers will be local, start their fork server, so that its imports overlap with ours."""
    if options["scheduler"] is None and options.get("device") != "cuda":
        warm_up(for_one_rank=options["workers"] in (None, 1))


def reading(
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Override a reading option, such as separator."),
    ] = None,
) -> dict[str, Any]:
    """Return the reading options. A key may start with `data.`, as it does in a workflow."""
    from orchestrator.records.workflow import Source
    from orchestrator.records.workflow_file import parse_settings

    keys = {k.removeprefix("data."): v for k, v in parse_settings(settings or [], "--set").items()}
    Source.parse(keys, "--set")
    return keys


def recorded_rows(
    data: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Read the training rows from here, not from the store."),
    ] = None,
    validation: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="Read a separate validation table from these files."),
    ] = None,
    store: RecordedStore = None,
    allow_code: AllowCode = False,
    holdout: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATH", help="Read a holdout from here. Repeat it for more files."),
    ] = None,
) -> dict[str, Any]:
    """Return the arguments that say where a recorded run's rows are, and if its code may run."""
    paths: dict[str, list[str]] = {}
    for pair in holdout or []:
        name, _, path = pair.partition("=")
        if not (name and path) or "://" in name:
            raise InputError(f"--holdout takes NAME=PATH, not {quoted(without_secrets(pair))}.")
        paths.setdefault(name, []).append(path)
    tables = {"data": data or None, "validation": validation or None, "holdouts": paths or None}
    return {**tables, "store": store, "allow_code": allow_code}


def training(
    source: Annotated[
        list[str], Argument(metavar="WORKFLOW.yaml | DATA...", help="A workflow, or data files.")
    ],
    label: Label = None,
    rounds: Annotated[int | None, Option(metavar="N", help="How many boosting rounds.")] = None,
    param: Annotated[
        list[str] | None, Option(metavar="NAME=VALUE", help="Set an XGBoost parameter.")
    ] = None,
    settings: Settings = None,
    tag: Tags = None,
    upstream: Annotated[
        list[str] | None,
        Option(metavar="PATH", help="A file or script behind the data, to hash into the manifest."),
    ] = None,
    allow_code: AllowCode = False,
    store: NewStore = STORE,
) -> dict[str, Any]:
    """Return the arguments that `train`, `cv` and `search` share."""
    from orchestrator.records.workflow_file import parse_settings

    keys = {f"params.{name}": v for name, v in parse_settings(param or [], "--param").items()}
    keys |= parse_settings(settings or [], "--set")
    data, workflow = data_or_workflow(source)
    if data and not label and "data.label" not in keys:
        raise InputError(f"{quoted(source[0])} is not a .yaml workflow, so --label is needed.")
    return {
        "data": data,
        "workflow": workflow,
        "settings": keys,
        "rounds": rounds,
        "label": label or None,
        "tags": tags_of(tag),
        "upstream": upstream or None,
        "allow_code": allow_code,
        "store": store,
    }
