"""A signature holds for its key and manifest alone, travels with it, and follows the standard."""

import base64
import json
import shutil
import subprocess
from hashlib import sha256

import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from typer.testing import CliRunner

import orchestrator
from orchestrator import DamagedError, InputError, Manifest
from orchestrator.cli.entry import app
from tests.generated import FEATURES, table
from tests.keys import key_pair

pytestmark = pytest.mark.extras

PSS = ["-digest", "sha256", "-pkeyopt", "rsa_padding_mode:pss"]
KINDS = {
    "ed25519": (ed25519.Ed25519PrivateKey.generate, []),
    "ecdsa": (lambda: ec.generate_private_key(ec.SECP256R1()), ["-digest", "sha256"]),
    "rsa": (lambda: rsa.generate_private_key(65537, 2048), PSS),
}


@pytest.fixture(scope="module")
def searched(client, tmp_path_factory):
    """The folder of a search, which is that of its winner too."""
    folder = tmp_path_factory.mktemp("signed")
    orchestrator.search(
        table(400),
        "value",
        features=FEATURES,
        space={"max_depth": [2, 3]},
        trials=2,
        rounds=2,
        validation=0.2,
        client=client,
        workers=1,
        store=folder / "store",
        out=folder / "out",
        progress=False,
    )
    return folder / "out"


@pytest.fixture
def saved(searched, tmp_path):
    orchestrator.load(searched).save(tmp_path / "run")
    return tmp_path / "run"


@pytest.fixture
def author(tmp_path):
    return key_pair(tmp_path, "author")


def problem(path, pair):
    found = orchestrator.verify(path, key=pair.public)
    assert not found.ok
    return found.problems[0]


@pytest.mark.parametrize("kind", KINDS)
def test_openssl_accepts_the_envelope_and_the_subjects_are_the_files(kind, saved, tmp_path):
    generate, flags = KINDS[kind]
    pair = key_pair(tmp_path, kind, generate())
    made = orchestrator.sign(saved, pair.private, signer="Risk")
    assert orchestrator.verify(saved, key=pair.public).signatures == [made]
    envelope = json.loads((saved / made.file).read_text())
    payload, [signature] = base64.b64decode(envelope["payload"]), envelope["signatures"]
    statement = json.loads(payload)
    assert statement["_type"] == "https://in-toto.io/Statement/v1"
    assert statement["subject"] == [
        {"name": name, "digest": {"sha256": sha256((saved / name).read_bytes()).hexdigest()}}
        for name in ("manifest.json", "model.ubj")
    ]
    if not shutil.which("openssl"):
        pytest.skip("openssl is not on PATH")

    def openssl(*words):
        return subprocess.run(["openssl", *words], cwd=tmp_path, capture_output=True)

    der = openssl("pkey", "-pubin", "-in", pair.public, "-outform", "DER").stdout
    assert made.key == signature["keyid"] == sha256(der).hexdigest()
    (tmp_path / "sig").write_bytes(base64.b64decode(signature["sig"]))
    check = ["pkeyutl", "-verify", "-pubin", "-inkey", pair.public, "-rawin", "-sigfile", "sig"]
    for body, code in ((payload, 0), (payload.replace(b"Risk", b"Rick"), 1)):
        message = b"DSSEv1 28 application/vnd.in-toto+json %d %b" % (len(body), body)
        (tmp_path / "message").write_bytes(message)
        assert openssl(*check, "-in", "message", *flags).returncode == code


def test_the_commands_exit_1_for_no_signature_a_wrong_key_and_an_edit(saved, author, tmp_path):
    def code(*words):
        return CliRunner().invoke(app, list(map(str, words))).exit_code

    other = key_pair(tmp_path, "other")
    assert code("verify", saved, "--key", author.public) == 1
    assert code("sign", saved, "--key", author.private) == 0
    assert code("verify", saved, "--key", author.public) == 0
    assert code("verify", saved, "--key", author.public, "--key", other.public) == 1
    assert problem(saved, other).endswith("but 1 by other key(s).")

    manifest = orchestrator.load(saved).manifest
    (saved / "manifest.json").write_bytes(manifest.to_json() + b" ")
    assert "has changed since it was signed" in problem(saved, author)
    forged = Manifest.seal(manifest.result, manifest.provenance.model_copy(update={"user": "x"}))
    (saved / "manifest.json").write_bytes(forged.to_json())
    assert (code("verify", saved), code("verify", saved, "--key", author.public)) == (0, 1)
    assert f"signed manifest {manifest.digest[:12]}" in problem(saved, author)
    (saved / "manifest.json").write_bytes(manifest.to_json())
    (saved / "model.ubj").write_bytes(b"another")
    assert "is not the model" in problem(saved, author)
    with pytest.raises(DamagedError, match="so it is not signed"):
        orchestrator.sign(saved, other.private)


def test_an_edited_or_broken_signature_does_not_hold(saved, author):
    file = saved / orchestrator.sign(saved, author.private, signer="Risk").file
    envelope = json.loads(file.read_text())
    payload = base64.b64decode(envelope["payload"]).replace(b"Risk", b"Boss")
    file.write_text(json.dumps(envelope | {"payload": base64.b64encode(payload).decode()}))
    assert "was edited" in problem(saved, author)
    [listed] = orchestrator.verify(saved).signatures
    assert (listed.signer, listed.verified) == ("Boss", False)
    changes = ({"payload": 3}, {"payloadType": "text/plain"}, {"signatures": [{"sig": "é"}]})
    for text in ("", "[" * 5000, *(json.dumps(envelope | change) for change in changes)):
        file.write_text(text)
        assert "cannot be read" in problem(saved, author)
    assert "1 signature file(s) that cannot be read" in orchestrator.verify(saved).not_checked


def test_signatures_travel_and_several_people_can_sign(saved, author, tmp_path):
    run, validator = orchestrator.load(saved), key_pair(tmp_path, "validator")
    first = orchestrator.sign(run, author.private, signer="Author")
    assert orchestrator.sign(saved, author.private, signer="Author") == first
    run.save(tmp_path / "copy")
    orchestrator.export(tmp_path / "copy", bundle := tmp_path / "run.zip")
    bundle.chmod(0o600)
    orchestrator.sign(bundle, validator.private, signer="<b>Validator")
    assert bundle.stat().st_mode & 0o777 == 0o600
    both = [author.public, validator.public]
    assert orchestrator.verify(bundle, key=both).ok

    orchestrator.export(bundle, bare := tmp_path / "bare.zip", data=False)
    assert not orchestrator.verify(bare, key=both).ok
    found = orchestrator.verify(bare, key=both, data=False)
    assert (found.ok, found.chunks, found.not_checked[0]) == (True, 0, "the stored rows and bins")

    found = orchestrator.report(bundle, tmp_path / "r.html", key=author.public, validate=False)
    assert {s.signer: s.verified for s in found.signatures} == {
        "Author": True,
        "<b>Validator": False,
    }
    assert "1 signature(s) whose key was not given" in found.not_checked
    page = (tmp_path / "r.html").read_text()
    assert '<strong>Verified</strong></td><td data-label="Signer">Author<' in page
    assert 'unverified</span></td><td data-label="Signer">&lt;b&gt;Validator<' in page


def test_a_searchs_signature_covers_its_trials_and_its_exported_winner(searched, author, tmp_path):
    out = shutil.copytree(searched, tmp_path / "out")
    orchestrator.sign(out, author.private)
    assert "signed manifest" in problem(out / "search.json", author)
    shutil.rmtree(out / "signatures")
    orchestrator.sign(out / "search.json", author.private)
    orchestrator.export(out, tmp_path / "winner.zip")
    for path in (out / "search.json", out, tmp_path / "winner.zip"):
        assert orchestrator.verify(path, key=author.public).ok
    loser = out / f"trials/{1 - json.loads((out / 'search.json').read_text())['result']['best']}"
    manifest = orchestrator.load(loser).manifest
    forged = Manifest.seal(manifest.result, manifest.provenance.model_copy(update={"user": "x"}))
    (loser / "manifest.json").write_bytes(forged.to_json())
    assert "not the one that the search names" in problem(out / "search.json", author)


def test_what_is_no_usable_key_is_refused_and_never_printed(saved, author, tmp_path, monkeypatch):
    locked = key_pair(tmp_path, "locked", passphrase="sesame").private
    weak = key_pair(tmp_path, "weak", ec.generate_private_key(ec.SECP224R1())).private
    for key, complaint in [
        (author.public, "signing needs the private one"),
        (saved / "model.ubj", "not a private key in PEM form"),
        (tmp_path, "Cannot read the key"),
        (weak, "should be Ed25519"),
        (locked, "Set ORCHESTRATOR_KEY_PASSPHRASE"),
        (
            author.private.read_text(),
            r"^key should be the path of a PEM file, not the key itself\.$",
        ),
    ]:
        with pytest.raises(InputError, match=complaint):
            orchestrator.sign(saved, key)
    for key, complaint in [(author.private, "needs the public one"), ([], "empty list")]:
        with pytest.raises(InputError, match=complaint):
            orchestrator.verify(saved, key=key)
    monkeypatch.setenv("ORCHESTRATOR_KEY_PASSPHRASE", "barley")
    with pytest.raises(InputError, match="is not the passphrase"):
        orchestrator.sign(saved, locked)
    monkeypatch.setenv("ORCHESTRATOR_KEY_PASSPHRASE", "sesame")
    assert orchestrator.sign(saved, locked).verified


def test_a_run_that_is_only_in_the_store_is_not_signed_there(saved, author):
    manifest = orchestrator.load(saved).manifest
    stored = f"{manifest.provenance.store}/runs/{manifest.result.run}/{manifest.digest}.json"
    for run in (manifest, stored):
        with pytest.raises(InputError, match="Save them"):
            orchestrator.sign(run, author.private)
