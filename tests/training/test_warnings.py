"""Training gives the warnings that `show` gives, however the rows reach it."""

from functools import partial

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InputError
from orchestrator.records.cautions import cautions
from orchestrator.records.wording import in_python
from tests.clusters import notices
from tests.generated import write

ROWS = 30_000
FRAME = pd.DataFrame(
    {
        "row": np.arange(ROWS),
        "customer": [f"c{n}" for n in range(ROWS)],
        "day": np.repeat([20240103, 20240104], [ROWS // 4, ROWS - ROWS // 4]),
        "same": "x",
        "often": np.arange(ROWS) % (ROWS * 8 // 10),
        "large": 2**30 * (np.arange(ROWS) % 5),
        "x": np.linspace(0, 1, ROWS),
        "y": np.linspace(0, 1, ROWS) ** 2,
    }
)
GISTS = [
    '"row" looks like an id or a serial number',
    '"customer" looks like an id',
    '"day" has whole numbers, such as 20240103',
    '"same" is constant',
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """Each day has a file of its own, so no one part has both of the numbers that merge."""
    return write(FRAME, tmp_path_factory.mktemp("warned") / "rows", files=2, format="csv")


def said(events):
    found = [text for text in notices(events) if text.startswith("Column")]
    events.clear()
    return found


@pytest.mark.thorough
def test_train_says_what_show_says_each_time_and_keeps_it(files, train, events, tmp_path):
    shown = orchestrator.show(files, "y").warnings
    assert [gist in text for gist, text in zip(GISTS, shown, strict=True)] == [True] * 4
    for data, rounds in ((files, 1), (files, 2), (files, 2), (FRAME, 1)):
        run = train(data, "y", features=list(FRAME)[:-1], rounds=rounds, workers=3)
        assert said(events) == cautions(shown)
        assert list(map(in_python, run.summary()["warnings"])) == shown
    again = train(workflow=run.workflow, rounds=3)
    assert said(events) == cautions(shown)
    assert again.manifest.provenance.warnings == run.summary()["warnings"]
    orchestrator.report(again, tmp_path / "report.html", validate=False)
    assert "or a serial number" in (tmp_path / "report.html").read_text()


@pytest.mark.thorough
def test_cv_and_search_say_it_once(client, store, events):
    given = {"client": client, "store": store, "rounds": 1, "progress": events.append}
    frame, given = FRAME[:200], given | {"features": ["customer", "x"]}
    folds = orchestrator.cv(frame, "y", folds=2, **given).summary()["folds"]
    assert len(said(events)) == len(folds[1]["warnings"]) == 1
    found = orchestrator.search(frame, "y", space={"max_depth": [1, 2]}, validation=0.3, **given)
    assert found.summary()["warnings"] == folds[0]["warnings"]
    assert said(events) == list(map(in_python, folds[0]["warnings"]))


@pytest.mark.thorough
def test_each_remedy_ends_its_warning(files, train, events):
    mended = {"drop": ["row", "same"], "id": "customer", "rounds": 1}
    for remedy in ({"categorical": ["day"]}, {"date_format": "%Y%m%d"}):
        assert train(files, "y", **mended, **remedy).summary()["warnings"] == said(events) == []


PEOPLE = FRAME[["customer", "x", "y"]][:100]
REFUSED = '"customer" is text.* id= or drop=.* categorical= or features='


def test_nearly_distinct_text_is_no_feature_unless_it_is_chosen(train, store):
    with pytest.raises(InputError, match=REFUSED):
        train(PEOPLE, "y", rounds=1)
    assert not (store / "models").exists()
    named = train(PEOPLE, "y", categorical=["customer"], rounds=1)
    assert named.digest == train(PEOPLE.drop(columns="y"), PEOPLE["y"], rounds=1).digest


@pytest.mark.thorough
def test_every_way_to_train_refuses_it(client, store, tmp_path):
    where = {"client": client, "workers": 1, "store": store, "progress": False}
    files = write(PEOPLE, tmp_path / "rows", files=3, format="csv")
    search = partial(orchestrator.search, space={"max_depth": [1, 2]}, validation=0.3)
    for function in (orchestrator.train, orchestrator.prepare, orchestrator.cv, search):
        with pytest.raises(InputError, match=REFUSED):
            function(files, "y", **where)
    for table, options in [
        (PEOPLE, {"weight": np.ones(100)}),
        (PEOPLE.astype({"customer": "category"}), {}),
        (PEOPLE.assign(customer=PEOPLE["customer"].mask(PEOPLE.index % 3 == 0)), {}),
    ]:
        with pytest.raises(InputError, match=REFUSED):
            orchestrator.train(table, "y", **options, **where)
    saved = PEOPLE.assign(index=PEOPLE["customer"])
    with pytest.raises(InputError, match=r'"customer" is text.* same holds for "index"'):
        orchestrator.train(saved, "y", **where)
    assert '"customer" looks like an id' in orchestrator.show(files, "y").warnings[0]


@pytest.mark.thorough
def test_a_run_that_chose_it_replays_continues_and_trains_again(train, replay, client, tmp_path):
    run = train(PEOPLE.drop(columns="y"), PEOPLE["y"].rename("label"), rounds=1)
    table = PEOPLE.rename(columns={"y": "label"})
    assert replay(run, table, workers=1).identical
    assert orchestrator.audit(run, table, independent=True, client=client, workers=1).identical
    assert train(workflow=run.workflow).cached
    assert train(table, "label", parent=run, rounds=1).manifest.result.inputs.parent
