"""Each public data set trains and replays from its files as they are."""

import pytest

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "years", "marital", "occupation", "relationship"),
    *("race", "sex", "gain", "loss", "hours", "country", "income"),
]


def numbered(count):
    return [f"c{number}" for number in range(count)]


BINARY = {"objective": "binary:logistic"}
# The workflow's data, its params, the rows, the features, and any validation file.
SETS = {
    "adult/adult.data.gz": ({"columns": ADULT, "label": "income", "missing": "?"}, {}, 32_561, 14),
    "agaricus/agaricus.txt.train": (
        {"format": "libsvm", "label": "label"},
        BINARY,
        6_513,
        127,
        "agaricus/agaricus.txt.test",
    ),
    "bank-marketing/bank-additional.csv": ({"label": "y", "positive": "yes"}, {}, 4_119, 20),
    "bike-sharing/hour.csv.gz": (
        {"label": "cnt", "id": "instant", "drop": ["casual", "registered"]},
        {"objective": "count:poisson"},
        17_379,
        13,
    ),
    "california-housing/housing.csv.gz": ({"label": "median_house_value"}, {}, 20_640, 9),
    "covertype/covtype.20k.data.gz": (
        {"columns": numbered(55), "label": "c54"},
        {"objective": "multi:softprob"},
        20_000,
        54,
    ),
    "higgs/binary.train.gz": (
        {"columns": numbered(29), "label": "c0"},
        BINARY,
        7_000,
        28,
        "higgs/binary.test.gz",
    ),
    "lightgbm-rank/rank.train.gz": (
        {"format": "libsvm", "label": "label"},
        {"objective": "rank:ndcg"},
        3_005,
        301,
        "lightgbm-rank/rank.test.gz",
    ),
    "veterans/veterans_lung_cancer.csv": (
        {"label": ["Survival_label_lower_bound", "Survival_label_upper_bound"]},
        {},
        137,
        11,
    ),
    "wine-quality": ({"label": "quality"}, {"objective": "multi:softprob"}, 6_497, 11),
}


@pytest.mark.parametrize("path", SETS)
def test_it_trains_and_replays(path, real_data, train, replay):
    data, params, rows, features, *held = SETS[path]
    workflow = {"data": {"path": real_data / path, **data}, "params": params, "rounds": 3}
    run = train(workflow=workflow, validation=real_data / held[0] if held else None, workers=2)
    dataset = run.manifest.result.inputs.dataset
    assert (dataset.rows, len(dataset.table_schema.features)) == (rows, features)
    first, *_, last = run.history.iloc[:, 0]
    assert last > first if "rank" in path else last < first
    assert replay(run, workers=3).identical
    assert len(run.predict(real_data / path)) == rows
