"""`predict_to`: one file from this process, or a folder from a cluster's workers."""

from collections.abc import Mapping
from typing import Any

from orchestrator.api.arguments.options import Table, split_placement
from orchestrator.api.arguments.sources import source_of
from orchestrator.cluster.placement import Placement
from orchestrator.display.progress import listening
from orchestrator.errors import InputError
from orchestrator.events import Listener
from orchestrator.predicting.folders import (
    drafting,
    earlier_parts,
    names_a_folder,
)
from orchestrator.predicting.options import PredictOptions
from orchestrator.predicting.predictor import BatchPredictor, LoadedModel
from orchestrator.predicting.routed import TablePredictor
from orchestrator.predicting.writing import write_predictions
from orchestrator.records.locations import Location, absolute, join, public
from orchestrator.records.workflow import Source
from orchestrator.runs.bundle import UnverifiedRun
from orchestrator.runs.saving import files_of, refuse_inputs
from orchestrator.store.folder import Folder
from orchestrator.tables.readers.frames import is_dask
from orchestrator.tables.readers.listing import list_files


def predict_to(
    run: UnverifiedRun,
    model: LoadedModel,
    data: Table,
    out: Location,
    asked: PredictOptions,
    progress: bool | Listener,
    options: Mapping[str, Any],
) -> int:
    placement, reading = split_placement(options)
    source, frame = source_of(data, reading, run.manifest)
    with listening(progress) as listener:
        predictor = TablePredictor(model, listener, asked)
        if names_a_folder(out):
            return _into(Folder(absolute(out)), predictor, source, frame, placement, run)
        if is_dask(frame) or any(map(options.get, ("client", "scheduler", "workers", "threads"))):
            raise InputError(
                f"{public(absolute(out))} is one file, which only this process can write. For "
                "Dask data or workers, name a folder, such as scores/."
            )
        refuse_inputs(out, files_of(run), [source])
        return write_predictions(predictor.predict_source(source, frame), out, model.digest)


def _into(
    folder: Folder,
    predictor: BatchPredictor,
    source: Source,
    frame: Any,
    placement: Placement,
    run: UnverifiedRun,
) -> int:
    """Write a folder. Neither the input's files nor those of the run are replaced."""
    from orchestrator.api.folders import from_the_workers  # one file needs no Dask

    reading = predictor.reader.source_to_read(source, predictor.options)
    files = list_files(reading.path or [], reading) if frame is None and not source.query else []
    for path in reading.path or ():
        if folder.location.startswith(f"{path.rstrip('/')}/"):
            raise InputError(
                f"{folder} lies in the input {public(path)}, so the predictions would become "
                "part of that table. Give a folder outside it."
            )
    earlier = {part.rpartition("/")[2]: part for part in earlier_parts(folder)}
    for file in [*files_of(run), *(part.location for part in files)]:
        name = file.rpartition("/")[2]
        if name in earlier:
            refuse_inputs(join(folder.location, earlier[name]), [file])
    if not source.query:
        return from_the_workers(folder, predictor, reading, files, frame, placement)
    with drafting(folder) as drafts:  # only the driver reads a query
        rows = drafts.write(0, predictor.predict_source(source), predictor.model.digest)
        drafts.publish([""])
    return rows
