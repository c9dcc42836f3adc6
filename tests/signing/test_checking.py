"""A signature covers every member of a zip, whether it was made before the export or after."""

import base64
import json
import shutil
import stat
import struct
import warnings
import zipfile
import zlib
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import xgboost

import orchestrator
from orchestrator import DamagedError, Manifest
from orchestrator.records.base import sha256
from tests.generated import table
from tests.keys import key_pair

pytestmark = pytest.mark.extras

FIXTURES = Path(__file__).parents[1] / "fixtures"
COLUMNS = ["x", "steps", "value"]


@pytest.fixture(scope="module")
def line(client, tmp_path_factory):
    """A cached run that stopped early, after a signed parent in another store and a stock model."""
    folder = tmp_path_factory.mktemp("line")
    first, second = table(200)[COLUMNS], table(200, 1)[COLUMNS]
    author, colleague = key_pair(folder, "author"), key_pair(folder, "colleague")
    train = partial(orchestrator.train, label="value", client=client, workers=1, progress=False)
    stock = xgboost.train({}, xgboost.DMatrix(first[COLUMNS[:2]], first["value"]), 1)
    parent = train(first, parent=stock, rounds=1, store=folder / "theirs", out=folder / "parent")
    orchestrator.sign(parent, colleague.private, signer="Colleague")
    options = {"parent": folder / "parent", "store": folder / "store", "validation": 0.3}
    options |= {"params": {"eta": 1}, "early_stopping": 20}
    train_child = partial(train, second, **options)
    for out in (None, folder / "run"):
        run = train_child(rounds=6, out=out)
    assert run.manifest.result.model.rounds < 6
    orchestrator.export(run, folder / "after.zip")
    orchestrator.sign(folder / "after.zip", author.private)
    orchestrator.sign(folder / "run", author.private)
    orchestrator.export(folder / "run", folder / "before.zip")
    return SimpleNamespace(
        folder=folder, author=author, colleague=colleague, parent=parent, train=train_child
    )


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(path, entries, method=zipfile.ZIP_STORED):
    with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(path, "w", method) as archive:
        for name, content in entries:
            archive.writestr(name, content)
    return path


def passes(path, public):
    try:
        return orchestrator.verify(path, key=public).ok
    except orchestrator.InputError:
        return False


def changes_that_pass(bundle, public, copy, target=""):
    """Edit and remove each member in turn. Signatures on the run itself can only be removed."""
    held = members(bundle)
    assert passes(f"{packed(copy, held.items())}{target}", public)
    for name, content in held.items():
        others = [(other, held[other]) for other in held if other != name]
        changes = {"removed": others, "edited": [*others, (name, content + b"\n")]}
        for change, entries in changes.items():
            copy.unlink()
            if passes(f"{packed(copy, entries)}{target}", public):
                yield name.partition("/")[0], change


@pytest.mark.parametrize("when", ["before", pytest.param("after", marks=pytest.mark.thorough)])
def test_no_member_can_be_edited_or_removed(line, when, tmp_path):
    bundle = line.folder / f"{when}.zip"
    kinds = {name.removeprefix("store/").partition("/")[0] for name in members(bundle)}
    assert kinds >= {"trained-by.json", "requirements.txt", "runs", "signed", "checkpoints"}
    passing = changes_that_pass(bundle, line.author.public, tmp_path / "copy.zip")
    assert list(passing) == [("signatures", "edited")]  # its payload is as it was
    gaps = orchestrator.verify(bundle, key=line.author.public).not_checked
    assert not [gap for gap in gaps if "does not cover" in gap]


def test_no_member_can_be_added(line, tmp_path):
    held = members(line.folder / "before.zip")
    chunk = next(name for name in held if "/chunks/" in name).rsplit("/", 2)[0]
    parent = next(name for name in held if name.startswith("store/runs/"))
    manifest = Manifest.from_json(held[parent], parent)
    forged = Manifest.seal(manifest.result, manifest.provenance.model_copy(update={"user": "x"}))
    names = ["sitecustomize.py", "uv.toml", "Requirements.TXT", "./requirements.txt", "../up"]
    names += ["requirements.txt", "search.json", "store/origins/a.json", f"{chunk}/more", "a/"]
    names += ["signatures/note.json", "store/signed/a/b", "store\\store.json"]
    added = dict.fromkeys(names, held["requirements.txt"])
    added[parent.replace(manifest.digest, forged.digest)] = forged.to_json()
    for at, (name, content) in enumerate(added.items()):
        copy = packed(tmp_path / f"{at}.zip", [*held.items(), (name, content)])
        for data in (True, False):
            found = orchestrator.verify(copy, key=line.author.public, data=data)
            assert found.problems[0].startswith("bundle: "), name
    assert not orchestrator.report(copy, tmp_path / "r.html", key=line.author.public).ok
    with pytest.raises(DamagedError, match=r'not signed: bundle: "sitecustomize\.py" is not'):
        orchestrator.sign(tmp_path / "0.zip", line.colleague.private)


def test_a_zip_that_other_tools_would_unpack_differently_does_not_pass(line, tmp_path):
    whole, held = (line.folder / "before.zip").read_bytes(), members(line.folder / "before.zip")
    pins = held.pop("requirements.txt")
    link, renamed = zipfile.ZipInfo("requirements.txt"), zipfile.ZipInfo("requirements.txt")
    link.external_attr = (stat.S_IFLNK | 0o777) << 16
    renamed.extra = (
        struct.pack("<HHBI", 0x7075, 12, 1, zlib.crc32(b"requirements.txt")) + b"uv.toml"
    )
    for name, entry in {"link": link, "renamed": renamed}.items():
        packed(tmp_path / f"{name}.zip", [*held.items(), (entry, pins)])
    (tmp_path / "prefixed.zip").write_bytes(b"#!/bin/sh\n" + whole)
    (tmp_path / "suffixed.zip").write_bytes(whole + b"more")
    for name in ("unlisted", "longer"):
        with zipfile.ZipFile(packed(tmp_path / f"{name}.zip", held.items()), "a") as archive:
            more = b"more==1\n" if name == "longer" else b""
            archive.writestr("requirements.txt", pins + more, zipfile.ZIP_DEFLATED)
            entry = archive.getinfo("requirements.txt")
            entry.file_size, entry.CRC = len(pins), zlib.crc32(pins)
            if name == "unlisted":
                archive.writestr("uv.toml", "")
                archive.filelist.pop()
    for bundle in tmp_path.iterdir():
        assert orchestrator.verify(bundle).ok
        assert not orchestrator.verify(bundle, key=line.author.public).ok, bundle


def test_a_parents_signature_travels_and_can_be_checked(line, train, tmp_path):
    found = orchestrator.verify(line.folder / "before.zip", key=line.author.public)
    own, theirs = found.signatures
    run = line.parent.manifest.result.run
    assert (own.parent, theirs.parent, theirs.signer) == (None, run, "Colleague")
    assert (own.verified, theirs.verified) == (True, False)
    assert not orchestrator.verify(line.folder / "before.zip", key=line.colleague.public).ok

    grandchild = train(table(200)[COLUMNS], "value", parent=line.folder / "before.zip", rounds=1)
    orchestrator.export(grandchild, tmp_path / "next.zip", data=False)
    earlier = orchestrator.verify(tmp_path / "next.zip", data=False).signatures
    assert {each.key for each in earlier} == {own.key, theirs.key}
    shutil.unpack_archive(tmp_path / "next.zip", unpacked := tmp_path / "unpacked")
    check = partial(orchestrator.verify, store=unpacked / "store", data=False)
    assert check((unpacked / theirs.file).parents[1], key=line.colleague.public).ok


def test_a_zip_that_is_packed_or_exported_again_keeps_its_signatures(line, tmp_path):
    shutil.unpack_archive(line.folder / "before.zip", tmp_path / "files")
    again = shutil.make_archive(tmp_path / "again", "zip", tmp_path / "files")
    orchestrator.sign(again, line.colleague.private)
    orchestrator.export(again, tmp_path / "bare.zip", data=False)
    both = [line.author.public, line.colleague.public]
    assert orchestrator.verify(again, key=both).problems == []
    assert orchestrator.verify(tmp_path / "bare.zip", key=both, data=False).problems == []
    gaps = orchestrator.verify(tmp_path / "files", key=line.author.public, data=False).not_checked
    assert any(gap.startswith("requirements.txt and any other files") for gap in gaps)


@pytest.mark.thorough
def test_what_a_store_gains_or_loses_later_breaks_no_signature(line, tmp_path):
    store = shutil.copytree(line.folder / "store", tmp_path / "store")
    folder = shutil.copytree(line.folder / "run", tmp_path / "run")
    parent = shutil.copytree(line.folder / "parent", tmp_path / "parent")
    orchestrator.sign(parent, line.author.private, store=store)
    for lost in ("checkpoints", "signed"):
        shutil.rmtree(store / lost)
    orchestrator.load(line.folder / "before.zip").save(tmp_path / "saved")
    for at, source in enumerate((folder, tmp_path / "saved")):
        orchestrator.export(source, tmp_path / f"{at}.zip", store=store)
        assert orchestrator.verify(tmp_path / f"{at}.zip", key=line.author.public).problems == []
    orchestrator.sign(parent, line.author.private, store=store)
    orchestrator.sign(folder, line.author.private, store=store)
    orchestrator.export(folder, tmp_path / "b.zip", store=store)
    found = orchestrator.verify(tmp_path / "b.zip", key=line.author.public)
    assert (found.ok, sum(each.verified for each in found.signatures)) == (True, 2)
    for lost in (store / "signed", folder / "signed-files"):
        shutil.rmtree(lost)
    with pytest.raises(DamagedError, match="which is missing from"):
        orchestrator.export(folder, tmp_path / "c.zip", store=store)


@pytest.mark.thorough
def test_a_signed_run_is_exported_after_its_store_is_made_again(line, train, store, tmp_path):
    def family(**holdouts):
        train(table(200)[COLUMNS], "value", rounds=1, holdouts=holdouts, out=tmp_path / "p")
        train(table(200, 1)[COLUMNS], "value", rounds=1, parent=tmp_path / "p", out=tmp_path / "c")

    family()
    orchestrator.sign(tmp_path / "c", line.author.private)
    shutil.rmtree(store)
    family(later=table(50, 2)[COLUMNS])
    orchestrator.export(tmp_path / "c", tmp_path / "c.zip")
    assert orchestrator.verify(tmp_path / "c.zip", key=line.author.public).problems == []


def test_an_expected_digest_covers_what_follows_from_the_manifest(line, tmp_path):
    bundle = line.folder / "before.zip"
    verify = partial(orchestrator.verify, expect=orchestrator.load(bundle).manifest.digest)
    found = verify(bundle)
    assert (found.ok, sum("the digest does not cover" in gap for gap in found.not_checked)) == (
        True,
        2,
    )
    for name in ("requirements.txt", "uv.toml"):
        changed = packed(tmp_path / f"{name}.zip", (members(bundle) | {name: b"another"}).items())
        assert name in verify(changed).problems[0]


@pytest.mark.parametrize("listed", [[], ["store/runs/../../run/model.ubj"]])
def test_a_list_that_anyone_wrote_does_not_decide_what_is_exported(line, listed, tmp_path):
    folder = shutil.copytree(line.folder / "run", tmp_path / "run")
    [file] = folder.glob("signatures/*")
    envelope = json.loads(file.read_text())
    statement = json.loads(base64.b64decode(envelope["payload"]))
    hashes = {name: sha256((line.folder / name).read_bytes()) for name in listed}
    statement["predicate"]["files"] = hashes and statement["predicate"]["files"] | hashes
    payload = base64.b64encode(json.dumps(statement).encode()).decode()
    file.write_text(json.dumps(envelope | {"payload": payload}))
    with pytest.raises(DamagedError, match=r"leaves out the parent|is missing from"):
        orchestrator.export(folder, tmp_path / "run.zip")


def test_a_signer_without_the_store_does_not_vouch_for_the_parents(line, tmp_path):
    folder = shutil.copytree(line.folder / "run", tmp_path / "run")
    orchestrator.sign(folder, line.colleague.private, store=tmp_path / "none")
    orchestrator.export(folder, tmp_path / "run.zip")
    found = orchestrator.verify(tmp_path / "run.zip", key=line.colleague.public)
    assert found.ok
    assert sum("the signature does not cover" in gap for gap in found.not_checked) == 2


@pytest.mark.thorough
@pytest.mark.parametrize("signed", ["out", "out/search.json"])
def test_no_member_of_a_search_can_be_edited_or_removed(line, signed, client, tmp_path):
    options = {"client": client, "workers": 1, "store": tmp_path / "store", "progress": False}
    options |= {"space": {"max_bin": [4, 8]}, "sampler": "grid", "rounds": 1, "validation": 0.2}
    orchestrator.search(table(200)[COLUMNS], "value", out=tmp_path / "out", **options)
    orchestrator.sign(tmp_path / signed, line.author.private)
    orchestrator.export(tmp_path / "out/search.json", bundle := tmp_path / "search.zip")
    target = signed.removeprefix("out")
    passing = changes_that_pass(bundle, line.author.public, tmp_path / "copy.zip", target)
    assert list(passing) == [("signatures", "edited")]


@pytest.mark.parametrize("hint", [{}, {"keyid": None}, {"keyid": ""}, {"keyid": "another"}])
def test_the_key_id_is_only_a_hint(line, hint, tmp_path):
    folder = shutil.copytree(line.folder / "run", tmp_path / "run")
    [file] = folder.glob("signatures/*")
    envelope = json.loads(file.read_text())
    [sound] = envelope["signatures"]
    unsound = hint | {"sig": base64.b64encode(bytes(64)).decode()}
    file.write_text(json.dumps(envelope | {"signatures": [hint | {"sig": sound["sig"]}, unsound]}))
    found = orchestrator.verify(folder, key=line.author.public, data=False)
    assert (found.ok, found.signatures[0].key) == (True, sound["keyid"])
    assert [each.verified for each in found.signatures] == [True, False]
    assert not orchestrator.verify(folder, key=line.colleague.public, data=False).ok


def test_a_signature_without_a_list_claims_no_more_than_it_covers(tmp_path):
    folder = FIXTURES / "release-7cf9e76/xgboost-3.2.0"
    bundle, key = folder / "signed.zip", folder / "public.pem"
    found = orchestrator.verify(bundle, key=key)
    assert found.ok
    assert any(gap.startswith("the record of what it continues") for gap in found.not_checked)
    edited = members(bundle) | {"requirements.txt": b"another==1\n"}
    assert not orchestrator.verify(packed(tmp_path / "edited.zip", edited.items()), key=key).ok


@pytest.mark.thorough
def test_every_released_zip_can_be_signed(line, tmp_path):
    released = sorted(FIXTURES.glob("*/xgboost-*/*.zip"))
    assert len(released) >= 8
    for at, bundle in enumerate(released):
        copy = shutil.copy(bundle, tmp_path / f"{at}.zip")
        orchestrator.sign(copy, line.author.private)
        assert orchestrator.verify(copy, key=line.author.public).problems == []
