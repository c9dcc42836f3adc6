import shutil

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator.display.text import diff_lines
from tests.generated import FEATURES, shuffled, table

COMMON = {"label": "value", "features": FEATURES, "rounds": 3}


@pytest.fixture(scope="module")
def frame():
    return table(2_000).assign(row=range(2_000))


def test_the_same_model_from_another_layout(frame, train, tmp_path):
    other = train(shuffled(frame), **COMMON, workers=2, store=tmp_path / "other")
    found = orchestrator.diff(train(frame, **COMMON), other)
    assert found.same_model
    assert [(d.name, d.a, d.b) for d in found.environment] == [("ranks", 1, 2)]
    assert not any([found.recipe, found.schema, found.rows, found.metrics, found.predictions])


def test_a_setting_is_followed_to_its_first_node_and_its_effect(frame, train):
    a, b = train(frame, **COMMON), train(frame, **COMMON, params={"max_depth": 2})
    found = orchestrator.diff(a, b)
    assert [(d.name, d.a, d.b) for d in found.recipe] == [("max_depth", 6, 2)]
    at = found.first_difference
    assert (at.round, at.tree, at.node, at.b[:6]) == (0, 0, 3, "a leaf")
    gap = np.abs(a.predict(frame)["prediction"].astype(float) - b.predict(frame)["prediction"])
    assert (found.predictions.rows, found.predictions.largest_change) == (2_000, gap.max())
    assert found.predictions.mean_change == pytest.approx(gap.mean())
    assert found.metrics[0].b == b.metrics["train"]["rmse"]


@pytest.mark.parametrize(("ids", "counts"), [(["row"], (30, 7, 5)), (None, (35, 12, None))])
def test_rows_are_counted_from_the_chunks_that_differ_alone(ids, counts, frame, train, store):
    march = frame.index[frame["month"] == 3][:12]
    edited = frame.drop(march[:7])
    edited.loc[march[7:], "value"] += 1
    edited = pd.concat([edited, table(30, 9).assign(row=range(-30, 0), month=3)])
    a, b = (train(rows, **COMMON, id=ids, partition_by="month") for rows in (frame, edited))
    shared = set(a.manifest.result.inputs.dataset.chunks) & set(
        b.manifest.result.inputs.dataset.chunks
    )
    for ref in shared:
        shutil.rmtree(store / "chunks" / ref.id)
    rows = orchestrator.diff(a, b).rows["train"]
    assert (rows.added, rows.removed, rows.changed) == counts
    assert (len(shared), rows.chunks_read, rows.unchanged) == (11, 2, 1_988)


def test_another_schema_and_a_missing_store(frame, train, store):
    a = train(frame, "kind", features=["x", "tree"], rounds=2)
    b = train(frame, "kind", features=["tree", "shop", "x"], rounds=2)
    found = orchestrator.diff(a, b)
    assert [(d.name, d.a, d.b) for d in found.schema] == [("shop", None, "feature, category")]
    assert (found.rows["train"].added, found.rows["train"].unchanged) == (0, 2_000)
    flipped = a.predict(frame)["prediction"] != b.predict(frame)["prediction"]
    assert found.predictions.other_class == flipped.mean() > 0
    shutil.rmtree(store)
    text = "\n".join(diff_lines(orchestrator.diff(a, b)))
    assert "The rows could not all be compared" in text
    assert "The first difference is in round 0" in text
