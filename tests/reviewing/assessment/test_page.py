"""The assessment on the report's page: the sections that fit each task, and their figures."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from sklearn.metrics import confusion_matrix

import orchestrator
from orchestrator.display.assessment import confusion, metrics, outcomes, parts, segments, stability
from orchestrator.display.markup import tag
from orchestrator.results.assessment import Drift, Estimate
from tests.browser import chromium
from tests.reviewing.assessment.conftest import TASKS

OF_CLASSES = ["Calibration", "Separation", "Confusion matrix"]
SECTIONS = {
    **dict.fromkeys(["binary", "plain", "classes", "labels"], OF_CLASSES),
    **dict.fromkeys(["values", "exposure"], ("Calibration", "Residuals")),
    "quantiles": ["Quantile coverage"],
    "ranking": ["Ranking by cutoff"],
    "survival": [],
}


def parsed(*content):
    return ElementTree.fromstring(tag("div", *content))


def words(element):
    return " ".join(" ".join(element.itertext()).split())


def rows_of(element):
    return [[words(cell) for cell in row] for row in element.iter("tr")]


@pytest.fixture
def page_of(client, trained, tmp_path):
    def body(task, **options):
        out = tmp_path / "page.html"
        found = orchestrator.report(trained(task), out, client=client, workers=1, **options)
        text = re.search("<body.*</body>", out.read_text(), re.DOTALL)[0]
        return found.validation, ElementTree.fromstring(text)

    return body


@pytest.mark.thorough
@pytest.mark.parametrize("task", TASKS)
def test_each_task_has_the_sections_that_fit_it(assessed, task):
    found, _ = assessed(task)
    every = {
        "Quantile coverage": metrics.coverage,
        "Ranking by cutoff": metrics.cutoffs,
        "Calibration": outcomes.calibration,
        "Separation": outcomes.separation,
        "Confusion matrix": confusion.confusion_matrix,
        "Residuals": outcomes.residuals,
    }
    assert [name for name, section in every.items() if section(found)] == list(SECTIONS[task])


@pytest.mark.thorough
def test_the_page_leads_with_the_deciding_figures_and_says_what_is_confirmed(page_of):
    found, body = page_of("plain", by="tree")
    later, auc = found.sets["later"], found.sets["later"].metrics["auc"]
    assert words(body.find("h2")) == "On later (3,000 rows)"
    assert words(body.find("div[@class='tiles']")[0]) == (
        f"auc ↑ {auc.value:.4f} 95%: {auc.low:.4f} to {auc.high:.4f} no trees: 0.5000 "
        f"on train: {found.sets['train'].metrics['auc'].value:.4f}"
    )
    sections = {section.get("id"): section for section in body.iter("section")}
    assert [link.get("href") for link in body.find("nav")] == [f"#{name}" for name in sections]
    assert rows_of(sections["metrics"])[1][3].startswith(f"{auc.value:.4f} {auc.low:.4f} to")
    (_, false_yes), (false_no, true_yes) = later.confusion
    matrix = [row for row in rows_of(sections["confusion-matrix"]) if "actual" in row[0]][-2:]
    assert [matrix[0][2].split()[0], matrix[1][1].split()[0]] == [
        f"{false_yes:,.0f}",
        f"{false_no:,.0f}",
    ]
    shares = [f"{true_yes / (true_yes + wrong):.1%}" for wrong in (false_yes, false_no)]
    assert rows_of(sections["confusion-matrix"])[-3][2:4] == shares
    first = later.segments["tree"][0]
    assert rows_of(sections["segments"])[1][:2] == [first.name, f"{first.rows:,}"]
    tree = next(feature for feature in found.features if feature.name == "tree")
    assert rows_of(sections["stability"])[2][::2] == [
        "tree",
        f"major shift {tree.psi['later']:.4f}",
    ]
    assert ["day", "train", *found.sets["train"].dates["day"]] in rows_of(sections["the-sets"])
    assert "Dependence on x" in words(sections["what-the-model-uses"])

    # The final metrics were computed again. The curves were not.
    assert [row[0] for row in rows_of(sections["training"])[1:]] == list(found.sets)
    assert "ks" in words(sections["training"].find("div[@class='claims']"))
    assert '"later" are an exception' in words(sections["scope-of-the-verdict"])


def test_with_no_assessment_the_recorded_metrics_lead_as_claims(page_of):
    _, body = page_of("plain", validate=False)
    assert words(body.find("h2")) == "Recorded metrics"
    assert [row[0] for row in rows_of(body)[1:3]] == ["train claimed", "validation claimed"]
    assert "not measured for this page. It was not asked for." in words(body)
    assert "an exception" not in words(body)


@pytest.mark.thorough
def test_of_very_many_features_those_that_moved_are_shown(assessed):
    found, _ = assessed("plain")
    still = dict.fromkeys(found.sets, 0.9)
    features = [
        Drift(f"f{at}", {"validation": 0.0, "later": at / 1e5}, still) for at in range(21_692)
    ]
    features[-1] = replace(features[-1], states={"later": "moderate"})
    wide = replace(found, features=features)
    shown = tag("div", stability.section(wide), stability.sets(wide))
    rows = rows_of(parsed(shown))
    assert rows[2] == ["f21691", "0.0000", "moderate shift 0.2169"]
    assert ["and 21,593 more"] in rows
    assert len(shown) < 100_000


def test_undefined_figures_are_called_so(assessed):
    found, _ = assessed("plain")
    nothing = {name: Estimate(None) for name in found.sets["train"].metrics}

    def emptied(figures):
        (outcome,) = figures.outcomes
        unknown = dict.fromkeys(["low", "high", "actual", "expected", "spread", "gain", "lift"])
        bands = [replace(band, **unknown) for band in outcome.bands]
        outcome = replace(outcome, actual=None, expected=None, curve=None, bands=bands)
        by = {"tree": [replace(each, metrics=nothing) for each in figures.segments["tree"]]}
        return replace(figures, metrics=nothing, outcomes=[outcome], segments=by)

    found = replace(found, sets={name: emptied(figures) for name, figures in found.sets.items()})
    assert not outcomes.separation(found)
    for section in (metrics.by_set, outcomes.calibration, segments.by_segment):
        shown = words(parsed(section(found)))
        assert "undefined" in shown
        assert not re.search(r"\b(None|nan)\b", shown)


def test_figures_are_spelled_without_losing_their_size():
    values = [None, 0.0, 0.79, -0.00012345, 999.96, 1234567.8, 3e20]
    spelled = ["undefined", "0", "0.7900", "-0.0001234", "1,000", "1,234,568", "3.000e+20"]
    assert list(map(parts.amount, values)) == spelled
    shares = ["0.0%", "<0.1%", "50.0%", ">99.9%", "100.0%"]
    assert list(map(parts.percent, [0, 1e-6, 0.5, 0.9999, 1])) == shares


@pytest.mark.thorough
def test_rates_say_their_unit_and_have_intervals(assessed):
    found, _ = assessed("exposure")
    for section in (outcomes.calibration, segments.by_segment):
        head, first, *_ = rows_of(parsed(section(found)))
        at = head.index("Actual per unit of years")
        assert head[at + 1 : at + 3] == ["Expected per unit of years", "Actual / expected"]
        actual, low, _, high = first[at].split()
        assert float(low) < float(actual) < float(high)
    assert "actual less expected per unit of years" in words(parsed(outcomes.residuals(found)))


@pytest.mark.thorough
def test_a_confusion_matrix_has_each_count_where_its_classes_names_meet(train, frame, tmp_path):
    rows = frame[:2000].assign(grade=frame.value[:2000].rank(pct=True).mul(6.99).astype(int) + 1)
    run = train(rows, label="grade", features=["x"], objective="multi:softprob", rounds=2)
    orchestrator.report(run, tmp_path / "page.html")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 390, "height": 664})
        page.goto((tmp_path / "page.html").as_uri())
        drawn = page.locator("#confusion-matrix svg text").all()
        texts = [(each.text_content(), each.bounding_box()) for each in drawn]
    lines = {}
    for text, box in sorted(texts, key=lambda each: each[1]["x"]):
        if text.isdigit():
            lines.setdefault(round(box["y"] + box["height"] / 2), []).append(int(text))
    names, *counts = (lines[height] for height in sorted(lines))
    assert names == list(range(1, 8))
    expected = confusion_matrix(rows.grade, run.predict(rows).prediction).tolist()
    assert counts == [[name, *row] for name, row in zip(names, expected, strict=True)]
