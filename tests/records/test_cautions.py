"""Which recorded counts and columns become warnings, and in what order."""

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.records.cautions import cautions, cautions_of
from orchestrator.records.lineage import Overlap


def by_content(rows, of, repeated=0.0, **more):
    return Overlap(rows=rows, of=of, by="content", repeated=repeated, **more)


@pytest.mark.parametrize("sampled", [None, 20_000])
@pytest.mark.parametrize(
    ("rows", "of", "repeated", "is_leak"),
    [
        (1, 65_454, 0, False),
        (1, 10_000, 0, False),
        (100, 10_000, 0, True),
        (9, 9, 0, True),
        (430_000, 1_000_000, 0.4, False),
        (700, 1_000, 0.4, True),
        (1_000, 1_000, 0.93, True),
        (9_800, 10_000, 0.93, False),
        (10**5, 10**5, 0.998, False),
        (1_000, 1_000, 1, False),
    ],
)
def test_only_matches_beyond_chance_are_a_warning(rows, of, repeated, is_leak, sampled):
    found = by_content(rows, of, repeated, sampled=sampled)
    assert bool(cautions(None, {"test": found})) == is_leak


@pytest.mark.parametrize(("levels", "count"), [(50, 100), (200, 800), (3_000, 200), (10**6, 1_000)])
def test_rows_that_are_drawn_alike_hardly_ever_exceed_chance(levels, count):
    alarms = 0
    for seed in range(1_000):
        trained, held = np.random.default_rng(seed).integers(0, levels, (2, count))
        _, times = np.unique(trained, return_counts=True)
        repeated = times[times > 1].sum() / count
        matches = int(np.isin(held, trained).sum())
        alarms += by_content(matches, count, repeated, sampled=count).exceeds_chance
    assert alarms <= 2


def test_counts_that_contradict_each_other_raise_nothing():
    assert by_content(500, 100, 0.5).is_leak
    assert not by_content(-5, 10, 1.0).is_leak


def test_like_columns_are_one_warning_which_follows_the_leaks():
    frame = pd.DataFrame({f"same. {n}": 1 for n in range(44)}, index=range(100))
    frame = frame.assign(none=np.nan, a=np.arange(100), b=np.arange(100) + 7, y=2.5)
    overlap = {
        "validation": by_content(20, 1_000),
        "q1": by_content(0, 1_000, group_rows=770, in_validation=by_content(300, 1_000)),
        "q2": by_content(500, 1_000),
    }
    found = cautions_of(orchestrator.show(frame, "y").warnings, overlap)
    assert [(each.kind, each.set, each.share) for each in found[:4]] == [
        ("leak", "q2", 0.5),
        ("leak", "validation", 0.02),
        ("groups", "q1", 0.77),
        ("chosen", "q1", 0.3),
    ]
    assert [(each.kind, each.headline) for each in found[4:]] == [
        ("label", 'Column "y" is constant.'),
        ("column", 'Column "a" looks like an id or a serial number.'),
        ("idle", "44 columns are constant."),
        ("idle", 'Column "none" is always missing.'),
    ]
    assert found[5].text.endswith('1 more ("b").')
    assert '"same. 0", "same. 1"' in found[6].text


def test_a_warning_of_no_known_form_is_kept_whole():
    texts = ["Something. Else.", "No stop", 'Column "a. b" is constant. List it under data.drop.']
    assert cautions(texts) == texts
