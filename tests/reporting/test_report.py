"""The report and the notebook's views. Every text that a user chooses here is markup."""

import re
from functools import partial
from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest

import orchestrator
from orchestrator.records.manifest import Manifest, Provenance
from orchestrator.results.verdicts import Replay
from orchestrator.runs.bundle import Bundle
from tests.forgery import with_an_altered_leaf
from tests.generated import table

HOSTILE = "<img src=x onerror=\"document.title='run'\">&'"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, value in attributes if not str(value).startswith("#")}

    def handle_data(self, data):
        self.text += data

    def assert_inert(self):
        assert not self.tags & {"img", "script", "link", "iframe"}
        assert not self.attributes & {"src", "href", "onerror"}
        assert HOSTILE in self.text


@pytest.fixture(scope="module")
def frame():
    return table(2_000).rename(columns={"x": HOSTILE})[[HOSTILE, "tree", "skewed"]]


@pytest.fixture(scope="module")
def run(client, frame, tmp_path_factory):
    return orchestrator.train(
        frame,
        "skewed",
        params={"objective": "reg:gamma", "eta": 1, "lambda": 0, "min_child_weight": 0},
        rounds=4,
        validation=0.2,
        holdouts={HOSTILE: frame},
        tags={HOSTILE: HOSTILE},
        client=client,
        workers=1,
        store=tmp_path_factory.mktemp("store"),
        progress=False,
    )


@pytest.mark.thorough
def test_the_report_opens_with_its_verdict_and_holds_the_evidence(run, client, tmp_path):
    assert orchestrator.report(
        run, tmp_path / "r.html", replay=True, client=client, workers=1
    ).identical
    page = Page((tmp_path / "r.html").read_text())
    page.assert_inert()
    result = run.manifest.result
    expected = [
        *("Replayed: identical", "gamma-deviance ↓", "Share of the total gain", "Largest leaf"),
        *(result.inputs.dataset.id[:12], f"xgboost {result.inputs.xgboost}"),
        *("Guarantee: portable", 'orchestrator replay "$RUN"'),
    ]
    assert result.repairs[0].reason in page.text
    places = [page.text.index(words) for words in expected]
    assert places == sorted(places)


def unmarked(page):
    """The page's text, without the blocks and the lines that are marked as claimed."""
    body = ElementTree.fromstring(re.search("<body.*</body>", page, re.DOTALL)[0])
    for element in body.iter():
        mark = {"tr": "td/span", "p": "span", "li": "span", "span": "span"}.get(element.tag, "none")
        block, tooltip = (
            "claims" in element.get("class", ""),
            str(element.text).startswith("Claimed: "),
        )
        if block or tooltip or element.findall(f"{mark}[@class='claim']"):
            element.clear()
    return "".join(body.itertext())


def forged_claims(value, name=""):
    """Put a telltale in place of all free text and counts in a provenance."""
    if isinstance(value, dict):
        return {key: forged_claims(item, key) for key, item in value.items()}
    if isinstance(value, list):
        return [forged_claims(item, name) for item in value]
    counted = {"rows": 987, "cores": 987, "from_round": 987}.get(name, value)
    return (
        "FORGED"
        if isinstance(value, str) and name not in ("sha256", "by", "xgboost_build", "code", "holds")
        else counted
    )


@pytest.mark.thorough
def test_what_a_replay_cannot_show_is_never_shown_as_checked(run, frame, client, tmp_path):
    result, plain = run.manifest.result, run.manifest.provenance.plain()
    plain |= {"git": {"commit": "", "dirty": False}, "warnings": [""]}
    plain["restarts"] = [{"from_round": 1, "reason": ""}]
    workflow = plain.pop("workflow")
    workflow["review"] = dict.fromkeys(["purpose", "owner", "limitations"], "FORGED")
    workflow["data"]["filter"] = [["skewed", "<", 987e9]]
    plain = forged_claims(plain) | {"workflow": workflow}
    plain["sources"][0]["set"] = "train"
    forged = Manifest.seal(
        result.model_copy(
            update={"metrics": result.metrics | {HOSTILE: {"gamma-deviance": 0.987}}}
        ),
        Provenance.parse(plain, "the forgery"),
    )
    Bundle(forged, run._bundle.model).save(tmp_path / "run")
    store, page = run.manifest.provenance.store, tmp_path / "r.html"
    orchestrator.export(tmp_path / "run", tmp_path / "bare.zip", data=False, store=store)
    report = partial(orchestrator.report, tmp_path / "bare.zip", page, client=client, workers=1)

    assert report(data=frame).identical
    assert "Replayed: identical" in page.read_text()
    assert page.read_text().count("FORGED") > 10
    assert re.findall(".{40}FORGED", unmarked(page.read_text())) == []
    assert "987" not in re.findall(r"[0-9a-f]+", unmarked(page.read_text()))
    assert "The metrics of holdout" in unmarked(page.read_text())
    assert not report(data=frame, holdouts={HOSTILE: frame}).identical


@pytest.mark.thorough
def test_the_report_carries_the_independent_checks_verdict(run, client, tmp_path):
    page, store = tmp_path / "r.html", run.manifest.provenance.store
    report = partial(
        orchestrator.report, out=page, independent=True, validate=False, client=client, workers=1
    )
    found = report(run)
    assert (found.identical, found.independent, found.audited) == (True, True, [0, 1, 2, 3])
    assert "Independent check: passed" in unmarked(page.read_text())
    assert "Replayed" not in page.read_text()
    with_an_altered_leaf(run, 2).save(tmp_path / "forged")
    assert not report(tmp_path / "forged", store=store, replay=True).identical
    for words in ("Independent check: failed", "Round 2, tree 0", "Replayed: not identical"):
        assert words in page.read_text()


@pytest.mark.thorough
def test_the_report_keeps_the_gaps_of_the_check_that_passed(train, client, tmp_path, monkeypatch):
    params = {"eta": 1, "colsample_bynode": 0.5}
    stopping = {"rounds": 20, "validation": 0.3, "early_stopping": 1}
    run = train(table(200), "value", features=["x", "steps"], params=params, **stopping)
    assert len(run.manifest.result.history) > run.manifest.result.model.rounds
    differing = Replay.of(run.manifest, None, 0, [], 1, 1)  # as under another XGBoost
    monkeypatch.setattr("orchestrator.reporting.report.replay_run", lambda *_: differing)
    page, checks = tmp_path / "r.html", {"replay": True, "independent": True, "validate": False}
    found = orchestrator.report(run, page, client=client, workers=1, **checks)
    assert (found.identical, "key= or expect=" in found.not_checked[-1]) == (False, True)
    shown = unmarked(page.read_text())
    for words in ("Independent check: passed", "Which columns XGBoost drew", "past the best one"):
        assert words in shown
    assert ("records no repair" in page.read_text(), "records no repair" in shown) == (True, False)


def test_the_report_of_a_swapped_model_says_so(run, tmp_path):
    run.save(tmp_path)
    (tmp_path / "model.ubj").write_bytes(b"another")
    assert not orchestrator.report(tmp_path, tmp_path / "r.html").ok
    text = Page((tmp_path / "r.html").read_text()).text
    assert "Not verified" in text
    assert "Verified" not in text


def test_views_and_plots_keep_text_as_text(run, frame, train, client, store):
    data = orchestrator.prepare(frame, "skewed", client=client, store=store, progress=False)
    other = train(frame, "skewed", features=["tree"], rounds=1)
    for result in (run, data, orchestrator.diff(run, other), orchestrator.show(frame)):
        pictures = r'<img src="data:image/svg\+xml;base64,[\w+/=]*"[^>]*>'
        Page(re.sub(pictures, "", result._repr_html_())).assert_inert()
    assert "Verified" in orchestrator.verify(run)._repr_html_()
    assert HOSTILE in "".join(ElementTree.fromstring(run.plot_importance().svg).itertext())
    assert "repair" in ElementTree.fromstring(run.plot_history().svg).itertext()


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("label", "objective", "said", "unsaid"),
    [
        ("yes", "binary:hinge", "Confusion matrix", "Calibration"),
        ("value", "reg:squarederror", "actual less expected", "ctual / expected"),
        ("cost", "survival:cox", "concordance ↑", "cox-nloglik ↓"),
    ],
)
def test_the_page_leaves_out_figures_that_would_mislead(
    train, client, tmp_path, label, objective, said, unsaid
):
    run = train(
        table(600),
        label,
        features=["x", "tree"],
        params={"objective": objective},
        validation=0.3,
        rounds=2,
    )
    orchestrator.report(run, tmp_path / "r.html", by="tree", client=client, workers=1)
    text = Page((tmp_path / "r.html").read_text()).text
    text = text.partition("Computed for this page")[0] if objective == "survival:cox" else text
    assert said in text
    assert unsaid not in text
