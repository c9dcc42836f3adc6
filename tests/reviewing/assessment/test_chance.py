"""What an assessment puts down to chance: intervals of means, useless models and weak segments."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logit
from sklearn.metrics import ndcg_score

import orchestrator
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.ingest.shards import Rows
from orchestrator.reviewing.assessment.means import means
from orchestrator.reviewing.assessment.scored import Scored


def scored(objective, margin, label, group=None, **columns):
    columns = {name: np.asarray(each, np.float32) for name, each in columns.items()}
    features, identities = np.empty((len(label), 0), "f"), np.arange(len(label), dtype=np.uint64)
    rows = Rows(features, identities, np.asarray(label, np.float32), group=group, **columns)
    params = {"objective": objective, "tweedie_variance_power": 1.5}
    margin = np.asarray(margin, np.float32)[:, None]
    return Scored.of(rows, margin, params, Communicator(0, 1, 1, ""), ThreadPoolExecutor(1))


def calibrated(kind, random, size=400):
    """Draw labels whose means are the predictions."""
    weight, years = random.lognormal(0, 1, size), random.uniform(0.1, 1, size)
    mean, group = random.uniform(0.1, 0.9, size), np.arange(size, dtype=np.uint64) // np.uint64(8)
    match kind:
        case "weighted shares":
            return scored("binary:logistic", logit(mean), random.random(size) < mean, weight=weight)
        case "rare and weighted":
            label = random.random(size) < mean / 50
            return scored("binary:logistic", logit(mean / 50), label, weight=weight)
        case "shares of groups":
            return scored("binary:logistic", logit(mean), random.random(size)[group] < mean, group)
        case "few counts":
            mean *= years / 50
            return scored("count:poisson", np.log(mean), random.poisson(mean), exposure=years)
        case "overdispersed counts":
            label = random.poisson(mean * years * random.gamma(0.3, 1 / 0.3, size))
            return scored("count:poisson", np.log(mean * years), label, exposure=years)
        case "amounts":
            return scored("reg:gamma", np.log(mean), random.exponential(mean), weight=weight)
        case "claims":
            label = random.gamma(random.poisson(mean / 5), 5)
            return scored("reg:tweedie", np.log(mean), label)
    label = 100 * mean + random.normal(size=size)[group] + random.normal(size=size)
    return scored("reg:squarederror", 100 * mean, label, group, weight=weight)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "kind",
    [
        *("weighted shares", "rare and weighted", "shares of groups", "few counts"),
        *("overdispersed counts", "amounts", "claims", "values of groups"),
    ],
)
def test_the_interval_of_the_actual_mean_covers_a_right_prediction(kind):
    random = np.random.default_rng(0)
    found = [means(calibrated(kind, random), 0) for _ in range(600)]
    covered = np.mean([low <= expected <= high for _, expected, (low, high) in found])
    assert 0.92 < covered < (1 if kind in ("rare and weighted", "few counts") else 0.985)


@pytest.mark.parametrize("events", [0, 3])
def test_few_events_get_the_exact_interval(events):
    label, years = np.arange(5000) < events, np.full(5000, 0.5)
    share = means(scored("binary:logistic", np.full(5000, -7.0), label), 0)
    assert share.interval == pytest.approx(stats.binomtest(events, 5000).proportion_ci(), rel=1e-3)
    rate = means(scored("count:poisson", np.full(5000, -7.0), label, exposure=years), 0)
    counts = np.nan_to_num(stats.chi2.ppf([0.025, 0.975], [2 * events, 2 * events + 2])) / 2
    assert rate.interval == pytest.approx(counts / years.sum(), rel=1e-3)


@pytest.mark.parametrize("objective", ["survival:cox", "survival:aft"])
def test_a_rows_influence_on_the_concordance_is_that_of_all_its_pairs(objective):
    random = np.random.default_rng(0)
    start, margin, weight = (random.integers(1, top, 200).astype(float) for top in (12, 9, 4))
    if objective == "survival:cox":
        end = start + random.choice([0, np.inf], 200)
        rows = scored(objective, -margin, np.where(end > start, -start, start), weight=weight)
    else:
        start[:5] = 0
        end = start + random.choice([0, 2, np.inf], 200)
        rows = scored(objective, margin, start, upper=end, weight=weight)
    precedes = (end[:, None] < start) | ((end[:, None] == start) & (end > start))
    pairs = precedes * np.outer(weight, weight)
    right = (1 + np.sign(margin - margin[:, None])) / 2
    value = np.average(right, weights=pairs)
    excess = pairs * (right - value) / pairs.sum()
    found = rows.measure(["concordance"])["concordance"]
    assert found.value == pytest.approx(value)
    assert found.influence == pytest.approx(excess.sum(axis=0) + excess.sum(axis=1))


@pytest.mark.thorough
def test_a_rankings_segments_keep_its_queries_whole(assessed):
    found, rows = assessed("ranking")
    rows, figures = rows[rows["set"] == "validation"], found.sets["validation"]
    top = int(found.skill_metric.partition("@")[2] or 32)
    ndcg = [ndcg_score([2**q.grade - 1], [q.prediction], k=top) for _, q in rows.groupby("query")]
    shares = pd.crosstab(rows["query"], rows.month.astype(str), normalize="index")
    assert len(figures.segments["month"]) == 12
    for segment in figures.segments["month"]:
        value = segment.metrics[found.skill_metric].value
        assert value == pytest.approx(np.average(ndcg, weights=shares[segment.name]))
        assert value == pytest.approx(figures.metrics[found.skill_metric].value, abs=0.02)


def regions(size, seed, unrelated=""):
    """Regions differ in their labels' mean, scale and noise. In some, `x` says nothing."""
    random = np.random.default_rng(seed)
    x, at = random.normal(size=size), random.integers(0, 5, size)
    region = np.array(list("abcde"))[at]
    cause = np.where(np.isin(region, list(unrelated)), random.normal(size=size), x)
    noise = random.normal(size=size) * np.array([0.5, 0.5, 0.5, 1.5, 0.5])[at]
    value = (cause + noise) * np.array([1, 1, 1, 1, 4])[at] + 2 * (at - 2)
    columns = {"x": x, "region": region, "shop": random.integers(0, 8, size), "value": value}
    return pd.DataFrame(columns).assign(yes=cause + noise > 0, years=np.exp(cause + noise))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("label", "params"),
    [
        ("value", {}),
        ("value", {"objective": "reg:quantileerror", "quantile_alpha": [0.1, 0.9]}),
        ("yes", {"objective": "binary:logistic"}),
        ("years", {"objective": "survival:cox"}),
    ],
)
def test_only_a_segment_in_which_the_model_fails_is_weak(train, client, label, params):
    holdouts = {"one": regions(4000, 1, "b"), "all": regions(2000, 2, "abcde")}
    run = train(
        regions(12_000, 0),
        label=label,
        features=["x", "region", "shop"],
        validation=0.4,
        holdouts=holdouts | {"few": regions(20, 3)},
        params=params | {"max_depth": 4},
        rounds=20,
    )
    found = orchestrator.validate(run)
    assert (found.searched, list(found.segments)) == (["region", "shop", "x"], ["region"])
    by_region = {name: figures.segments.get("region", ()) for name, figures in found.sets.items()}
    weak = [(name, each.name) for name in by_region for each in by_region[name] if each.weakness]
    assert weak == [("one", "b")]
    states = {name: figures.skill.state for name, figures in found.sets.items()}
    assert (states["validation"], states["few"]) == ("better", "unclear")
    if label != "value":  # there the region still says something
        assert states["all"] == {"yes": "worse", "years": "no better"}[label]
