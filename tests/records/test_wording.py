"""Messages in Python's terms: every one in the source, and the text that must stay as it is."""

import ast
import re
from pathlib import Path

import pytest

import orchestrator
from orchestrator.api.estimators.parameters import ESTIMATOR
from orchestrator.records import wording
from orchestrator.records.wording import COMMAND_LINE, Caller, in_python

PACKAGE = Path(orchestrator.__file__).parent
NOT_FOR_PYTHON = ("cli/", "reporting/", "records/wording.py", "api/estimators/parameters.py")
"""The command line's own messages, the report's page, and the tables of words."""
OF_DASK = re.compile("Dask a --local-directory|another --host or --contact-address")
NOT_PYTHON = re.compile(
    r"(?<![\w-])--[a-z]|`orchestrator |\b(same|the|this) command\b|\bls\b|\bnull\b"
    r"|(?<![\w./\"`])(data|params|pinned|review|search|validation)\.(?!json)[a-z]"
    r"|\{[a-z]+: |\bIn Python|\bin Python"
)


def sentences():
    """Yield the place and the text of each string of several words, but for docstrings."""
    for path in sorted(PACKAGE.rglob("*.py")):
        name = path.relative_to(PACKAGE).as_posix()
        if name.startswith(NOT_FOR_PYTHON):
            continue
        inner = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
                inner.add(node.value)
            elif isinstance(node, ast.JoinedStr):
                inner.update(node.values)
                parts = (getattr(part, "value", None) for part in node.values)
                text = "".join(part if isinstance(part, str) else "X" for part in parts)
                yield f"{name}:{node.lineno}", text
            elif isinstance(node, ast.Constant) and node not in inner:
                yield f"{name}:{node.lineno}", str(node.value)


@pytest.fixture(scope="module")
def messages():
    return {(place, text) for place, text in sentences() if " " in text}


def test_no_message_names_a_flag_a_command_or_a_key_in_python(messages):
    """If this fails, add the new name to the tables in records/wording.py."""
    named = [(place, text) for place, text in messages if NOT_PYTHON.search(text)]
    assert len(named) > 100
    worded = ((place, OF_DASK.sub("", in_python(text))) for place, text in named)
    assert sorted(each for each in worded if NOT_PYTHON.search(each[1])) == []


def test_each_listed_phrase_is_in_some_message(messages):
    source = "\n".join(text for _, text in messages)
    phrases = [*wording._COMMANDS, *wording._YAML, *wording._PLACEMENT, *ESTIMATOR.words]
    phrases = [re.sub("the (objective|metric),", "the X,", each) for each in phrases]
    assert [each for each in phrases if each.rstrip("=: ") not in source] == []


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("List it under data.id or data.drop.", "List it under id= or drop=."),
        ("data.weight: all are zero.", "weight: all are zero."),
        ("The workflow: data.filter.0.1 is odd.", "filter[0][1] is odd."),
        ("search.space.eta takes a list.", 'space["eta"] takes a list.'),
        ("Set params.objective, or search.folds.", 'Set params["objective"], or folds=.'),
        ("holdouts.q1: 3 rows", 'holdouts["q1"]: 3 rows'),
        ("/a/b.csv lacks it (data.id).", "/a/b.csv lacks it (id=)."),
        ("Raise --tracker-timeout.", "Raise tracker_timeout=."),
        ("Add validation: {fraction: 0.2}.", "Add validation=0.2."),
        ("Try audit --independent.", "Try audit(run, independent=True)."),
    ],
)
def test_a_name_becomes_the_argument(written, said):
    assert in_python(written) == said
    assert COMMAND_LINE.says(written) == written


@pytest.mark.parametrize(
    "text",
    [
        'Column "--key" or "data.label" or "my data.label is" or "5" data.label"',
        'Column "say "hi" to data.label" or "{"a": "see --key"}"',
        "/srv/data.label /my data.label/x.csv s3://a/--key data.id.csv data.csv search.json",
        "/srv/my data.label file.csv, s3://a/x (--data) this command/y",
        "holdouts.first quarter: 3 rows, --keys, metadata.label",
    ],
)
def test_a_users_text_stays_as_it_is(text):
    assert in_python(f"{text}: set data.drop.") == f"{text}: set drop=."


def test_the_words_of_anothers_error_stay_as_they_are():
    for text in (
        "The query on a.db failed: no such column: data.label.",
        "Your metric raised KeyError in m.py, line 3: set params.eta\nor --key",
    ):
        assert in_python(text) == text


def test_advice_says_whose_argument_it_is_and_a_workflows_keys_stay():
    advice = "Set data.decimal or data.drop, or say --no-data."
    assert Caller(["decimal"]).says(advice) == "Set decimal= or train's drop=, or say data=False."
    assert Caller(keeps_keys=True).says(advice) == advice.replace("--no-data", "data=False")
