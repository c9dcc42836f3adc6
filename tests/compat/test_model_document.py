"""Our reader and writer of UBJSON, against XGBoost's."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.compat.model_document import from_ubjson, to_ubjson, ubjson_key
from orchestrator.model import model_file

pytestmark = pytest.mark.contract

MODELS = Path(__file__).parents[1] / "fixtures/models"
CONTENT = (MODELS / "xgboost-3.2.0/dart/model.ubj").read_bytes()


def plain(document):
    return json.loads(json.dumps(document, default=np.ndarray.tolist))


def test_it_is_read_as_xgboost_reads_it():
    booster = model_file.load(CONTENT)
    as_text = json.loads(booster.save_raw("json"), parse_float=lambda s: float(np.float32(s)))
    assert plain(from_ubjson(model_file.to_bytes(booster))) == as_text


def test_it_is_written_as_xgboost_writes_it():
    contents = [file.read_bytes() for file in MODELS.glob("*/*/model.ubj")]
    assert contents
    assert [to_ubjson(from_ubjson(content)) for content in contents] == contents


def test_a_file_that_is_cut_short_is_refused():
    for size in range(0, len(CONTENT), 23):
        with pytest.raises(ValueError, match="not a model file"):
            from_ubjson(CONTENT[:size])


@pytest.mark.parametrize(
    "content",
    [
        b"{" + (ubjson_key("a") + b"T") * 2 + b"}",
        b"{}{}",
        b"SL" + b"\xff" * 8,
        b"Si\x01a",
        b"SL" + (1).to_bytes(8) + b"\xff",
        b"[$d#L" + (2**60).to_bytes(8),
        b"[$Z#L" + (0).to_bytes(8),
        b"[#L" + (2**60).to_bytes(8),
        (b"[#L" + (1).to_bytes(8)) * 5000 + b"Z",
    ],
    ids=["twice", "trailing", "negative", "short", "bytes", "huge", "untyped", "long", "deep"],
)
def test_what_is_ambiguous_or_boundless_is_refused(content):
    with pytest.raises(ValueError, match="not a model file"):
        from_ubjson(content)


@settings(max_examples=300)
@given(st.integers(0, len(CONTENT)), st.integers(0, 12), st.binary(max_size=12))
def test_any_bytes_give_a_document_or_a_value_error(at, removed, added):
    document = None
    with suppress(ValueError):
        document = from_ubjson(CONTENT[:at] + added + CONTENT[at + removed :])
    if document is not None:
        written = to_ubjson(document)
        assert to_ubjson(from_ubjson(written)) == written
