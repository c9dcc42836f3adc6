"""`export` and `sign`: making a run ready to hand to others."""

from importlib.util import find_spec
from typing import Literal

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.recorded import Recorded, open_model, open_run_or_experiment
from orchestrator.api.run import Run
from orchestrator.display.progress import listening
from orchestrator.errors import DamagedError, InputError, quoted
from orchestrator.events import Listener, Notice, ignore
from orchestrator.records.locations import Location, absolute, public
from orchestrator.records.manifest import Manifest
from orchestrator.records.search_manifest import FILE, SearchManifest
from orchestrator.results.data import Exported, ExportedOnnx
from orchestrator.results.verdicts import Signature
from orchestrator.runs import export as exporting
from orchestrator.runs.bundle import MANIFEST, Bundle
from orchestrator.runs.experiments import run_of
from orchestrator.runs.saving import files_of, refuse_inputs
from orchestrator.store.run_claims import user_name


@documented
def export(
    manifest: Recorded,
    out: Location,
    *,
    format: Literal["zip", "onnx"] | None = None,
    data: bool = True,
    store: Location | None = None,
    progress: bool | Listener = False,
) -> Exported | ExportedOnnx:
    """Write a run and its rows to one .zip, which replays with no store, or its model to ONNX.

    The zip of a `SearchRun` or a search.json also holds the search, with every trial. Like a
    search's folder, `x.zip` stands for the winner, and `x.zip/search.json` for the search. That
    of a cross-validation holds every fold, and stands for them all.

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
        `trials` it holds, and the digest of any `search`, or how many `folds`. For ONNX, the
        `largest_difference` from `predict` in `stored_rows` and `made_rows`.
    """
    if format not in (None, "zip", "onnx"):
        raise InputError(f'format is {quoted(format)}, not "zip" or "onnx".')
    named_onnx = absolute(out).lower().endswith(".onnx")
    if format == "onnx" and not named_onnx:
        raise InputError(f"{public(absolute(out))}: an ONNX model's name should end in .onnx.")
    with listening(progress) as listener:
        recorded = open_run_or_experiment(manifest, store)
        opened = run_of(recorded)
        refuse_inputs(out, files_of(opened))
        if format == "zip" or not named_onnx:
            if recorded is opened and opened.folder and opened.folder.exists(FILE):
                listener(
                    Notice(f"This exports one run. For the search, export {opened.folder}/{FILE}.")
                )
            return exporting.export(recorded, store, out, data, listener)
        if not (find_spec("onnx") and find_spec("onnxruntime")):
            raise InputError(
                "Exporting to ONNX needs the onnx extra. "
                'In orchestrator\'s source folder, run pip install ".[onnx]".'
            )
        from orchestrator.predicting.onnx import export as to_onnx

        return to_onnx.export(open_model(manifest, store), store, out, data, listener)


@documented
def sign(
    manifest: Recorded,
    key: Location,
    *,
    signer: str | None = None,
    store: Location | None = None,
) -> Signature:
    """Sign a saved run or search. The signature goes into its folder or zip, beside any others.

    The manifest and the model are verified first, but not the rows. This needs the `sign` extra.

    Parameters
    ----------
    manifest
        A manifest.json or its folder, a search.json, a .zip, or a Run that came from one of them.
        Or the record of an erasure.
    key
        A private key's PEM file. ORCHESTRATOR_KEY_PASSPHRASE holds its passphrase, if it has one.
    signer
        The name to sign with. The default is your user name.
    """
    # Imported here, so that `export` does not wait for them.
    from orchestrator.signing import sign as signing
    from orchestrator.signing.erasures import ErasureFile
    from orchestrator.signing.keys import PrivateKey
    from orchestrator.tuning.checking import verify_run_or_experiment

    private = PrivateKey.at(key)
    erasure = ErasureFile.at(manifest)
    if erasure:
        return erasure.sign(private, signer or user_name())
    recorded = open_run_or_experiment(manifest, store)
    opened = run_of(recorded)
    if not isinstance(recorded.manifest, Manifest | SearchManifest):
        raise InputError("A cross-validation has no one model to sign. Sign a fold, or a refit.")
    folder = recorded.folder
    if folder is None or folder.location.endswith(f"/runs/{opened.manifest.result.run}"):
        raise InputError("A signature is kept beside saved files. Save them, and give their path.")
    if isinstance(manifest, Run) and folder.read(MANIFEST) != opened.file:
        raise InputError(f"{folder} no longer holds this run. Save it, and give its path.")
    verdict = verify_run_or_experiment(recorded, None, store, ignore, rows=False)
    if not verdict.ok:
        raise DamagedError(f"{folder} does not verify, so it is not signed: {verdict.problems[0]}")
    signature = signing.sign(recorded, folder, store, private, signer or user_name())
    if isinstance(manifest, Run):  # so that its `save` takes the signature along
        manifest._bundle = Bundle.of(opened, store)
    return signature
