"""Our metrics against scikit-learn's, or a formula, on all rows together."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest
import xgboost
from scipy import special, stats
from sklearn import metrics as sk

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.ingest.shards import Rows
from orchestrator.objectives.evaluator import Evaluator
from orchestrator.records.objectives import EXACT_METRICS, NOT_IN_XGBOOST, metric_family
from tests.exact.ranks import on_ranks
from tests.generated import FEATURES, LABELS, table

ROWS = 2_000


def mean_of(term):
    return lambda y, p, sample_weight: np.average(term(y, p), weights=sample_weight)


def one_against_the_rest(score):
    def weighted_by_prevalence(y, p, sample_weight):
        truth = np.eye(p.shape[1])[y.astype(int)]
        return score(truth, p, average="weighted", sample_weight=sample_weight)

    return weighted_by_prevalence


def ks(y, p, sample_weight):
    false_positive_rate, recall, _ = sk.roc_curve(y, p, sample_weight=sample_weight)
    return np.abs(recall - false_positive_rate).max()


def ks_of_classes(y, p, sample_weight):
    each = [ks(y == code, p[:, code], sample_weight) for code in range(p.shape[1])]
    return np.average(each, weights=np.bincount(y.astype(int), sample_weight))


def gini(auc):
    return lambda y, p, **weight: 2 * auc(y, p, **weight) - 1


BINARY = {
    "ks": ks,
    "gini": gini(sk.roc_auc_score),
    "brier": sk.brier_score_loss,
    "logloss": sk.log_loss,
    "error": lambda y, p, **weight: sk.zero_one_loss(y, p > 0.5, **weight),
    "error@0.7": lambda y, p, **weight: sk.zero_one_loss(y, p > 0.7, **weight),
    "auc": sk.roc_auc_score,
    "aucpr": sk.average_precision_score,
    "rmse": sk.root_mean_squared_error,
}
MULTICLASS = {
    "ks": ks_of_classes,
    "gini": gini(one_against_the_rest(sk.roc_auc_score)),
    "brier": mean_of(lambda y, p: np.square(p - np.eye(3)[y.astype(int)]).sum(axis=1)),
    "mlogloss": sk.log_loss,
    "merror": lambda y, p, **weight: sk.zero_one_loss(y, p.argmax(axis=1), **weight),
    "auc": one_against_the_rest(sk.roc_auc_score),
    "aucpr": one_against_the_rest(sk.average_precision_score),
}
ANY_VALUE = {
    "rmse": sk.root_mean_squared_error,
    "mae": sk.mean_absolute_error,
    "mape": sk.mean_absolute_percentage_error,
    "mphe": mean_of(lambda y, p: special.pseudo_huber(1, y - p)),
}
COUNT = {
    "poisson-deviance": sk.mean_poisson_deviance,
    "rmsle": sk.root_mean_squared_log_error,
    "poisson-nloglik": mean_of(lambda y, p: -stats.poisson.logpmf(y, p)),
    "tweedie-nloglik@1.3": mean_of(lambda y, p: p**0.7 / 0.7 + y * p**-0.3 / 0.3),
}
COST = {
    "gamma-deviance": sk.mean_gamma_deviance,
    "gamma-nloglik": mean_of(lambda y, p: -stats.expon.logpdf(y, scale=p)),
}
JUDGES = {
    "binary:logistic": (special.expit, BINARY),
    "binary:logitraw": (special.expit, BINARY),
    "multi:softprob": (lambda margin: special.softmax(margin, axis=1), MULTICLASS),
    "reg:squarederror": (lambda margin: margin, ANY_VALUE),
    "count:poisson": (np.exp, COUNT),
    "reg:gamma": (np.exp, COST),
}
"""By objective, the inverse link and each metric's oracle."""


def expected(objective, label, margin, weight):
    inverse_link, judges = JUDGES[objective]
    predicted = inverse_link(margin.astype(np.float64).squeeze())
    weight = None if weight is None else weight.astype(np.float64)
    return {
        name: judge(label.astype(np.float64), predicted, sample_weight=weight)
        for name, judge in judges.items()
    }


@dataclass(frozen=True)
class ThreadCommunicator(Communicator):
    collective: Any = None

    def allreduce(self, array):
        return self.collective(array)


def measured(objective, label, margin, weight=None, cuts=(), names=None):
    """The metrics when the rows are divided between ranks at `cuts`."""
    params = {"objective": objective, "num_class": margin.shape[1]}
    rows = Rows(margin, np.zeros(len(label), np.uint64), label, weight=weight)
    shares = np.split(np.arange(len(label)), cuts)

    def work(rank, allreduce):
        comm, mine = (
            ThreadCommunicator(rank, len(shares), 1, "", collective=allreduce),
            rows[shares[rank]],
        )
        with ThreadPoolExecutor(1) as pool:
            evaluator = Evaluator(mine, params, names or list(JUDGES[objective][1]), comm, pool)
            return evaluator.metrics(evaluator.evaluate(mine.features))

    first, *others = on_ranks(len(shares), work)
    assert all(other == first for other in others)
    return first


def coded(rows):
    frame = table(rows)
    return frame.assign(kind=frame["kind"].factorize()[0])


def scored(objective):
    """Labels in ascending order, margins with many ties, and weights with some zeros."""
    frame, random = coded(ROWS).sort_values(LABELS[objective]), np.random.default_rng(0)
    label = frame[LABELS[objective]].to_numpy(np.float32)
    hint = np.eye(3)[label.astype(int)] if "multi" in objective else np.tanh(label[:, None])
    noise = random.normal(size=(40, hint.shape[1]))[random.integers(0, 40, ROWS)]
    weight = (frame["weight"] * (frame["month"] > 1)).to_numpy(np.float32)
    return label, (hint + noise).astype(np.float32), weight


def test_every_exact_metric_has_an_oracle():
    judged = {metric_family(name) for _, judges in JUDGES.values() for name in judges}
    elsewhere = {"quantile", "expectile", "ndcg", "map", "pre", "concordance", "cox-nloglik"}
    elsewhere |= {"aft-nloglik", "interval-regression-accuracy"}  # beside their objectives' tests
    assert judged == EXACT_METRICS - elsewhere


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("objective", JUDGES)
def test_metrics_are_the_oracles_however_the_rows_are_divided(objective, weighted):
    label, margin, weight = scored(objective)
    weight = weight if weighted else None
    found = measured(objective, label, margin, weight)
    assert found == pytest.approx(expected(objective, label, margin, weight), rel=1e-9)
    # Some of these ranks hold one class alone, and one holds no rows.
    assert measured(objective, label, margin, weight, cuts=[7, 7, 1_500]) == found


@pytest.mark.exactness
@pytest.mark.parametrize("objective", sorted(set(JUDGES) - {"binary:logitraw"}))
def test_a_name_means_what_it_means_in_stock_xgboost(objective):
    label, margin, weight = scored(objective)
    # XGBoost interpolates between the points of the precision-recall curve, and we do not.
    names = [name for name in JUDGES[objective][1] if name not in ("aucpr", *NOT_IN_XGBOOST)]
    matrix = xgboost.DMatrix(margin, label, weight=weight, base_margin=margin, nthread=1)
    params = {"objective": objective, "eta": 0, "eval_metric": names, "nthread": 1}
    params |= {"num_class": 3} if "multi" in objective else {}
    log = {}
    xgboost.train(params, matrix, 1, evals=[(matrix, "all")], evals_result=log, verbose_eval=False)
    stock = dict(zip(names, (values[0] for values in log["all"].values()), strict=True))
    assert measured(objective, label, margin, weight, names=names) == pytest.approx(stock, 1e-5)


def test_an_undefined_metric_is_none():
    label, margin = np.zeros(4, np.float32), np.ones((4, 1), np.float32)
    found = measured("binary:logistic", label, margin, names=["auc", "aucpr", "mape", "error"])
    assert found == {"auc": None, "aucpr": None, "mape": None, "error": 1}


def test_a_class_with_no_rows_takes_no_part_in_the_auc():
    label, margin, _ = scored("multi:softprob")
    label, margin = label[label < 2], margin[label < 2]
    probability = special.softmax(margin.astype(np.float64), axis=1)[:, :2]
    wanted = MULTICLASS["auc"](label, probability, None)
    assert measured("multi:softprob", label, margin)["auc"] == pytest.approx(wanted, rel=1e-9)


def test_a_row_of_weight_zero_counts_for_nothing_even_if_its_error_is_infinite():
    label, weight = np.float32([0, 2]), np.float32([0, 3])
    found = measured("reg:squarederror", label, np.ones((2, 1), np.float32), weight)
    assert found["mape"] == 0.5


@pytest.mark.parametrize("objective", ["binary:logistic", "multi:softprob", "reg:squarederror"])
@pytest.mark.thorough
def test_a_run_on_three_ranks_reports_the_metrics_of_all_rows(objective, train):
    frame, label = coded(6_000), LABELS[objective]
    sets = {"train": frame[:3_000], "validation": frame[3_000:4_500], "later": frame[4_500:]}
    params = {"objective": objective, "eval_metric": list(JUDGES[objective][1]), "max_depth": 3}
    params |= {"scale_pos_weight": 3} if objective == "binary:logistic" else {}
    run = train(
        sets["train"],
        label,
        features=FEATURES[:4],
        weight="weight",
        validation=sets["validation"],
        holdouts={"later": sets["later"]},
        params=params,
        rounds=3,
        workers=3,
    )
    assert len(run.manifest.provenance.ranks) == 3
    for name, rows in sets.items():
        margin = run.booster.inplace_predict(rows[FEATURES[:4]], predict_type="margin")
        truth, weight = (rows[column].to_numpy(np.float32) for column in (label, "weight"))
        assert run.metrics[name] == pytest.approx(expected(objective, truth, margin, weight), 1e-8)
