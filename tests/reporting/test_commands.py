"""The commands under "Check it yourself", taken from the page and run as it says."""

import json
import os
import re
import shutil
import subprocess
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
WORDS = 'orchestrator() { printf "%s\\0" "$@"; }; '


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
    return train(validation=LATER[:100], holdouts={"next year": LATER}, out=home / "the run")


@pytest.fixture(scope="module")
def search(home):
    space = {"max_depth": [1, 2]}
    return orchestrator.search(
        FRAME, "value", validation=0.3, space=space, sampler="grid", store=home / "s", **OPTIONS
    )


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Write a page, and run its commands. Gives the page's text, and each command's output."""

    def run_commands(subject, kept=None, names=None, only="", added="", **options):
        verdict = orchestrator.report(subject, tmp_path / "r.html", **options)
        html = (tmp_path / "r.html").read_text().partition("Run these in")[2]
        outputs, words = {}, unescape(re.sub("<.*?>", "", html))
        monkeypatch.setenv("RUN", str(kept or subject))
        for kind, escaped in re.findall(r'<pre class="(\w+)"><code>(.*?)</code>', html, re.S):
            block = unescape(escaped)
            if only not in block:
                continue
            if "--recorded-packages" in block and not options.get("by"):
                continue  # it starts a cluster of its own, so one test runs it
            if kind == "python":
                printed = []
                exec(block, {"__name__": "__main__", "print": printed.append, **(names or {})})
                assert getattr(printed[0], "identical", True), printed
                outputs[re.search(r"orchestrator\.(\w+)", block)[1]] = printed[0].summary()
            else:
                outputs.setdefault(*in_this_process(f"{block} {added}"))
        if verdict.validation and not only:
            assert json.dumps(outputs["validate"]) == json.dumps(verdict.validation.summary())
        return words, outputs

    return run_commands


def in_this_process(line):
    """Let a shell split the line, and give its words to the command line."""
    arguments = os.fsdecode(subprocess.check_output(["bash", "-uc", WORDS + line])).split("\0")[:-1]
    done = CliRunner().invoke(app, [*arguments, "--json"])
    assert done.exit_code == 0, (line, done.output, done.exception)
    return arguments[0], json.loads(done.stdout)


def test_a_signed_folder(check, run, home, tmp_path, monkeypatch):
    pair = key_pair(tmp_path, "team")
    orchestrator.sign(home / "the run", pair.private)
    monkeypatch.setenv("PUBLIC_KEY", str(pair.public))
    words, found = check(home / "the run", independent=True, by=["month", "x"])
    assert 'orchestrator verify "$RUN" --key "$PUBLIC_KEY"' in words
    assert "--recorded-packages" in words
    assert found["audit"]["independent"]
    assert found["replay"]["model"] == run.digest


def test_a_run_that_was_saved_after_its_page_was_written(check, train, home, tmp_path):
    train(rounds=1)
    cached = train(rounds=1, tags={"asked": "twice"})
    orchestrator.report(cached, tmp_path / "pages/r.html", validate=False)
    assert os.listdir(tmp_path / "pages") == ["r.html"]
    cached.save(tmp_path / "saved")
    _, found = check(cached, tmp_path / "saved", validate=False)
    assert found["verify"]["manifest"] == cached.manifest.digest


def test_a_search(check, search, tmp_path):
    search.save(tmp_path / "saved")
    _, found = check(search, tmp_path / "saved", independent=True)
    assert (found["verify"]["manifest"], found["replay"]["trials"]) == (search.manifest.digest, 2)
    assert found["audit"]["recorded_model"] == search.best.digest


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
        _, found = check(copy, copy.parent)
        assert (found["verify"]["manifest"], found["replay"]["trials"]) == (exported.search, 2)
        assert orchestrator.verify(winner).manifest == search.best.manifest.digest
        _, found = check(
            orchestrator.load(copy.parent), copy.parent, validate=False, only="--expect"
        )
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


def test_tables_that_are_read_otherwise_and_names_that_a_shell_would_run(
    check, train, tmp_path, monkeypatch
):
    name = "$(false) `false`\N{NO-BREAK SPACE}'26"
    orchestrator.export(train(holdouts={name: LATER}), zipped := tmp_path / "m.zip", data=False)
    for variable, frame in (("DATA", FRAME), ("HOLDOUT_1", LATER)):
        frame.to_csv(tmp_path / f"{variable}.csv", index=False, sep="|")
        monkeypatch.setenv(variable, str(tmp_path / f"{variable}.csv"))
    tables = {"data": FRAME, "holdouts": {name: LATER}}
    _, found = check(zipped, only="--data", added="""--set 'separator="|"'""", **tables)
    assert list(found["validate"]["sets"]) == ["train", name]


def test_a_holdout_that_no_flag_can_name_is_given_in_python(check, train, tmp_path, monkeypatch):
    orchestrator.export(train(holdouts={"a=b": LATER}), zipped := tmp_path / "m.zip", data=False)
    for variable, frame in (("DATA", FRAME), ("HOLDOUT_1", LATER)):
        frame.to_parquet(tmp_path / f"{variable}.parquet")
        monkeypatch.setenv(variable, str(tmp_path / f"{variable}.parquet"))
    _, found = check(zipped, only="validate")
    assert list(found["validate"]["sets"]) == ["train", "a=b"]


def test_a_parents_objective_is_passed_to_the_replay_alone(check, train, tmp_path):
    train(parent=train(objective=own_code.squared), out=tmp_path / "child")
    names = {"objective": own_code.squared}
    words, found = check(tmp_path / "child", names=names, validate=False, independent=True)
    assert "runs the objective tests.own_code:squared" in words
    assert found["replay"]["parents"] == 1
    assert found["audit"]["independent"]


def scaled(label, margin, factor=1.0):
    return factor * (margin - label), label * 0 + 1


class Scaled:
    def __init__(self, factor):
        self.factor = factor

    def __call__(self, label, margin):
        return scaled(label, margin, self.factor)


@pytest.mark.parametrize("objective", [partial(scaled, factor=0.5), Scaled(0.5)])
def test_a_partial_or_an_instance_is_passed_in_python(check, train, tmp_path, objective):
    run = train(objective=objective, out=tmp_path / "run")
    words, found = check(tmp_path / "run", names={"objective": objective}, validate=False)
    assert "orchestrator replay" not in words
    assert found["replay"]["model"] == run.digest


def test_no_key_is_asked_for_if_only_a_parent_is_signed(check, train, tmp_path):
    train(out=tmp_path / "parent")
    orchestrator.sign(tmp_path / "parent", key_pair(tmp_path, "team").private)
    train(parent=tmp_path / "parent", out=tmp_path / "child")
    orchestrator.export(tmp_path / "child", zipped := tmp_path / "child.zip")
    (signature,) = orchestrator.verify(zipped).signatures
    assert signature.parent
    words, _ = check(zipped, validate=False, only="verify")
    assert "PUBLIC_KEY" not in words


def test_a_function_that_no_import_gives_is_passed_in_python(check, train, tmp_path):
    def in_a_cell(label, margin):
        return margin - label, label * 0 + 1

    in_a_cell.__module__, in_a_cell.__qualname__ = "__main__", "in_a_cell"
    run = train(objective=in_a_cell, metric=own_code.close, out=tmp_path / "run")
    words, found = check(tmp_path / "run", names={"objective": in_a_cell, "metric": own_code.close})
    assert "assign it to objective" in words
    assert found["replay"]["model"] == run.digest
    train(parent=run, objective=own_code.squared, out=tmp_path / "child")
    names = {"objective": own_code.squared}
    words, found = check(tmp_path / "child", names=names, validate=False, only="replay")
    assert "leaves out the runs that this one continues" in words
    assert found["replay"]["parents"] == 0


def test_a_urls_secret_is_not_on_the_page(run, tmp_path):
    orchestrator.export(run, url := "memory://team:hunter2@bucket/run.zip")
    orchestrator.report(url, tmp_path / "r.html", validate=False)
    assert "hunter2" not in (tmp_path / "r.html").read_text()
