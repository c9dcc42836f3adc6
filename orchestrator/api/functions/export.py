"""The function that writes a run as one file."""

from importlib.util import find_spec
from typing import Literal

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search
from orchestrator.display.progress import listening
from orchestrator.errors import InputError, quoted
from orchestrator.events import Listener, Notice
from orchestrator.records.locations import Location, absolute, public
from orchestrator.records.search_manifest import FILE
from orchestrator.results.exports import ExportedOnnx
from orchestrator.runs import export as exporting
from orchestrator.runs.own_inputs import files_of, refuse_inputs


@documented
def export(
    manifest: Recorded,
    out: Location,
    *,
    format: Literal["zip", "onnx"] | None = None,
    data: bool = True,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> exporting.Exported | ExportedOnnx:
    """Write a run and its rows to one .zip, which replays with no store, or its model to ONNX.

    The zip of a `SearchRun` or a search.json also holds the search, with every trial. Like a
    search's folder, `x.zip` stands for the winner, and `x.zip/search.json` for the search.

    Parameters
    ----------
    out
        The .zip or .onnx file to write.
    format
        "zip" or "onnx". The default goes by the name of `out`.
    data
        Whether to include the training rows, or for ONNX, to check the model on some of them.

    Returns
    -------
    Exported or ExportedOnnx
        The `manifest` digest and the file's `bytes`. For a zip, how many `chunks`, `parents` and
        `trials` it holds, and the digest of any `search`. For ONNX, the `largest_difference`
        from `predict` in `stored_rows` and `made_rows`.
    """
    if format not in (None, "zip", "onnx"):
        raise InputError(f'format is {quoted(format)}, not "zip" or "onnx".')
    named_onnx = absolute(out).lower().endswith(".onnx")
    if format == "onnx" and not named_onnx:
        raise InputError(f"{public(absolute(out))}: an ONNX model's name should end in .onnx.")
    with listening(progress) as listener:
        search = open_search(manifest, store)
        opened = search.winner if search else open_recorded(manifest, store)
        refuse_inputs(out, files_of(opened))
        if format == "zip" or not named_onnx:
            if not search and opened.folder and opened.folder.exists(FILE):
                listener(
                    Notice(f"This exports one run. For the search, export {opened.folder}/{FILE}.")
                )
            return exporting.export(search or opened, store, out, data, listener)
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise InputError(
                "Exporting to ONNX needs the onnx extra. "
                'In orchestrator\'s source folder, run pip install ".[onnx]".'
            )
        from orchestrator.predicting.onnx import export as to_onnx

        return to_onnx.export(opened, store, out, data, listener)
