"""The campaign of honest runs must mix all that a portable run can have."""

from collections import Counter

from benchmarks.campaign.cases import case
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import pinned_by


def test_a_campaign_has_every_objective_and_every_trait():
    cases = [case(number) for number in range(200)]
    objectives = Counter(drawn.objective for drawn in cases)
    assert objectives.keys() == OBJECTIVES.keys()
    assert min(objectives.values()) >= 5
    assert not any(pinned_by(recipe["params"]) for drawn in cases for recipe in drawn.recipes)
    assert {trait for drawn in cases for trait in drawn.traits} == {
        *("several labels", "vector leaves", "own objective", "early stopping", "feature weights"),
        *("XGBoost's column draws", "keyed column draws", "sparse rows", "a parent"),
    }
