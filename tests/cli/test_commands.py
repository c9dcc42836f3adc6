import getpass
import json
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

from orchestrator.cli import entry, options
from tests.generated import table

WORKFLOW = """
data: {path: rows.csv, label: yes, features: [x, tree, shop], id: month}
validation: {fraction: 0.2, by: month}
params: {objective: "binary:logistic", max_depth: 3}
rounds: 3
"""
REVIEWS = ("validate", "report", "diff")


@pytest.fixture
def cli(client, tmp_path, monkeypatch, capsys):
    """The command line in this process, on the shared cluster. Gives code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/flow.yaml").write_text(WORKFLOW)
    table(1_000).to_csv(tmp_path / "project/rows.csv", index=False)
    # What main() does to a process of its own would outlast the test here.
    for module, name in (
        (signal, "signal"),
        (entry, "cool_down"),
        (options, "warm_up"),
    ):
        monkeypatch.setattr(module, name, lambda *_, **__: None)
    monkeypatch.setattr(entry, "_take_over_process", lambda: None)

    def run(line, *more):
        arguments = [*line.split(), *more]
        if (
            arguments[0] in ("train", "replay", "evaluate", "audit", "cv", "search", *REVIEWS)
            and "--scheduler" not in arguments
        ):
            arguments += ["--scheduler", client.scheduler.address, "--workers", "2"]
        monkeypatch.setattr(sys, "argv", ["orchestrator", *arguments])
        with pytest.raises(SystemExit) as exited:
            entry.main()
        return exited.value.code, *capsys.readouterr()

    return run


def test_from_a_workflow_to_predictions(cli, tmp_path):
    code, out, err = cli(
        "train project/flow.yaml --set params.eta=0.5 --tag ticket=A=1 --out run --json"
    )
    trained = json.loads(out)
    assert code == 0
    assert "Training 3/3" in err
    expected = {"guarantee": "portable", "rows": 1_000, "ranks": 2, "rounds": 3, "repairs": []}
    assert trained.items() >= (expected | {"cached": False, "resumed_from": None}).items()
    manifest = json.loads((tmp_path / "run/manifest.json").read_text())
    assert manifest["result"]["inputs"]["recipe"]["params"]["eta"] == 0.5
    assert manifest["result"]["metrics"] == trained["metrics"]
    assert manifest["provenance"]["tags"] == {"ticket": "A=1"}
    assert manifest["provenance"]["store"] == str(tmp_path / ".orchestrator")

    code, out, _ = cli("replay run/manifest.json --json")
    same = {"identical": True, "model": trained["model"], "first_difference": None}
    assert (code, json.loads(out).items() >= same.items()) == (0, True)
    assert cli("verify run --expect", trained["manifest"])[0] == 0
    assert cli("verify run --expect", "0" * 64)[0] == 1
    assert cli("predict run/manifest.json project/rows.csv --out p.csv")[0] == 0
    assert list(pd.read_csv("p.csv")) == ["month", "prediction", "probability_0", "probability_1"]
    line = "predict run project/rows.csv --out scores/ --carry kind --reasons 1 --json"
    assert json.loads(cli(line)[1])["rows"] == 1_000
    assert list(pd.read_parquet("scores").columns[[1, -2]]) == ["kind", "reason_1"]
    code, out, _ = cli("evaluate run project/rows.csv --metric auc --json")
    assert json.loads(out)["metrics"]["auc"] > 0.7

    table(1_000, 1).to_csv("other.csv", index=False)
    code, out, _ = cli("replay run --data other.csv")
    assert code == 1
    assert "first difference is in round 0" in out
    assert "Changed data" in out


def test_from_data_and_flags(cli):
    code, out, _ = cli(
        "train project/rows.csv --label count --rounds 2 --param objective=count:poisson "
        "--set data.features=[x] --out run"
    )
    assert code == 0
    assert "poisson-nloglik" in out


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("train project/rows.csv --out run", 2, "--label is needed"),
        ("train project/none.yaml --out run", 2, "cannot read the workflow"),
        ("train project/flow.yaml --set round=3 --out run", 2, 'Did you mean "rounds"?'),
        ("train project/flow.yaml --out project/rows.csv", 2, "is a file"),
        ("train project/rows.csv --label [red]\x1b[2J --out run", 2, r'"[red]\x1b[2J"'),
        ("train project/flow.yaml --store project/rows.csv --out run", 3, "Cannot write"),
        ("train project/flow.yaml --device cuda --out run", 3, "gpu extra"),
        (
            "train project/flow.yaml --scheduler nosuch://x --out run",
            3,
            "Cannot reach the scheduler",
        ),
        ("replay project", 2, "there is no manifest"),
        ("replay project/rows.csv", 2, "is not a manifest"),
        ("gc", 2, "There is no store"),
    ],
)
def test_an_expected_error_is_one_line_and_an_exit_code(line, code, message, cli):
    found, out, err = cli(line, "--json")
    (error,) = [text for text in err.splitlines() if text.startswith("Error: ")]
    assert (found, json.loads(out)["exit_code"]) == (code, code)
    assert message in error
    assert err.endswith(error + "\n")


def test_help_loads_neither_dask_nor_xgboost():
    line = [sys.executable, "-X", "importtime", "-m", "orchestrator", "train", "--help"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {
        row.rpartition("|")[2].strip().partition(".")[0] for row in done.stderr.splitlines()
    }
    assert "--workers" in done.stdout
    assert "typer" in imported
    assert not imported & {"dask", "distributed", "xgboost", "numpy"}


@pytest.mark.thorough
def test_a_review_from_the_command_line(cli):
    model = json.loads(cli("train project/flow.yaml --out a --json")[1])["model"]
    assert cli("train project/flow.yaml --param max_depth=2 --out b")[0] == 0
    assert cli("export a --out a.zip")[0] == 0
    code, out, _ = cli("audit a.zip --rounds 0,2 --json")
    expected = {"identical": True, "model": model, "first_difference": None, "audited": [0, 2]}
    assert (code, json.loads(out).items() >= expected.items()) == (0, True)
    assert cli("audit a --rounds 3")[0] == cli("audit a --rounds 1;2")[0] == 2
    assert cli("diff a a.zip")[0] == 0
    code, out, _ = cli("diff a b")
    assert (code, "max_depth" in out) == (1, True)
    assert cli("report a --out a.html --no-validate")[0] == 0
    first = json.loads(cli("show --json")[1])["runs"][0]["run"]
    assert model in cli("show", first[:8])[1]


@pytest.mark.thorough
def test_folds_and_a_search_from_the_command_line(cli):
    code, out, _ = cli("cv project/flow.yaml --folds 2 --json")
    folds = json.loads(out)["folds"]
    assert (code, len(folds), list(folds[0]["metrics"])) == (0, 2, ["train", "validation"])
    assert json.loads(cli("replay --json", folds[1]["manifest"])[1])["model"] == folds[1]["model"]
    assert "mean" in cli("cv project/flow.yaml --folds 2 --out folds")[1]
    assert list(pd.read_parquet("folds/predictions.parquet"))[:4] == [
        "row",
        "month",
        "fold",
        "prediction",
    ]
    space = "--set search.space.eta=[0.01,0.5] --set search.sampler=grid"
    found = json.loads(cli(f"search project/flow.yaml {space} --out best --json")[1])
    assert found["best"]["params"] == {"eta": 0.5}
    assert found["model"] in cli("replay", found["manifest"])[1]
    assert "wins, with logloss" in cli(f"search project/flow.yaml {space}")[1]


def test_a_bug_is_not_mistaken_for_a_verdict(cli, monkeypatch):
    monkeypatch.setattr(entry, "app", lambda **_: 1 / 0)
    code, _, err = cli("ls")
    assert (code, "Traceback" in err) == (4, True)


@pytest.mark.exactness  # so that it runs on each Typer
@pytest.mark.parametrize("line", ["--help", "cv --help", "export --help"])
def test_help_shows_no_value_after_a_flag(line, cli):
    code, out, _ = cli(line)
    assert (code, "--help" in out, "bool" in out.lower()) == (0, True, False)


def test_a_command_in_this_process_leaves_its_hooks_alone(cli):
    hook = sys.unraisablehook
    cli("--version")
    assert sys.unraisablehook is hook


def test_ls_tells_runs_apart_and_show_gives_the_review(cli):
    train = "train project/flow.yaml --out run --tag month=may --tag"
    assert cli(train, "note=[red]\x1b[31m杉", "--set", "review.owner=Risk: team #2")[0] == 0
    assert re.search(r"^owner +Risk: team #2$", cli("show run")[1], re.MULTILINE)
    assert cli(train, "month=june")[0] == 0
    (listed,) = json.loads(cli("ls --json")[1])["runs"]
    assert (listed["label"], listed["user"]) == ("yes", getpass.getuser())
    assert listed["tags"] == {"month": "may, june", "note": "[red]\x1b[31m杉"}
    head, line = cli("ls")[1].splitlines()
    assert line[head.index("tags") :] == r"month=may, june  note=[red]\x1b[31m杉"
    assert line[head.index("label") :].startswith("yes ")
    assert line[head.index("finished") :].startswith(listed["finished"][:10])


@pytest.mark.slow
def test_validating_and_comparing_on_one_table(cli):
    metrics = "params.eval_metric=[ks, gini, brier]"
    trained = json.loads(cli("train project/flow.yaml --out a --json --set", metrics)[1])
    assert cli("train project/flow.yaml --out b --rounds 1 --set validation.seed=1")[0] == 0
    code, out, _ = cli("validate a --by tree --json")
    figures = json.loads(out)
    assert (code, list(figures["segments"])) == (0, ["tree"])
    ks = figures["sets"]["validation"]["metrics"]["ks"]["value"]
    assert ks == pytest.approx(trained["metrics"]["validation"]["ks"])
    reported = json.loads(cli("report a --out a.html --by tree --json")[1])
    assert (reported["validation"], reported["page"][-7:]) == (figures, "/a.html")
    assert not json.loads(cli("report a --out a.html --no-validate --json")[1]).get("validation")
    code, out, _ = cli("diff a b --data project/rows.csv --metric brier --json")
    found = json.loads(out)
    assert (code, list(found["other_rows"])) == (1, ["validation"])
    scored = json.loads(cli("evaluate a project/rows.csv --metric brier --json")[1])
    assert found["comparison"]["metrics"][0]["a"]["value"] == scored["metrics"]["brier"]
    for line, message in {
        "validate a --by tre": 'Did you mean "tree"',
        "validate a --device cuda": "No such option",
        "diff a b --device cpu": "No such option",
        "diff a b --metric auc": "of no use without data",
        "diff a b --data project/rows.csv --metric gino": 'Did you mean "gini"',
        "report a --out a.html --no-validate --by tree": "of no use",
    }.items():
        code, _, err = cli(line)
        assert (code, message in err) == (2, True), err


def test_a_driver_leaves_the_compiler_to_its_workers(tmp_path):
    program = f"""
import sys, numpy, orchestrator
rows = numpy.random.default_rng(0).normal(size=(500, 3))
orchestrator.train(rows, rows[:, 0], rounds=2, validation=0.2, store={str(tmp_path)!r})
print("distributed" in sys.modules, "numba" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "True False\n"


def test_what_only_verifies_or_exports_a_run_loads_no_cluster_and_no_compiler():
    program = "import sys; from orchestrator import export, verify; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "orchestrator.store.chunks" in loaded
    assert {"distributed", "numba"}.isdisjoint(loaded)
