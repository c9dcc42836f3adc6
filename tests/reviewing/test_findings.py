"""The findings of an assessment: their order, and which shifts and gaps are warnings."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.display.assessment.stability import grade
from orchestrator.display.findings import leading
from orchestrator.results.assessment import Drift
from orchestrator.results.findings import Finding, across_folds, ranked, warnings_among
from tests.reporting.planted import fitted, healthy


def headlines(run, *later):
    return [each.headline for each in warnings_among(orchestrator.validate(run, *later).findings)]


def test_many_of_one_kind_leave_room_for_the_worst_of_each_other():
    drifts = [Finding("drift", f"drift {size}", size=size) for size in range(40)]
    found = ranked(
        [Finding("data", "id"), *drifts, Finding("segment", "weak"), Finding("leak", "leak")]
    )
    shown = [each.headline for each in leading(found, 5)]
    assert shown == ["leak", "drift 39", "drift 38", "weak", "id"]


def test_like_findings_are_told_as_the_worst_of_them():
    small, large = (Finding("leak", f"In {n}.", set=n, size=len(n)) for n in ("a", "bb"))
    (told,) = across_folds([[small], [], [small, large]])
    assert told.headline == "Fold 2: In bb. Also in 1 more fold."


@pytest.mark.thorough
def test_later_dates_are_no_drift_but_earlier_or_lost_ones_are(train):
    def table(seed, start):
        days = pd.to_timedelta(np.random.default_rng(seed).integers(90, size=2_000), "D")
        return healthy("binary", 2_000, seed).assign(day=pd.Timestamp(start) + days)

    later = table(1, "2024-04-01")
    tables = {
        "later": later,
        "earlier": table(2, "2023-01-01"),
        "patchy": later.assign(day=later["day"].where(later.index % 2 == 0)),
        "lost": later.assign(day=later["day"].where(later.index < 0)),
    }
    run = fitted(train, "binary", table(0, "2024-01-01"), holdouts=tables)
    (day,) = (each for each in orchestrator.validate(run).features if each.name == "day")
    assert [day.states[name] for name in tables] == ["expected", "shifted", "shifted", "shifted"]
    assert [orchestrator.drift(run, t).ok for t in tables.values()] == [True, False, False, False]


def test_a_major_psi_is_never_called_moderate():
    drift = Drift("score", {"a": 0.2, "b": 0.27}, {}, states={"a": "moderate", "b": "moderate"})
    assert [grade(drift, name) for name in "ab"] == ["moderate shift", "partly as on any new rows"]


@pytest.mark.thorough
def test_a_shift_counts_if_chance_and_the_design_do_not_explain_it(train):
    def table(rows, seed, start=0):
        random = np.random.default_rng(seed)
        return healthy("binary", rows, seed).assign(
            day=start + random.integers(100, size=rows),
            rare=np.where(random.random(rows) < 0.008, 1.0, np.nan),
            street=[f"street {at}" for at in random.zipf(1.15, rows)],
        )

    later = {"few": table(20, 1, 100), "lost": table(3_000, 2, 100).assign(rare=np.nan)}
    split = {"column": "day", "from": 75}
    run = fitted(
        train, "binary", table(4_000, 0), validation=split, holdouts=later, categorical=["street"]
    )
    found = orchestrator.validate(run)
    features = {each.name: each for each in found.features}
    assert features["rare"].psi["lost"] < 0.1 < features["age"].psi["few"]
    assert features["age"].states == {"validation": "stable", "few": "chance", "lost": "stable"}
    assert features["day"].states["validation"] == features["street"].states["lost"] == "expected"
    assert [each.headline for each in warnings_among(found.findings)] == [
        'Major shift in "lost": "rare" (wholly missing).'
    ]


@pytest.mark.thorough
def test_the_scores_of_a_model_that_memorised_its_rows_are_no_drift(train):
    deep = {"params": {"max_depth": 10, "eta": 1, "min_child_weight": 0}, "rounds": 60}
    frame, later = healthy("binary", 1_500, 0, blind=["east", "west"]), healthy("binary", 1_000, 1)
    for validation in (0.4, None):
        run = fitted(train, "binary", frame, validation=validation, holdouts={"q": later}, **deep)
        found = orchestrator.validate(run)
        assert min(found.scores[0].psi.values()) > 0.25
        assert "drift" not in [each.kind for each in found.findings]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("kind", "label", "said"),
    [
        ("regression", lambda y: y + 1, 'Predictions are too low on "later".'),
        ("quantile", lambda y: y + 0.7, 'Coverage on "later" is '),
        ("binary", lambda y: y & (y.index % 4 > 0), 'Predictions are too high on "later".'),
        (
            "survival",
            lambda y: y.where(y.index % 5 < 2, y[::-1].values),
            "The model is much weaker",
        ),
    ],
)
def test_labels_that_have_moved_are_found(train, kind, label, said):
    run, later = fitted(train, kind, healthy(kind, 6_000, 0)), healthy(kind, 4_000, 1)
    assert headlines(run, later) == []
    (headline,) = headlines(run, later.assign(y=label(later["y"])))
    assert headline.startswith(said)


def test_a_weak_range_of_a_number_is_found_unasked(train):
    later = healthy("binary", 6_000, 1)
    later["y"] = later["y"].mask(later["noise"] > 1.2, later.index % 2 == 0)
    run = fitted(train, "binary", healthy("binary", 3_000, 0), holdouts={"later": later})
    (headline,) = headlines(run)
    assert headline.startswith('Weak segment on "later", where "noise" is "≥ 1.')


def test_in_a_coarse_table_a_copied_holdout_is_a_leak_and_a_fresh_one_a_note(train):
    frame = healthy("binary", 8_000, 0)[["age", "income", "shop", "y"]]
    frame[["age", "income"]] = (frame[["age", "income"]] * 2).round()
    sets = {"validation": frame[6_000:], "holdouts": {"copied": frame[:2_000]}}
    run = fitted(train, "binary", frame[:6_000], **sets)
    assert 0.95 < run.manifest.provenance.overlap["copied"].repeated < 0.99
    assert [each.headline for each in orchestrator.validate(run).findings] == [
        'Holdout "copied": 100.0% of its rows were trained on, which is a leak.',
        "The columns are too coarse to rule out a leak in validation.",
    ]
