"""A mutated manifest, search, signature or zip gets a verdict or an InputError.

Little of it is unpacked, and nothing is written but the output.
"""

import base64
import bz2
import io
import json
import os
import shutil
import tempfile
import zipfile
import zlib
from contextlib import chdir, contextmanager, suppress
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import orchestrator
from orchestrator import InputError, Manifest
from orchestrator.records.base import digest_of, sha256
from orchestrator.records.schema import Dataset
from orchestrator.records.search_manifest import SearchManifest
from tests.generated import FEATURES, table
from tests.keys import key_pair

pytestmark = [pytest.mark.extras, pytest.mark.thorough]

ROWS = table(120)
MOST_BYTES = 2**26
REMOVED = object()
VALUES = st.sampled_from(
    [
        *(REMOVED, None, True, 0, 1, -1, 7, 2**31, 10**30, 10**400, 0.5, -1e308),
        *("", "x", "../../x", "\0", "\ud800", "0" * 64, "9" * 5000, "nosuch://x"),
        *([], [[]], [0], ["x"], [None], {}, {"x": 1}, {"x": {}}, {"x": {"y": 1}}),
    ]
)
PLACES = st.integers(0, 2**16)
EDITS = st.lists(st.tuples(PLACES, VALUES), min_size=1, max_size=2)
SPLICES = st.lists(
    st.tuples(st.integers(-3000, 2**16), st.integers(0, 4), st.binary(max_size=4)),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def made(client, tmp_path_factory):
    """The members of a signed search's zip, whose trials continue a signed run."""
    folder = tmp_path_factory.mktemp("hostile")
    pair = key_pair(folder, "author")
    options = {"features": FEATURES, "client": client, "workers": 1, "store": folder / "store"}
    options |= {"rounds": 2, "validation": 0.2, "progress": False}
    parent = orchestrator.train(ROWS, "value", out=folder / "parent", **options)
    orchestrator.sign(parent, pair.private)
    space = {"max_depth": [1, 2], "eta": {"low": 0.1, "high": 0.5}}
    search = {"space": space, "trials": 2, "sampler": "random", "parent": parent}
    orchestrator.search(ROWS, "value", out=folder / "out", **search, **options)
    orchestrator.sign(folder / "out/search.json", pair.private)
    orchestrator.export(folder / "out/search.json", folder / "whole.zip")
    with zipfile.ZipFile(folder / "whole.zip") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return SimpleNamespace(members=members, pair=pair, whole=(folder / "whole.zip").read_bytes())


def places(value):
    """Yield each (container, key) in a JSON value, but for the long list of installed packages."""
    keys = (
        value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    )
    for key in keys:
        yield value, key
        if key != "packages":
            yield from places(value[key])


def edited(content, edits):
    value = json.loads(content)
    for at, new in edits:
        if found := list(places(value)):
            container, key = found[at % len(found)]
            if new is REMOVED:
                del container[key]
            else:
                container[key] = json.loads(json.dumps(new))
    return json.dumps(value).encode()


def resealed(content, kind):
    """Recompute every hash that a forger can, if the file can still be parsed."""
    with suppress(InputError):
        record = kind.from_json(content, "")
        body = record.plain()
        if kind is Manifest:
            own = record.result.inputs.dataset
            body["result"]["inputs"]["dataset"] = Dataset.of(own.table_schema, own.chunks).plain()
            body["result"]["run"] = Manifest.parse(body, "").result.inputs.run_id
        del body["digest"]
        return json.dumps(body | {"digest": digest_of(body)}).encode()
    return content


def spliced(content, splices):
    for at, length, new in splices:
        at %= len(content) + 1
        content = content[:at] + new + content[at + length :]
    return content


def packed(members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method) as archive:
        for name, member in members.items():
            archive.writestr(name, member)
    return content.getvalue()


@contextmanager
def unpacked_sizes():
    """Yield a list that gets the size of each piece that a decompressor returns."""
    sizes = []

    class Counting:
        def __init__(self, make, *arguments, **options):
            self.real = make(*arguments, **options)

        def __getattr__(self, name):
            return getattr(self.real, name)

        def decompress(self, *arguments, **options):
            piece = self.real.decompress(*arguments, **options)
            sizes.append(len(piece))
            return piece

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(zlib, "decompressobj", partial(Counting, zlib.decompressobj))
        patch.setattr(bz2, "BZ2Decompressor", partial(Counting, bz2.BZ2Decompressor))
        yield sizes


def survive(content, pair, target=""):
    """Give a zip to each command that reads one without a cluster."""
    name = f"b.zip{target}"
    commands = [
        lambda: orchestrator.verify(name, key=pair.public),
        lambda: orchestrator.report(name, "out/page.html", validate=False),
        lambda: orchestrator.export(name, "out/again.zip", progress=lambda _: None),
    ]
    if not target:
        commands += [
            lambda: repr(run := orchestrator.load(name)) and run.save("out/run"),
            lambda: orchestrator.predict(name, ROWS[:3]),
            lambda: orchestrator.rows(name),
            lambda: orchestrator.sign(name, pair.private),
        ]
    with tempfile.TemporaryDirectory() as top:
        (work := Path(top, "deep/er/work")).mkdir(parents=True)
        (work / "b.zip").write_bytes(content)
        with unpacked_sizes() as sizes:
            for command in commands:
                with chdir(work), suppress(InputError):
                    command()
        assert sum(sizes) < MOST_BYTES
        shutil.rmtree(work / "out", ignore_errors=True)
        assert [name for _, _, names in os.walk(top) for name in names] == ["b.zip"]


FUZZ = settings(max_examples=12)


@FUZZ
@given(edits=EDITS, seal=st.booleans())
def test_a_manifest(made, edits, seal):
    content = edited(made.members["manifest.json"], edits)
    own = {name: member for name, member in made.members.items() if name != "search.json"}
    own["manifest.json"] = resealed(content, Manifest) if seal else content
    survive(packed(own), made.pair)


@FUZZ
@given(edits=EDITS, seal=st.booleans())
def test_a_search(made, edits, seal):
    content = edited(made.members["search.json"], edits)
    changed = {"search.json": resealed(content, SearchManifest) if seal else content}
    survive(packed(made.members | changed), made.pair, "/search.json")


@FUZZ
@given(edits=EDITS, inner=st.booleans())
def test_a_signature(made, edits, inner):
    changed = {}
    for name in (name for name in made.members if "signatures/" in name):
        envelope = json.loads(made.members[name])
        payload = base64.b64encode(edited(base64.b64decode(envelope["payload"]), edits)).decode()
        changed[name] = (
            json.dumps(envelope | {"payload": payload})
            if inner
            else edited(made.members[name], edits)
        )
    survive(packed(made.members | changed), made.pair)


@FUZZ
@given(at=PLACES, edits=EDITS, splices=SPLICES, how=st.sampled_from(["fields", "bytes", "name"]))
def test_a_member(made, at, edits, splices, how):
    members = dict(made.members)
    content = members.pop(name := list(members)[at % len(members)])
    if how == "name":
        members[spliced(name.encode(), splices).decode("latin-1") or "../x"] = content
    elif how == "fields" and name.endswith(".json"):
        members[name] = edited(content, edits)
    else:
        members[name] = spliced(content, splices)
    survive(packed(members), made.pair)


@FUZZ
@given(splices=SPLICES)
def test_the_zips_own_bytes(made, splices):
    survive(spliced(made.whole, splices), made.pair)


NESTED = json.loads("[" * 300 + "]" * 300)


@pytest.mark.parametrize(
    ("path", "value"),
    [
        ("result.inputs.recipe.params.objective", REMOVED),
        ("result.inputs.recipe.params.grow_policy", REMOVED),
        ("result.inputs.recipe.params.quantile_alpha", "x"),
        ("result.inputs.recipe.split", {}),
        ("result.inputs.recipe.split.by", "nothing"),
        ("result.inputs.dataset.schema.several_labels", True),
        ("result.model.rounds", 2**31),
        ("result.model.start_margin", []),
        ("result.rows", {}),
        ("provenance.store", "\0"),
        ("provenance.store", "nosuch://x"),
        pytest.param("provenance.workflow.params", {"x": {"\ud800": ""}}, id="surrogate"),
        pytest.param("provenance.workflow.params", {"x": NESTED}, id="nested"),
        pytest.param("provenance.resumed_from", 10**400, id="huge"),
    ],
)
def test_a_resealed_manifest_that_no_run_has_is_refused(made, path, value, tmp_path):
    section = body = json.loads(made.members["manifest.json"])
    *steps, key = path.split(".")
    for step in steps:
        section = section[step]
    section[key] = value
    if value is REMOVED:
        del section[key]
    (tmp_path / "manifest.json").write_bytes(resealed(json.dumps(body).encode(), Manifest))
    with pytest.raises(InputError, match=r"cannot be used|is not a manifest|cannot exist"):
        orchestrator.verify(tmp_path)


@pytest.mark.parametrize("content", [b"[", b"{}", b'{"edges": [{}], "categories": []}'])
def test_bins_that_are_none_though_the_manifest_names_them(made, content):
    body = json.loads(made.members["manifest.json"])
    body["result"]["bins"] = digest = sha256(content)
    manifest = resealed(json.dumps(body).encode(), Manifest)
    changed = {"manifest.json": manifest, f"store/bins/{digest}.json": content}
    survive(packed(made.members | changed), made.pair)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_member_that_unpacks_to_more_than_it_says(made, method):
    with zipfile.ZipFile(content := io.BytesIO(), "w", method, compresslevel=1) as archive:
        with archive.open("manifest.json", "w") as member:
            for _ in range(MOST_BYTES // 2**20 + 1):
                member.write(bytes(2**20))
        archive.getinfo("manifest.json").file_size = 100
    survive(content.getvalue(), made.pair)
