"""Where the margins are our own, on a GPU, the guard still finds XGBoost's faults."""

import pytest
from xgboost import QuantileDMatrix

from orchestrator.errors import EngineFault
from tests.engines import faults
from tests.engines.faults import ROUND, injected
from tests.generated import FEATURES, table
from tests.host_gpu import on_host_gpus
from tests.marks import thorough

pytestmark = pytest.mark.exactness


def wrong_partition(booster, predict, matrix, **options):
    """The margins that XGBoost kept while it grew the trees are not those of the trees."""
    margin = predict(booster, matrix, **options)
    if isinstance(matrix, QuantileDMatrix) and booster.num_boosted_rounds() == ROUND + 1:
        margin[0] += 1
    return margin


def tree_fault(edit):
    return {"method": "boost", "fault": faults.wrong_tree, "edit": edit}


SAVED = "the saved model does not give the training margins"
LEAF = ".* the rows in that leaf give"
FAULTS = {
    "a wrong partition": ({"method": "predict", "fault": wrong_partition}, 0.3, SAVED),
    "a wrong file": ({"method": "save_raw", "fault": faults.wrong_file}, 0.3, SAVED),
    "leaves of the wrong sign": (tree_fault(faults.negate_the_leaves), 0.3, LEAF),
    "a lesser leaf in a blow-up": (tree_fault(faults.halve_the_smallest_leaf), 3, LEAF),
    "a leaf's cover in a blow-up": (tree_fault(faults.halve_a_cover), 3, LEAF),
    "going back": (
        {"method": "__getitem__", "fault": faults.wrong_rewind},
        3,
        "the model before this round",
    ),
}


@pytest.mark.parametrize("name", thorough(FAULTS, but=["a wrong partition"]))
def test_a_fault_is_reported(name, client, train):
    fault, eta, problem = FAULTS[name]
    options = {"features": FEATURES, "params": {"max_depth": 3, "eta": eta}, "rounds": ROUND + 1}
    with (
        on_host_gpus(client),
        injected(client, **fault),
        pytest.raises(EngineFault, match=f"^Engine fault in round {ROUND}: {problem}"),
    ):
        train(table(1_500), "value", **options, workers=2)
