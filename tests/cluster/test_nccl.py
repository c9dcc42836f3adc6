"""NCCL's errors, in XGBoost's words, raised on real workers."""

from pathlib import Path

import pytest
import xgboost
from xgboost import collective
from xgboost.core import XGBoostError

from orchestrator import ClusterError
from orchestrator.cluster.collective import nccl
from orchestrator.compat import xgboost_errors
from tests.clusters import notices
from tests.engines.faults import injected
from tests.generated import table
from tests.pretended_gpus import as_gpus

SMALL = {"label": "value", "features": ["x"], "rounds": 1, "device": "cuda", "workers": 2}
PLACE = "[12:00:00] /xgboost/src/collective/result.cc:78: \n- [coll.cu:174|12:00:00]: "
LATE = ["NCCL timeout", "NCCL future timeout", "Timeout, elapsed:"]
UNFIT = ["Failed to load NCCL from path: `", "NCCL version too old: ", "running on same CUDA "]


@pytest.mark.contract
def test_xgboost_has_these_words():
    library = Path(xgboost.build_info()["libxgboost"]).read_bytes()
    assert [
        text for text in [*LATE, *UNFIT, "NCCL failure: "] if text.encode() not in library
    ] == []


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, "late") for text in LATE),
        *((text, "unfit") for text in UNFIT),
        ("NCCL failure: invalid usage (run with NCCL_DEBUG=WARN for details).", "unfit"),
        ("NCCL failure: unhandled cuda error.  CUDA error: out of memory", "unfit"),
        ("NCCL failure: remote process exited or there was a network error.", "lost"),
    ],
)
def test_only_some_errors_mean_a_lost_peer(text, kind):
    error = XGBoostError(PLACE + text)
    assert xgboost_errors.is_timeout(error) == (kind == "late")
    assert xgboost_errors.is_from_collective(error) == (kind != "unfit")
    if kind == "unfit":
        assert type(xgboost_errors.explained(error)) is ClusterError


@pytest.fixture
def gpus(client, monkeypatch):
    monkeypatch.setattr(nccl, "_have_met", {})
    with as_gpus(client):
        yield


def fail(booster, grow, *arguments, text, **options):
    if collective.get_world_size() > 1:
        raise XGBoostError(PLACE + text)
    grow(booster, *arguments, **options)


@pytest.mark.thorough
@pytest.mark.usefixtures("gpus")
def test_it_is_checked_once_and_only_for_several_gpus(train, client, events):
    with injected(client, "update", fail, text="NCCL failure: unhandled system error."):
        with pytest.raises(ClusterError, match=r"NCCL cannot connect.*system error.*NCCL_DEBUG"):
            train(table(200), **SMALL)
        train(table(200), **SMALL | {"workers": 1})
    assert not any("again" in text or "Restarting" in text for text in notices(events))
    train(table(201), **SMALL)
    with injected(client, "update", fail, text="NCCL failure: unhandled system error."):
        train(table(202), **SMALL)


@pytest.mark.thorough
@pytest.mark.usefixtures("gpus")
def test_a_timeout_in_a_round_is_not_tried_again(train, client, events):
    with (
        injected(client, "boost", fail, text="NCCL timeout: 1800s."),
        pytest.raises(ClusterError, match="Raise tracker_timeout="),
    ):
        train(table(200), **SMALL)
    assert not any("Restarting" in text for text in notices(events))
