"""A fault that is planted in a run is named on a phone's first screen, and on the first sheet."""

import io
import re
from functools import partial

import pypdf
import pytest

import orchestrator
from orchestrator.display import findings
from orchestrator.results.findings import warnings_among
from tests.browser import chromium
from tests.keys import key_pair
from tests.reporting.planted import KINDS, REGIONS, fitted, healthy, holdouts

pytestmark = pytest.mark.slow

SEEN = """() => {
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), seen = [];
  for (let node; (node = texts.nextNode()); ) {
    const range = document.createRange();
    range.selectNode(node);
    const box = range.getBoundingClientRect();
    if (box.height && box.bottom <= innerHeight) seen.push(node.data);
  }
  return seen.join("");
}"""
LEAK = r"of its rows (were|are in groups that were) trained on"
USELESS = r"The model is (worse|no better) than no trees on "
WEAK = r'Weak segment on {}, where "region" is "east"'


@pytest.fixture(scope="module")
def phone():
    with chromium() as browser:
        yield browser.new_page(viewport={"width": 390, "height": 664})


@pytest.fixture
def first_screen(client, phone, tmp_path):
    def of(run, **options):
        page = tmp_path / "report.html"
        verdict = orchestrator.report(run, page, client=client, workers=1, **options)
        phone.goto(page.as_uri())
        return verdict, phone.evaluate(SEEN)

    return of


@pytest.mark.parametrize("kind", KINDS)
def test_a_healthy_run_shows_no_warning(train, first_screen, phone, kind):
    later = {"q1": healthy(kind, 2_000, 1), "few": healthy(kind, 40, 2)}
    run = fitted(train, kind, healthy(kind, 6_000, 0).assign(idle=1), holdouts=_with_idle(later))
    verdict, seen = first_screen(run)
    assert warnings_among(verdict.findings) == []
    assert "warning" not in seen
    assert phone.locator(".verdict").first.get_attribute("class") == "verdict good"
    assert '"idle" is constant' in phone.locator(".notes").inner_text()


def _with_idle(tables):
    return {name: table.assign(idle=1) for name, table in tables.items()}


@pytest.mark.parametrize("kind", KINDS)
def test_the_faults_of_every_holdout_are_named(train, first_screen, phone, kind):
    frame = healthy(kind, 6_000, 0)
    verdict, seen = first_screen(fitted(train, kind, frame, holdouts=holdouts(kind, frame)))
    wanted = [
        rf'"copied": [\d.]+% {LEAK}',
        USELESS + '"random"',
        r'Major shift in "emptied": "noise" \(wholly missing\)',
        WEAK.format('"patchy"'),
    ]
    assert re.search(".*".join(wanted), seen), seen
    printed = " ".join(pypdf.PdfReader(io.BytesIO(phone.pdf())).pages[0].extract_text().split())
    for words in ('"renamed": "shop" (wholly unseen)', '"moved": "noise" (PSI', "Weak segment"):
        assert words in printed
    assert phone.locator(".good").count() == 0
    warnings = warnings_among(verdict.findings)
    assert not {"q1", "validation"} & {each.set for each in warnings}
    # The terminal and a notebook lead with the same ones.
    lines = list(findings.lines(verdict.validation.findings))[1:]
    assert all(each.headline in line for each, line in zip(warnings, lines, strict=False))
    for view in (verdict._repr_html_(), verdict.validation._repr_html_()):
        phone.set_content(view)
        assert phone.locator("li b").all_inner_texts() == [each.headline for each in warnings]


@pytest.mark.parametrize("kind", KINDS)
def test_each_fault_alone_is_named(train, first_screen, kind):
    frame, other, fit = (
        healthy(kind, 8_000, 0),
        healthy(kind, 2_000, 1),
        partial(fitted, train, kind),
    )
    planted = {
        rf"Validation: [\d.]+% {LEAK}": fit(frame, validation=frame[:2_000]),
        'Major shift in validation: the score .*"age"': fit(
            frame, validation=other.assign(age=other["age"] + 2)
        ),
        USELESS + "validation": fit(healthy(kind, 12_000, 2, blind=REGIONS)),
        WEAK.format("validation"): fit(healthy(kind, 12_000, 3, blind=["east"])),
    }
    for wanted, run in planted.items():
        assert re.search(wanted, first_screen(run)[1])


def test_the_folds_findings_are_told_once(client, store, first_screen):
    frame = healthy("binary", 6_000, 0, blind=["east"])
    where = {"client": client, "workers": 1, "store": store, "progress": False}
    folds = orchestrator.cv(frame, "y", folds=3, rounds=8, params={"max_depth": 3}, **where)
    verdict, seen = first_screen(folds)
    assert re.search(rf"Fold \d: {WEAK.format('validation')}. Also in 2 more fold", seen)
    assert len(warnings_among(verdict.findings)) == 1


def test_a_search_names_its_winner_and_its_signer(client, store, first_screen, tmp_path):
    where = {"client": client, "workers": 1, "store": store, "progress": False}
    frame, out, key = healthy("binary", 1_000, 0), tmp_path / "out", key_pair(tmp_path, "risk")
    space = {"max_depth": [2, 3]}
    found = orchestrator.search(
        frame, "y", space=space, trials=2, rounds=3, validation=0.3, out=out, **where
    )
    orchestrator.sign(out / "search.json", key.private, signer="Model risk")
    result = found.manifest.result
    depth = result.trials[result.best].params["max_depth"]
    _, seen = first_screen(out / "search.json", key=key.public)
    assert f"Trial {result.best} won among 2 trials, with max_depth={depth}." in seen
    assert "chose the winner, and so is optimistic" in seen
    assert "Signed by Model risk" in seen
    assert "Model risk" not in first_screen(out / "search.json", validate=False)[1]
    # The folder stands for the winner alone.
    assert re.search(f"This is trial {result.best} of search.*optimistic", first_screen(out)[1])


def test_a_failed_check_comes_before_a_leak(train, first_screen, phone, tmp_path):
    frame = healthy("binary", 1_000, 0)
    fitted(train, "binary", frame, rounds=1, validation=frame[:300], out=tmp_path / "run")
    (tmp_path / "run" / "model.ubj").write_bytes(b"another")
    verdict, seen = first_screen(tmp_path / "run")
    assert [each.kind for each in verdict.findings] == ["check", "leak"]
    assert re.search(f"Not verified.*{LEAK}", seen)
    assert "bad" in phone.locator(".verdict").first.get_attribute("class")
