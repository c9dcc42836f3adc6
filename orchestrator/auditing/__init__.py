"""Audit: checking single rounds of a run, each from the trees before it. Start in `audit.py`.

There are two kinds, and both return the `Findings` of `findings.py`:

- `rebuilding.py` has XGBoost grow the rounds again, and so needs the recorded version and device.
- `independent/` proves the trees from the rows, under any XGBoost. It starts in its `proof.py`.
"""
