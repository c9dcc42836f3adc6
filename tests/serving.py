"""A table with every type of column, and helpers for the tests of serving."""

import json
import unicodedata
from datetime import date, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd

COLUMNS = [
    *("real", "narrow", "whole", "gappy", "price", "flag", "maybe", "word", "level", "code"),
    *("moment", "zoned", "day", "wait", "nothing", "emb"),
]
OPTIONS = {"features": COLUMNS, "categorical": ["code"], "missing": [-999, "?"], "id": "ticket"}


def typed(rows, seed=0):
    """Return rows whose labels depend on each feature. Seed 0 lacks some categories of others."""
    random = np.random.default_rng(seed)
    u = pd.DataFrame(random.random((rows, len(COLUMNS))), columns=COLUMNS)

    def holed(values, gap=np.nan):
        return pd.Series(values).mask(random.random(rows) < 0.1, gap)

    def pick(options, by):
        return np.array(options)[(by * len(options)).astype(int)]

    cafe = unicodedata.normalize("NFD" if seed else "NFC", "café")
    start = pd.Timestamp("2020-01-01") + pd.to_timedelta((u["moment"] * 1e13).round(), "us")
    hours = pd.to_timedelta((u["zoned"] * 999).round(), "h")
    frame = pd.DataFrame(
        {
            "real": holed(holed(u["real"]), -999),
            "narrow": holed(u["narrow"]).astype("float32"),
            "whole": holed((u["whole"] * 50).astype(int), -999),
            "gappy": holed((u["gappy"] * 9).astype(int)).astype("Int64"),
            "price": [Decimal(int(cents)).scaleb(-2) for cents in u["price"] * 9_999],
            "flag": u["flag"] > 0.5,
            "maybe": holed(u["maybe"].round()).astype("boolean"),
            "word": holed(pick(["None", cafe, "?", "杉", "007", f"new {seed}"], u["word"])),
            "level": pd.Categorical(holed(pick([f"l{n}" for n in range(70)], u["level"] ** 4))),
            "code": pick([-999, 2, 30, 10, -4, 7 + seed], u["code"]),
            "moment": holed(start, pd.NaT),
            "zoned": pd.Timestamp("2021-03-01", tz="Asia/Tokyo") + hours,
            "day": [date(1969, 6, 1) + timedelta(int(days)) for days in u["day"] * 999],
            "wait": pd.to_timedelta((u["wait"] * 99).round(), "h"),
            "nothing": np.nan,
            "emb": [[share, 1 - share] for share in u["emb"]],
        }
    )
    signal = (u.round().sum(axis=1) - 8) / 2 + 2 * (frame["real"] == -999)
    years = random.uniform(0.1, 1, rows)
    return frame.assign(
        ticket=np.arange(rows) + 2**60,
        value=signal,
        answer=np.where(signal > 0, "late", "on time"),
        truth=signal > 0,
        grade=signal.round().clip(-2, 3).astype(int) + 5,
        claims=random.poisson(years * np.exp(signal / 2)),
        lower=np.exp(signal),
        upper=np.where(years > 0.8, np.inf, np.exp(signal)),
        years=years,
        weight=random.uniform(0.5, 2, rows),
        query=np.arange(rows) // 10,
        **{f"prior{n}": random.normal(0, 0.3, rows) for n in range(6)},
    ).set_axis(np.arange(rows)[::-1] * 2)


def as_json(frame):
    """Return the rows as a client would send them: times and durations as text."""
    plain = frame.astype(object)
    return json.dumps(plain.where(plain.notna(), None).to_dict("records"), default=str)


def as_feed(frame, session):
    """Return the inputs of an ONNX model, in the types that the manual gives."""
    positions = {f"emb_{at}": frame["emb"].str[at] for at in range(2)}
    frame = frame.assign(wait=frame["wait"] / pd.Timedelta(days=1), **positions)
    forms = {
        "tensor(double)": lambda column: column.astype("float64").to_numpy(),
        "tensor(string)": lambda column: column.astype("string").fillna("").to_numpy(object),
        "tensor(int64)": lambda column: (
            pd.to_datetime(column, utc=True).to_numpy("datetime64[us]").view(np.int64)
        ),
    }
    return {each.name: forms[each.type](frame[each.name]) for each in session.get_inputs()}


def post(model, body, type="application/json"):
    """Return what MLflow's scoring server answers."""
    from mlflow.pyfunc import scoring_server

    text = json.dumps(body) if isinstance(body, dict) else body
    reply = scoring_server.invocations(text, type, model, model.metadata.get_input_schema())
    return json.loads(reply.response)["predictions"]
