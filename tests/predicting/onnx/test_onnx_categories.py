"""Many categories, every spelling of one, and the recorded types."""

import json
import unicodedata
from decimal import Decimal
from itertools import product

import numpy as np
import pandas as pd
import pytest

import orchestrator
from orchestrator import InternalError

pytestmark = pytest.mark.thorough
WINDOWS_1258 = "Vie\u0302\u0323t Nam", "Vi\u00ea\u0323t Nam"
LONG = " ".join(["Tha\u0300nh ph\u00f4\u0301 H\u00f4\u0300 Chi\u0341 Minh (Qu\u00e2\u0323n 1)"] * 3)
KOREAN = "\uc11c\uc6b0\u11af\ud2b9\ubcc4\uc2dc \uac15\ub0a8\uad6c \uc5ed\uc0bc\ub3d9"
ODD = ["10k\u2126", "\uf9e1", "300\u212a", WINDOWS_1258[1], LONG, f"{LONG}.", KOREAN, "tRue", "a"]


def exported(run, folder):
    import onnxruntime

    orchestrator.export(run, folder / "m.onnx")
    return onnxruntime.InferenceSession(folder / "m.onnx")


def served(session, **columns):
    feed = {name: np.array(values, object) for name, values in columns.items()}
    return session.run(["prediction"], feed)[0]


@pytest.mark.extras
def test_large_sets_of_categories_are_looked_up(train, tmp_path, monkeypatch):
    from orchestrator.predicting.onnx import trees

    monkeypatch.setattr(trees, "_LOOKUPS_AT_ONCE", 20)
    random, at = np.random.default_rng(0), np.arange(40_000)
    rows = pd.DataFrame({"a": at % 12_000, "b": at % 301, "c": at % 5}).map("k{}".format)
    rows.loc[::7, "a"] = None
    labels = random.normal(size=len(at)) + random.normal(size=301)[at % 301]
    params = {"max_depth": 5, "max_cat_threshold": 10_000}
    run = train(rows, labels, rounds=3, params=params)
    rows.loc[::11, "b"] = "unseen"
    found = served(exported(run, tmp_path), **rows.fillna(""))
    assert np.allclose(found, run.predict(rows)["prediction"], atol=1e-5)
    assert (tmp_path / "m.onnx").stat().st_size < 1_000_000


def test_a_letter_has_all_of_its_spellings():
    from orchestrator.predicting.onnx import spellings

    alphabet = "e\u00ea\u1eb9\u1ec7\u1ebf\u00e9\u0302\u0323\u0301\u0341\u0344\u0308\u00eb"
    alphabet += "\uac00\uac01\u1100\u1161\u11a8"
    alike = {}
    for size in (1, 2, 3):
        for text in map("".join, product(alphabet, repeat=size)):
            alike.setdefault(unicodedata.normalize("NFC", text), set()).add(text)
    for word, texts in alike.items():
        found = set(map("".join, product(*spellings.by_letter(word))))
        assert texts <= found
        assert {unicodedata.normalize("NFC", text) for text in found} == {word}


@pytest.fixture
def odd_run(train):
    rows = pd.DataFrame({"c": ODD * 30, "y": list(range(len(ODD))) * 30})
    return train(rows, "y", rounds=8, params={"objective": "reg:squarederror", "eta": 1})


@pytest.mark.extras
def test_every_spelling_is_matched(odd_run, tmp_path):
    forms = [unicodedata.normalize(form, word) for form in ("NFC", "NFD") for word in ODD]
    words = [*ODD, *forms, WINDOWS_1258[0], "TRUE", LONG[:-1], ""]
    expected = odd_run.predict(pd.DataFrame({"c": words}))["prediction"]
    assert np.allclose(expected[: len(ODD)], range(len(ODD)), atol=0.01)
    assert np.allclose(served(exported(odd_run, tmp_path), c=words), expected, atol=1e-5)


def test_the_check_sees_a_spelling_that_is_missed(odd_run, tmp_path, monkeypatch):
    from orchestrator.predicting.onnx import spellings

    monkeypatch.setattr(spellings, "by_letter", lambda w: [(w, unicodedata.normalize("NFD", w))])
    with pytest.raises(InternalError, match="differs from predict's"):
        orchestrator.export(odd_run, tmp_path / "m.onnx", data=False)


DAYS = pd.to_datetime(["2024-01-01", "2024-03-01", "2024-05-01"])
CODES = {
    "zeros": (["02134", "00501", "10001"], ["02134", "00501", "10001"]),
    "float32": (np.float32([0.1, 1.5, 3]), ["0.10000000149011612", "1.5", "3.0"]),
    "decimal": (list(map(Decimal, ["0.10", "1.50", "3.00"])), ["0.10", "1.50", "3.00"]),
    "long": ([2**60 + 1, 2**60 + 2, 5], [str(2**60 + 1), str(2**60 + 2), "5"]),
    "boolean": ([True, False, True], ["1", "False", "TRUE"]),
    "date": (DAYS.date, ["2024-01-01", "2024-03-01T00:00:00", "2024-05-01 00:00:00"]),
    "zoned": (DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").astype(str)),
}


def test_a_code_is_matched_as_its_type_is_usually_written(train, tmp_path):
    picks = np.random.default_rng(0).integers(3, size=(len(CODES), 900))
    rows = pd.DataFrame(
        {
            n: pd.Series(v).take(at).array
            for (n, (v, _)), at in zip(CODES.items(), picks, strict=True)
        }
    )
    run = train(rows, (picks == 1).sum(axis=0) * 1.5, categorical=list(CODES), rounds=10)
    assert (run.importance > 0).all()
    texts = {n: np.array(t)[at] for (n, (_, t)), at in zip(CODES.items(), picks, strict=True)}
    found = served(exported(run, tmp_path), **texts)
    assert np.allclose(found, run.predict(rows)["prediction"], atol=1e-5)


def test_the_graph_says_each_input_s_unit(train, tmp_path):
    steps = pd.to_timedelta(np.arange(200), "h")
    start = pd.Timestamp("2024-01-01")
    rows = pd.DataFrame({"wait": steps, "local": start + steps})
    rows["zoned"] = rows["local"].dt.tz_localize("Asia/Tokyo")
    session = exported(train(rows, np.sin(np.arange(200)), rounds=2), tmp_path)
    inputs = json.loads(session.get_modelmeta().custom_metadata_map["orchestrator.inputs"])
    assert inputs["wait"] == {"type": "duration", "unit": "days"}
    assert inputs["zoned"]["unit"] == "microseconds since 1970 in UTC"
    assert "not converted to UTC" in inputs["local"]["unit"]
