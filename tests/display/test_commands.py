"""The commands under "Check it yourself", taken from the page and run as it says."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from functools import partial
from html import unescape
from pathlib import Path

import pytest
from typer.testing import CliRunner

import orchestrator
from orchestrator.cli.entry import app
from orchestrator.cluster.local import persistent
from tests import own_code
from tests.generated import table
from tests.keys import key_pair

pytestmark = pytest.mark.slow

FRAME = table(400)[["x", "steps", "month", "value"]]
LATER = table(200, seed=3)[FRAME.columns]
OPTIONS = {"keep": ["month"], "review": {"by": "month"}, "rounds": 2, "progress": False}
WORDS = 'orchestrator() { printf "%s\\0" "${PYTHONPATH-}" "$@"; }; '


@pytest.fixture(scope="module", autouse=True)
def one_worker(client):
    """The commands name no cluster, so they get one worker of the shared one."""
    from orchestrator.api.arguments import options
    from orchestrator.cli import options as flags

    placement = options.Placement
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(persistent, "users_client", lambda: client)
        patch.setattr(options, "Placement", lambda **given: placement(**given | {"workers": 1}))
        patch.setattr(flags, "warm_up", lambda **_: None)
        yield


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("it's here")


@pytest.fixture(scope="module")
def train(home):
    return partial(orchestrator.train, FRAME, "value", store=home / "the store", **OPTIONS)


@pytest.fixture(scope="module")
def run(train, home):
    return train(validation=LATER[:100], holdouts={"next year": LATER}, out=home / "-run")


@pytest.fixture(scope="module")
def search(home):
    space = {"max_depth": [1, 2]}
    return orchestrator.search(
        FRAME, "value", validation=0.3, space=space, sampler="grid", store=home / "s", **OPTIONS
    )


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Write a page, and run its commands. Gives the page's text, and each command's output."""

    def run_commands(subject, page=tmp_path / "pages/r.html", names=None, only="", **options):
        verdict = orchestrator.report(subject, page, **options)
        html = page.read_text().partition("Run these in the folder")[2]
        outputs, words = {}, unescape(re.sub("<.*?>", "", html))
        with monkeypatch.context() as patch:
            patch.chdir(unescape(re.search("<code>(.*?)</code>", html)[1]))
            for kind, block in re.findall(r'<pre class="(\w+)"><code>(.*?)</code>', html, re.S):
                if only not in (block := unescape(block)):
                    continue
                if "--recorded-packages" in block and not options.get("by"):
                    continue  # it starts a cluster of its own, so one test runs it
                if kind == "python":
                    printed = []
                    exec(block, {"__name__": "__main__", "print": printed.append, **(names or {})})
                    assert getattr(printed[0], "identical", True), printed
                    outputs[re.search(r"orchestrator\.(\w+)", block)[1]] = printed[0].summary()
                else:
                    name, output = in_this_process(block, patch)
                    outputs.setdefault(name, output)
        if verdict.validation and not only:
            assert json.dumps(outputs["validate"]) == json.dumps(verdict.validation.summary())
        return words, outputs

    return run_commands


def in_this_process(line, patch):
    """Let a shell split the line, and give its words to the command line."""
    printed = subprocess.check_output(["bash", "-uc", "unset PYTHONPATH; " + WORDS + line])
    folders, *arguments = os.fsdecode(printed).split("\0")[:-1]
    for folder in filter(None, folders.split(os.pathsep)):
        patch.syspath_prepend(os.path.abspath(folder))
    done = CliRunner().invoke(app, [*arguments, "--json"])
    assert done.exit_code == 0, (line, done.output, done.exception)
    return arguments[0], json.loads(done.stdout)


def test_a_signed_folder_whose_name_is_like_a_flag(check, run, home, tmp_path, monkeypatch):
    pair = key_pair(tmp_path, "team")
    orchestrator.sign(home / "-run", pair.private)
    monkeypatch.setenv("PUBLIC_KEY", str(pair.public))
    words, found = check(home / "-run", home / "r.html", independent=True, by=["month", "x"])
    assert "orchestrator verify ./-run/manifest.json --key" in words
    assert "--recorded-packages" in words
    assert found["audit"]["independent"]
    assert found["replay"]["model"] == run.digest


def test_a_renamed_manifest_with_its_store_elsewhere(check, run, home, tmp_path):
    shutil.copy(home / "-run/manifest.json", file := tmp_path / "may\N{NO-BREAK SPACE}'26.json")
    shutil.copytree(home / "the store", tmp_path / "~copy")
    words, _ = check(file, tmp_path / "r.html", store=tmp_path / "~copy", only="verify")
    assert "--store './~copy'" in words


def test_runs_that_are_only_in_the_store(check, train, home):
    first, again = train(rounds=1), train(rounds=1, tags={"asked": "twice"})
    folds = orchestrator.cv(FRAME, "value", folds=2, store=home / "the store", **OPTIONS).folds
    for each in (first, again, folds[1]):
        _, found = check(each, validate=False, only="" if each is again else "verify")
        assert found["verify"]["manifest"] == each.manifest.digest
    id = first.manifest.result.run[:8]
    assert check(id, store=home / "the store", validate=False, only="verify")[1]["verify"]["ok"]


def test_a_run_whose_folder_now_holds_another(check, train, tmp_path):
    replaced = train(rounds=1, out=tmp_path / "out")
    train(rounds=2, out=tmp_path / "out")
    _, found = check(replaced, validate=False, only="verify")
    assert found["verify"]["model"] == replaced.digest


def test_an_unsaved_search(check, search):
    words, found = check(search, independent=True)
    assert "It had not been saved" in words
    assert (found["verify"]["manifest"], found["replay"]["trials"]) == (search.manifest.digest, 2)


def test_an_exported_search_is_a_search_with_its_signatures(check, search, tmp_path, monkeypatch):
    author, validator = key_pair(tmp_path, "author"), key_pair(tmp_path, "validator")
    search.save(tmp_path / "saved")
    orchestrator.sign(tmp_path / "saved/search.json", author.private)
    exported = orchestrator.export(search, zipped := tmp_path / "search.zip")
    assert (exported.search, exported.trials) == (search.manifest.digest, 2)
    assert exported.manifest == search.best.manifest.digest
    assert orchestrator.verify(zipped, expect=exported.manifest).ok
    orchestrator.sign(zipped / "search.json", validator.private)
    orchestrator.export(zipped / "search.json", tmp_path / "copy.zip")
    copy = tmp_path / "copy.zip/search.json"
    orchestrator.export(tmp_path / "saved", winner := tmp_path / "winner.zip")
    shutil.rmtree(tmp_path / "saved")
    store = Path(search.manifest.provenance.store)
    store.rename(tmp_path / "away")
    try:
        assert orchestrator.verify(copy, key=[author.public, validator.public]).ok
        monkeypatch.setenv("PUBLIC_KEY", str(author.public))
        _, found = check(copy)
        assert (found["verify"]["manifest"], found["replay"]["trials"]) == (exported.search, 2)
        assert orchestrator.verify(winner).manifest == search.best.manifest.digest
        _, found = check(orchestrator.load(copy.parent), validate=False, only="--expect")
        assert found["verify"]["manifest"] == search.best.manifest.digest
    finally:
        (tmp_path / "away").rename(store)


def test_a_damaged_trial_in_a_zip_is_found_and_not_passed_on(search, tmp_path):
    orchestrator.export(search, sound := tmp_path / "sound.zip")
    loser = 1 - search.manifest.result.best
    model = search.runs[loser].manifest.result.model.sha256
    with zipfile.ZipFile(sound) as old, zipfile.ZipFile(bad := tmp_path / "bad.zip", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name) + b" " * (model in name))
    problem = f"model: the file of trial {loser} is not the recorded one."
    assert orchestrator.verify(bad / "search.json").problems == [problem]
    with pytest.raises(orchestrator.DamagedError, match=f"trial {loser}"):
        orchestrator.export(bad / "search.json", tmp_path / "copy.zip")


def test_a_zip_without_rows_asks_for_its_tables(check, run, tmp_path, monkeypatch):
    orchestrator.export(run, zipped := tmp_path / "model only.zip", data=False)
    tables = {"DATA": FRAME, "VALIDATION": LATER[:100], "HOLDOUT_1": LATER}
    for variable, frame in tables.items():
        frame.to_csv(file := tmp_path / f"{variable} rows.csv", index=False)
        monkeypatch.setenv(variable, str(file))
    words, found = check(zipped, only="--data")
    assert 'HOLDOUT_1 to the path of holdout "next year"' in words
    assert list(found["validate"]["sets"]) == ["train", "validation", "next year"]


def test_given_tables_are_read_as_they_were_for_the_page(check, train, tmp_path):
    orchestrator.export(train(holdouts={"h": LATER}), zipped := tmp_path / "m.zip", data=False)
    for name, frame in (("-rows", FRAME), ("later", LATER)):
        frame.to_csv(tmp_path / f"{name}.csv", index=False, sep="|", na_rep="void")
    given = {"data": tmp_path / "-rows.csv", "holdouts": {"h": tmp_path / "later.csv"}}
    words, _ = check(zipped, tmp_path / "r.html", separator="|", missing=["void"], **given)
    assert "--data ./-rows.csv --holdout h=later.csv" in words


def test_a_parents_objective_is_imported_from_where_it_lies(check, train, tmp_path, monkeypatch):
    (tmp_path / "code").mkdir()
    (tmp_path / "code/losses_of_may.py").write_text("def f(y, m):\n    return m - y, y * 0 + 1\n")
    with monkeypatch.context() as patch:
        patch.syspath_prepend(tmp_path / "code")
        parent = train(objective=__import__("losses_of_may").f)
    report = orchestrator.report

    def then_forget(*given, **options):
        verdict = report(*given, **options)
        del sys.modules["losses_of_may"]
        return verdict

    monkeypatch.setattr(orchestrator, "report", then_forget)
    words, found = check(train(parent=parent), validate=False, only="replay")
    assert "PYTHONPATH=../code orchestrator replay" in words
    assert found["replay"]["parents"] == 1


def test_functions_that_no_import_gives_are_passed_in_python(check, train):
    def in_a_cell(label, margin):
        return margin - label, label * 0 + 1

    in_a_cell.__module__, in_a_cell.__qualname__ = "__main__", "in_a_cell"
    names = {"in_a_cell": in_a_cell, "close": partial(own_code.close)}
    run = train(objective=in_a_cell, metric=names["close"])
    words, found = check(run, names=names)
    assert "define it as in_a_cell" in words
    assert found["replay"]["model"] == run.digest


def test_a_urls_secret_is_not_on_the_page(run, tmp_path):
    orchestrator.export(run, url := "memory://team:hunter2@bucket/run.zip")
    orchestrator.report(url, tmp_path / "r.html", validate=False)
    assert "hunter2" not in (page := (tmp_path / "r.html").read_text())
    assert "orchestrator replay memory://bucket/run.zip" in page
    assert "Add your own credentials" in page
