"""The commands, as whole processes beside scripts."""

import json
import subprocess
import sys

from benchmarks.ratios import by_hand
from benchmarks.ratios.pairs import Pair

PANDAS = "pandas and XGBoost"
SKLEARN = "pandas, XGBoost and scikit-learn"


def _python(*line):
    subprocess.run([sys.executable, *map(str, line)], check=True, capture_output=True)


def pairs(table):
    def pair(title, peer, ours, theirs, target=None):
        """`ours` and `theirs` make the arguments anew for each call."""
        return Pair(
            f"`orchestrator {title}",
            peer,
            lambda: _python("-m", "orchestrator", *ours()),
            lambda: _python(by_hand.__file__, *theirs()),
            target,
        )

    def workflow(source, rounds=by_hand.TUNING_ROUNDS, **more):
        keys = {"data": {"path": str(source), "label": "label"}, "params": by_hand.PARAMS}
        (path := table.new(".yaml")).write_text(json.dumps(keys | {"rounds": rounds} | more))
        return [path, "--store", table.new(), "--out", table.new()]

    def training(source):
        return lambda: ["train", source(), table.new(".ubj")]

    def predicting(source, suffix):
        return (
            lambda: ["predict", table.run, source(), "--out", table.new(suffix)],
            lambda: ["predict", source(), table.model, table.new(suffix)],
        )

    def of_run(command, *flags, out=None):
        return lambda: [command, table.run, *flags, *(["--out", table.new(out)] if out else [])]

    def with_model(script):
        return lambda: [script, table.csv, table.model]

    csv, parquet, fifth = lambda: table.csv, lambda: table.parquet, {"fraction": 0.2}
    grid = {"space": by_hand.SPACE, "sampler": "grid", "pruning": False}
    for name, source, target in (("CSV", csv, 0.9), ("Parquet", parquet, None)):
        yield pair(
            f"train`, from {name}",
            PANDAS,
            lambda source=source: ["train", *workflow(source(), by_hand.ROUNDS, validation=fifth)],
            training(source),
            target,
        )
    yield pair("predict`, CSV to CSV", PANDAS, *predicting(csv, ".csv"), 0.8)
    yield pair("predict`, Parquet to Parquet", PANDAS, *predicting(parquet, ".parquet"))
    yield pair(
        "evaluate`",
        SKLEARN,
        lambda: ["evaluate", table.run, table.csv, "--metric", "auc"],
        with_model("evaluate"),
        1,
    )
    yield pair("cv`", "`xgboost.cv`", lambda: ["cv", *workflow(csv())], lambda: ["cv", csv()])
    yield pair(
        "search`",
        "Optuna and XGBoost",
        lambda: ["search", *workflow(csv(), validation=fifth, search=grid)],
        lambda: ["search", csv()],
    )
    yield pair("replay`", "Training again", of_run("replay"), training(csv))
    yield pair("audit`", "Training again", of_run("audit"), training(csv))
    yield pair("validate`", SKLEARN, of_run("validate"), with_model("validate"))
    yield pair("report`", SKLEARN, of_run("report", out=".html"), with_model("validate"))
    yield pair("show`", "`describe`", lambda: ["show", csv()], lambda: ["show", csv()])
    yield pair(
        "rows`",
        "pandas",
        of_run("rows", out=".parquet"),
        lambda: ["write", csv(), table.new(".parquet")],
    )
    yield pair(
        "export`",
        "`zipfile`",
        of_run("export", out=".zip"),
        lambda: ["export", csv(), table.model, table.new(".zip")],
    )
    for title, line in {
        "export` to ONNX": of_run("export", out=".onnx"),
        "verify`": of_run("verify"),
        "diff`": lambda: ["diff", table.run, table.run],
    }.items():
        yield pair(title, "Loading the model", line, lambda: ["load", table.model])
