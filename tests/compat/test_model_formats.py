"""A model from any supported XGBoost predicts the same under this one, or both are named."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xgboost

import orchestrator
from orchestrator.compat.xgboost_versions import INSTALLED, NEWEST, OLDEST, minor_release
from orchestrator.errors import InputError
from orchestrator.model import model_file
from orchestrator.model.comparing import NamedForest
from orchestrator.model.forest import Forest
from orchestrator.replaying.verify import model_problems
from tests.fixtures.model_kinds import ROWS
from tests.generated import FEATURES

pytestmark = pytest.mark.contract

MODELS = Path(__file__).parents[1] / "fixtures/models"
FRAME = pd.read_csv(ROWS)[:60]


def test_there_are_models_of_every_supported_release():
    releases = sorted(minor_release(folder.name) for folder in MODELS.iterdir())
    assert releases == [(3, minor) for minor in range(OLDEST[1], NEWEST[1] + 1)]


@pytest.mark.parametrize(
    "folder", sorted(MODELS.glob("*/*")), ids=lambda path: str(path.relative_to(MODELS))
)
def test_it_predicts_what_its_own_xgboost_did(folder):
    run = orchestrator.load(folder)
    expected = pd.read_parquet(folder / "predictions.parquet")
    pd.testing.assert_frame_equal(run.predict(FRAME), expected, check_dtype=False, rtol=1e-6)
    assert list(model_problems(run.manifest.result, (folder / "model.ubj").read_bytes())) == []


@pytest.mark.parametrize("folder", sorted(MODELS.glob("*/squared")), ids=lambda p: p.parent.name)
def test_its_booster_recodes_categories_that_are_not_ascii(folder):
    table = pa.Table.from_pandas(FRAME[FEATURES][::-1], preserve_index=False)
    columns = [c.dictionary_encode() if "string" in str(c.type) else c for c in table.columns]
    columns = [
        c.cast(pa.dictionary(pa.int32(), pa.string()))
        if pa.types.is_dictionary(c.type)
        else c.cast(pa.float32())
        for c in columns
    ]
    matrix = xgboost.DMatrix(pa.table(columns, FEATURES), enable_categorical=True)
    expected = pd.read_parquet(folder / "predictions.parquet")["prediction"][::-1]
    np.testing.assert_array_equal(orchestrator.load(folder).booster.predict(matrix), expected)


def test_a_run_continues_a_parent_from_any_xgboost(train, tmp_path):
    for folder in MODELS.glob("*/poisson"):
        parent = orchestrator.load(shutil.copytree(folder, tmp_path / folder.parent.name))
        child = train(pd.read_csv(ROWS), "count", exposure="weight", parent=parent, rounds=1)
        assert child.booster.num_boosted_rounds() == 4
        assert orchestrator.verify(child).problems == []


def test_a_model_from_the_future_is_refused_with_both_versions():
    content = (MODELS / "xgboost-3.5.0/squared/model.ubj").read_bytes()
    with pytest.raises(InputError, match=f"XGBoost 3.99.0, and XGBoost {xgboost.__version__} "):
        model_file.load(content.replace(b"i\x03i\x05i\x00}", b"i\x03i\x63i\x00}"))


def test_vector_leaves_with_categories_are_never_saved_without_them(tmp_path):
    folder = MODELS / "xgboost-3.4.1/vector-categories"
    run, content = orchestrator.load(folder), (folder / "model.ubj").read_bytes()
    named = NamedForest.of(content, run.manifest.result.inputs.dataset.table_schema)
    assert max(len(trees[0].categories) for trees in named.forest.rounds) > 1
    assert len(run.predict(FRAME, iteration_range=(0, 2))) == len(FRAME)
    if INSTALLED < (3, 3):
        with pytest.raises(InputError, match="cannot save or change such a model"):
            run.booster.save_model(tmp_path / "model.ubj")
    else:
        assert Forest.of(run.booster).digests("00") == named.forest.digests("00")
