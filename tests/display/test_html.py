"""The report and the notebook's views. Every text that a user chooses here is markup."""

from html.parser import HTMLParser
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import orchestrator
from orchestrator.display import charts
from tests.browser import rendered
from tests.generated import table

HOSTILE = "<img src=x onerror=\"document.title='run'\">&'"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attributes}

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


def test_the_report_opens_with_its_verdict_and_holds_the_evidence(run, client, tmp_path):
    assert orchestrator.report(
        run, tmp_path / "r.html", replay=True, client=client, workers=1
    ).identical
    page = Page((tmp_path / "r.html").read_text())
    page.assert_inert()
    result = run.manifest.result
    expected = [
        *("Replayed: identical", "Guarantee: portable", result.inputs.dataset.id[:12]),
        *(result.repairs[0].reason, "Largest leaf", "Share of the total gain"),
        *(f"xgboost {result.inputs.xgboost}", "orchestrator replay manifest.json"),
    ]
    places = [page.text.index(words) for words in expected]
    assert places == sorted(places)


def test_the_report_of_a_swapped_model_says_so(run, tmp_path):
    run.save(tmp_path)
    (tmp_path / "model.ubj").write_bytes(b"another")
    assert not orchestrator.report(tmp_path, tmp_path / "r.html").ok
    text = Page((tmp_path / "r.html").read_text()).text
    assert "Not verified" in text
    assert "Verified" not in text


@pytest.mark.slow
def test_chromium_finds_only_text_in_the_report(run, tmp_path):
    orchestrator.report(run, tmp_path / "r.html")
    dom = rendered(tmp_path / "r.html", tmp_path / "profile")
    Page(dom).assert_inert()
    assert "<title>Model of skewed</title>" in dom
    assert dom.count("<polyline") == 3


def test_views_and_plots_keep_text_as_text(run, frame, train, client, store):
    data = orchestrator.prepare(frame, "skewed", client=client, store=store, progress=False)
    other = train(frame, "skewed", features=["tree"], rounds=1)
    for result in (run, data, orchestrator.diff(run, other), orchestrator.show(frame)):
        Page(result._repr_html_()).assert_inert()
    assert "Verified" in orchestrator.verify(run)._repr_html_()
    assert HOSTILE in "".join(ElementTree.fromstring(run.plot_importance().svg).itertext())
    assert "repair" in ElementTree.fromstring(run.plot_history().svg).itertext()


@given(st.lists(st.none() | st.floats(allow_nan=False, allow_infinity=False)), st.booleans())
def test_any_history_is_drawn_inside_its_chart(values, logarithmic):
    chart = ElementTree.fromstring(charts.lines("loss", {"train": values}, logarithmic=logarithmic))
    for point in chart.find("{*}polyline").get("points").split():
        x, y = map(float, point.split(","))
        assert 0 < x < 460
        assert 0 < y < 250


def test_a_long_history_keeps_its_spike():
    chart = ElementTree.fromstring(charts.lines("loss", {"train": [1.0] * 7_777 + [9.0, 1.0]}))
    points = chart.find("{*}polyline").get("points").split()
    assert len(points) <= 800
    assert len({point.split(",")[1] for point in points}) == 2
