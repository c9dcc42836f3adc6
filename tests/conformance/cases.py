"""What the portable guarantee covers, as a table of cases, and the rows that they all train on.

Each test in this folder states one property, and runs on these cases. A new objective needs only a
line here. What is particular to it, such as its formulas, is tested in tests/objectives/.
"""

from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pytest

from orchestrator.compat.xgboost_versions import INSTALLED
from tests import generated, own_code, several_labels
from tests.generated import FEATURES, SAMPLED
from tests.several_labels import FLAGS, NUMBERS, VALUES, VECTORS

ROUNDS = 5
LARGE, SMALL = 24_000, 1_500
"""Numbers of rows. The first leaves over 20,000 to train on."""


@cache
def table(rows):
    """The generated table, with further columns for the cases. Callers must not change it."""
    frame = several_labels.table(rows)
    # Some queries have one row, some equal labels, one is long, and copied rows tie.
    query = (
        frame["query"]
        .mask(frame.index < 20, frame.index.to_series())
        .mask(frame.index % 50 == 25, -1)
    )
    relevance = frame["grade"].mask(query % 17 == 0, query % 4)
    # Half of the times are tied, and the bounds have every kind of censoring.
    time = frame["lower"].where(frame["month"] > 6, np.ceil(frame["lower"]))
    is_open = np.isinf(frame["upper"])
    return frame.assign(
        query=query,
        query_weight=query % 7 / 3,
        relevance=relevance,
        relevant=relevance // 3,
        time=time.mask(is_open, -time),
        earliest=time.mask(~is_open & (frame["steps"] == 0), 0),
        latest=time.mask(frame["steps"] == 1, 1.5 * time).mask(is_open, np.inf),
        seldom=frame["yes"] * (frame["steps"] == 0) * frame["flag"],
        outlier=frame["value"].mask(frame.index == 7, 1e12),
    )


@dataclass(frozen=True)
class Case:
    label: str | list[str]
    params: dict
    keywords: dict = field(default_factory=dict)
    """Further arguments of `train`."""
    code: dict = field(default_factory=dict)
    """The user's functions, which a replay and an audit must be given too."""

    def options(self, **params):
        """The arguments of `train`: weighted, sampled, and with categories and a split."""
        # Vector leaves take categories from XGBoost 3.3.
        has_categories = "multi_strategy" not in self.params or INSTALLED >= (3, 3)
        return {
            "label": self.label,
            "features": FEATURES if has_categories else NUMBERS,
            "weight": "weight",
            "validation": 0.15,
            "rounds": ROUNDS,
            "params": SAMPLED | self.params | params,
            **self.keywords,
            **self.code,
        }


_METRICS = {
    "binary:logistic": ["error", "auc", "aucpr", "logloss"],
    "multi:softprob": ["merror", "auc", "aucpr", "mlogloss"],
    "reg:squarederror": ["mae", "rmse"],
    "rank:ndcg": ["auc", "ndcg-", "ndcg@5"],
    "rank:pairwise": ["auc", "ndcg-", "ndcg@5"],
    "rank:map": ["aucpr", "pre@3", "map-", "map@5"],
    "survival:cox": ["cox-nloglik", "concordance"],
    "survival:aft": ["aft-nloglik", "interval-regression-accuracy", "concordance"],
}
_QUERIES = {"group": "query", "weight": "query_weight"}


def _params(objective, **others):
    return {"objective": objective, "eval_metric": _METRICS.get(objective), **others}


def _short(objective):
    return objective.replace(":", "-")


PLAIN = {_short(name): Case(label, _params(name)) for name, label in generated.LABELS.items()}
PLAIN["own"] = Case(
    "value",
    _params("reg:squarederror"),
    code={"objective": own_code.lopsided, "metric": own_code.close},
    keywords={"maximize": True},
)

LEVELS = {
    "quantile": Case("value", _params("reg:quantileerror", quantile_alpha=[0.9])),
    "quantiles": Case("value", _params("reg:quantileerror", quantile_alpha=[0.1, 0.5, 0.55])),
    "absolute": Case("value", _params("reg:absoluteerror")),
    "expectile": Case("value", _params("reg:expectileerror", expectile_alpha=[0.7])),
    "expectiles": Case("value", _params("reg:expectileerror", expectile_alpha=[0.1, 0.5, 0.8])),
    "log": Case("cost", _params("reg:squaredlogerror")),
    "log1p": Case("cost", _params("reg:squaredlog1perror")),
    "hinge": Case("yes", _params("binary:hinge")),
}

SEVERAL_LABELS = {
    f"several-{_short(name)}": Case(labels, _params(name))
    for name, labels in several_labels.LABELS.items()
} | {
    "several-absolute": Case(VALUES, _params("reg:absoluteerror")),
    "several-log": Case(["cost", "lower"], _params("reg:squaredlogerror")),
    "several-hinge": Case(FLAGS, _params("binary:hinge")),
}

VECTOR_LEAVES = {
    "vector-values": Case(VALUES, _params("reg:squarederror", **VECTORS)),
    "vector-flags": Case(FLAGS, _params("binary:logistic", **VECTORS)),
    "vector-classes": Case("kind", _params("multi:softprob", **VECTORS)),
    "vector-quantiles": Case(
        "value", _params("reg:quantileerror", quantile_alpha=[0.1, 0.9], **VECTORS)
    ),
}

RANKING = {
    f"{name}-{pairs}": Case(label, _params(f"rank:{name}", lambdarank_pair_method=pairs), _QUERIES)
    for name, label in {"ndcg": "relevance", "pairwise": "relevance", "map": "relevant"}.items()
    for pairs in ("topk", "mean")
}
RANKING["own-ranking"] = Case(
    "relevance",
    RANKING["ndcg-topk"].params,
    keywords=_QUERIES | {"maximize": True},
    code={"objective": own_code.softmax_of_query, "metric": own_code.reciprocal_rank},
)

SURVIVAL = {"cox": Case("time", _params("survival:cox"))} | {
    f"aft-{noise}": Case(
        ["earliest", "latest"],
        _params("survival:aft", aft_loss_distribution=noise, aft_loss_distribution_scale=0.75),
    )
    for noise in ("normal", "logistic", "extreme")
}

OBJECTIVES = PLAIN | LEVELS | SEVERAL_LABELS | VECTOR_LEAVES | RANKING | SURVIVAL
"""Each objective with ordinary settings, on rows from which it learns."""

HARD = {
    "outlier": Case("outlier", _params("reg:squarederror")),
    "rare-positives": Case(
        "seldom", _params("binary:logistic", scale_pos_weight=7, eta=0.1, reg_lambda=0)
    ),
    "lossguide-exposure": Case(
        "count",
        _params("count:poisson", grow_policy="lossguide", max_leaves=9, max_depth=0),
        {"exposure": "years"},
    ),
    "constraints-margin": Case(
        "cost",
        _params(
            "reg:gamma",
            monotone_constraints={"x": 1},
            interaction_constraints=[["x", "tree"], ["skewed", "shop"]],
            colsample_bylevel=0.7,
        ),
        {"base_margin": "share"},
    ),
    "forest": Case("kind", _params("multi:softprob", num_parallel_tree=2, subsample=1, max_bin=16)),
    "ranking-metric": Case(
        "relevant",
        _params("binary:logistic", eval_metric=["map@3", "ndcg@3"]),
        {"group": "query", "weight": None},
    ),
}
"""Awkward rows, offsets and other ways to grow a tree."""

CASES = OBJECTIVES | HARD

ONE_OF_EACH = (
    *("binary-logistic", "multi-softprob", "own", "quantiles", "expectiles", "hinge"),
    *("several-reg-squarederror", "vector-flags", "ndcg-mean", "own-ranking", "cox", "aft-extreme"),
)
"""A case of each family of objectives."""


def for_cases(names, *, quick=(), in_ci=CASES):
    """Parametrise a test by `name`. `make test` runs those in `quick`, and CI those in `in_ci`."""

    def marks(name):
        if name in quick:
            return []
        if name in in_ci:
            return [pytest.mark.thorough]
        return [pytest.mark.thorough, pytest.mark.exhaustive]

    return pytest.mark.parametrize("name", [pytest.param(n, marks=marks(n)) for n in names])
