"""An objective can see a whole group, and a sum over all rows, on any number of ranks."""

import numpy as np
import pytest
import xgboost

from orchestrator.exact import sums
from orchestrator.objectives import registry, regression
from orchestrator.objectives.interface import Objective, SetTotals
from tests.generated import shuffled, table

pytestmark = pytest.mark.exactness

FEATURES = ["steps", "month"]  # so few values that stock XGBoost finds the same bins
PARAMS = {"objective": "reg:squarederror", "max_depth": 3, "base_score": 1}


class MeanMargin(SetTotals):
    def at(self, margin, round):
        both = [margin[:, 0].astype(float), np.ones(len(margin))]
        total, count = sums.totals(both, self.comm.allreduce)
        return total / count


class BelowTheBest(Objective):
    """Fits a label's distance from the largest of its group, less the mean of all margins."""

    by_group, set_totals = True, MeanMargin

    def pair(self):
        _, group = np.unique(self.rows.group, return_inverse=True)
        best = np.full(len(group), -np.inf)
        np.maximum.at(best, group, self.label)
        return self.margin - (best[group] - self.label - self.totals), np.ones_like(self.label)


def _use(objective):
    registry.LOSSES["squared"] = objective


@pytest.fixture
def in_place_of_squared_error(client):
    client.run(_use, BelowTheBest)
    yield
    client.run(_use, regression.Squared)


def test_groups_and_totals_are_the_same_on_any_ranks(in_place_of_squared_error, train, tmp_path):
    frame = table(80_000)[[*FEATURES, "value", "query"]]  # several blocks on one rank
    given = {"group": "query", "params": PARAMS, "rounds": 3, "settings": {"guard": "off"}}
    one = train(frame, "value", **given, store=tmp_path / "one")
    three = train(shuffled(frame), "value", **given, workers=3)
    assert len(three.manifest.provenance.ranks) == 3
    assert one.manifest.result == three.manifest.result

    target = (frame.groupby("query")["value"].transform("max") - frame["value"]).to_numpy()
    rows = xgboost.DMatrix(frame[FEATURES], frame["value"])

    def with_pandas(margin, rows):
        return margin - (target - margin.mean(dtype=float)), np.ones(len(margin))

    stock = xgboost.train(PARAMS, rows, 3, obj=with_pandas)
    np.testing.assert_allclose(three.predict(frame)["prediction"], stock.predict(rows), atol=1e-3)
