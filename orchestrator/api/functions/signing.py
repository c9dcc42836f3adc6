"""The function that signs a saved run or search."""

from orchestrator.api.arguments.docstrings import documented
from orchestrator.api.arguments.recorded import Recorded, open_recorded, open_search
from orchestrator.api.run import Run
from orchestrator.errors import DamagedError, InputError
from orchestrator.events import ignore
from orchestrator.records.locations import Location
from orchestrator.replaying.verify import verify
from orchestrator.results.verification import Signature
from orchestrator.runs.bundle import MANIFEST, Bundle
from orchestrator.signing import sign as signing
from orchestrator.signing.keys import PrivateKey
from orchestrator.store.run_claims import user_name
from orchestrator.tuning.search_replay import verify_search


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
    key
        A private key's PEM file. ORCHESTRATOR_KEY_PASSPHRASE holds its passphrase, if it has one.
    signer
        The name to sign with. The default is your user name.
    """
    private, search = PrivateKey.at(key), open_search(manifest, store)
    opened = search.winner if search else open_recorded(manifest, store)
    folder, in_store = (search or opened).folder, f"/runs/{opened.manifest.result.run}"
    if folder is None or folder.location.endswith(in_store):
        raise InputError("A signature is kept beside saved files. Save them, and give their path.")
    if isinstance(manifest, Run) and folder.read(MANIFEST) != opened.file:
        raise InputError(f"{folder} no longer holds this run. Save it, and give its path.")
    if search:
        found = verify_search(search, None, store, ignore, rows=False)
    else:
        found = verify(opened, None, store, ignore, rows=False)
    if not found.ok:
        raise DamagedError(f"{folder} does not verify, so it is not signed: {found.problems[0]}")
    made = signing.sign(search or opened, folder, store, private, signer or user_name())
    if isinstance(manifest, Run):  # so that its `save` takes the signature along
        manifest._bundle = Bundle.of(opened, store)
    return made
