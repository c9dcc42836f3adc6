"""A run takes over the rounds of another that differs only in `rounds`."""

import pytest

from tests import generated
from tests.clusters import model_bytes
from tests.recovery.harm import slow

pytestmark = pytest.mark.exactness
OVERFITTING = {"objective": "reg:squarederror", "eta": 0.6, **generated.SAMPLED}


@pytest.fixture
def fit(train, tmp_path):
    frame = generated.table(29_000)  # over 20,000 rows are left beside the validation rows

    def fit(rounds, store="shared", params=OVERFITTING, **options):
        run = train(
            frame,
            "value",
            features=generated.FEATURES,
            params=params,
            rounds=rounds,
            workers=3,
            store=tmp_path / store,
            **options,
        )
        outcome = (model_bytes(run, tmp_path / "out"), run.manifest.result)
        return run.manifest.provenance.resumed_from, outcome

    return fit


@pytest.mark.parametrize("guarantee", ["portable", slow("pinned")])
def test_raising_and_lowering_rounds_equal_training_from_scratch(fit, guarantee):
    fit(3, guarantee=guarantee)
    assert fit(7, guarantee=guarantee) == (3, fit(7, "seven", guarantee=guarantee)[1])
    assert fit(5, guarantee=guarantee) == (5, fit(5, "five", guarantee=guarantee)[1])


@pytest.mark.parametrize("guarantee", [slow("portable"), "pinned"])
@pytest.mark.thorough
def test_early_stopping_keeps_its_count_across_a_resume(fit, guarantee):
    options = {"guarantee": guarantee, "validation": 0.3, "early_stopping": 4}
    _, whole = fit(60, "whole", **options)
    best, trained = whole[1].model.rounds, len(whole[1].history)
    assert trained == best + 4 < 60
    _, cut = fit(best + 2, **options)  # ends with half of its patience used
    assert fit(60, **options) == (best + 2, whole)
    assert fit(best + 2, "whole", **options) == (best + 2, cut)
    resumed_from, (model, _) = fit(70, **options)
    assert (resumed_from, model) == (trained, whole[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "params", [{"booster": "dart", "rate_drop": 0.3}, {"tree_method": "approx"}]
)
def test_a_run_with_state_outside_its_model_starts_over(fit, params):
    params = OVERFITTING | params
    fit(3, params=params)
    assert fit(5, params=params) == fit(5, "five", params=params)
