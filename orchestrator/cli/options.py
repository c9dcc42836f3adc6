"""The arguments that several commands share."""

from enum import StrEnum
from typing import Annotated, Any

from typer import Argument, Option

from orchestrator.compat.multiprocess import warm_up
from orchestrator.errors import InputError, quoted

STORE = ".orchestrator"
_WHERE = "Where it runs"


class Device(StrEnum):
    cpu = "cpu"
    cuda = "cuda"


class Output(StrEnum):
    prediction = "prediction"
    margin = "margin"
    contributions = "contributions"


ManifestPath = Annotated[
    str, Argument(metavar="MANIFEST", help="A manifest.json, its folder, a .zip, or a run id.")
]
DataPaths = Annotated[list[str], Argument(metavar="DATA...", help="Files, folders, globs or URLs.")]
WorkflowOrData = Annotated[
    list[str], Argument(metavar="WORKFLOW.yaml | DATA...", help="A workflow, or the data itself.")
]
Label = Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="A workflow key, such as data.separator=;."),
]
ReadingSettings = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="A reading option. The default is the training data's."
    ),
]
Rounds = Annotated[int | None, Option(metavar="N", help="Boosting rounds.")]
Params = Annotated[list[str] | None, Option(metavar="NAME=VALUE", help="An XGBoost parameter.")]
Tags = Annotated[list[str] | None, Option(metavar="KEY=VALUE", help="A note for the manifest.")]
AllowCode = Annotated[
    bool, Option("--allow-code", help="Import and run the objective or metric that is named.")
]
OtherData = Annotated[
    list[str] | None, Option(metavar="PATH", help="Read the rows from here, not from the store.")
]
OtherValidation = Annotated[
    list[str] | None, Option(metavar="PATH", help="The same for a separate validation table.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show notices, but no progress.")]
NewStore = Annotated[
    str, Option("--store", metavar="PATH|URL", help="Where chunks, checkpoints and runs are kept.")
]
RecordedStore = Annotated[
    str | None, Option("--store", metavar="PATH|URL", help="The default is the manifest's store.")
]
Workers = Annotated[
    int | None,
    Option(metavar="N", help="How many ranks, given enough rows.", rich_help_panel=_WHERE),
]
Threads = Annotated[
    int | None, Option(metavar="N", help="Threads for each rank.", rich_help_panel=_WHERE)
]
Scheduler = Annotated[
    str | None,
    Option(
        metavar="ADDRESS",
        help="A Dask scheduler, in place of a local cluster.",
        rich_help_panel=_WHERE,
    ),
]
OnDevice = Annotated[Device | None, Option(help="What trains the trees.", rich_help_panel=_WHERE)]
WorkerTimeout = Annotated[
    float,
    Option(
        metavar="SECONDS",
        help="How long a worker may be silent or missing.",
        rich_help_panel=_WHERE,
    ),
]
TrackerHost = Annotated[
    str | None,
    Option(
        metavar="HOST",
        help="The address of the scheduler's host at which ranks meet.",
        show_default="the one that faces the workers",
        rich_help_panel=_WHERE,
    ),
]
TrackerPort = Annotated[
    int | None,
    Option(metavar="PORT", help="Its port.", show_default="any", rich_help_panel=_WHERE),
]
TrackerTimeout = Annotated[
    float,
    Option(
        metavar="SECONDS",
        help="How long a rank waits for the tracker, or for another rank.",
        rich_help_panel=_WHERE,
    ),
]


def where(
    workers: int | None,
    threads: int | None,
    scheduler: str | None,
    device: Device | None,
    timeout: float,
    tracker: tuple[str | None, int | None, float],
) -> dict[str, Any]:
    """The placement's arguments. Call it before the Python interface is first touched."""
    if scheduler is None and device != Device.cuda:
        warm_up(for_one_rank=workers in (None, 1))
    return {
        "workers": workers,
        "threads": threads,
        "scheduler": scheduler,
        "device": device and device.value,
        "worker_timeout": timeout,
        **dict(zip(("tracker_host", "tracker_port", "tracker_timeout"), tracker, strict=True)),
    }


def reading(pairs: list[str] | None) -> dict[str, Any]:
    """Reading options, with or without the `data.` that they have in a workflow."""
    from orchestrator.records.workflow import Source
    from orchestrator.records.workflow_file import parse_settings

    found = {
        key.removeprefix("data."): v for key, v in parse_settings(pairs or [], "--set").items()
    }
    Source.parse(found, "--set")
    return found


def data_or_workflow(source: list[str]) -> tuple[list[str] | None, str | None]:
    is_workflow = len(source) == 1 and source[0].lower().endswith((".yaml", ".yml"))
    return (None, source[0]) if is_workflow else (source, None)


def what(
    source: list[str],
    label: str | None,
    params: list[str] | None,
    settings: list[str] | None,
    tags: list[str] | None,
) -> dict[str, Any]:
    """The arguments that say what to train."""
    from orchestrator.records.workflow_file import parse_settings

    keys = {f"params.{name}": v for name, v in parse_settings(params or [], "--param").items()}
    keys |= parse_settings(settings or [], "--set")
    data, workflow = data_or_workflow(source)
    if data and label is None and "data.label" not in keys:
        raise InputError(f"{quoted(source[0])} is not a .yaml workflow, so --label is needed.")
    for pair in (pair for pair in tags or [] if "=" not in pair):
        raise InputError(f"--tag takes KEY=VALUE, not {quoted(pair)}.")
    notes = dict(pair.split("=", 1) for pair in tags or [])
    return {"data": data, "label": label, "workflow": workflow, "settings": keys, "tags": notes}
