"""Applying a finished model to other rows.

Start with `predictions` in `predict.py`, which `Run.predict` calls. `features.py` encodes the rows,
unless `plain.py` finds that they need nothing, and `predictor.py` predicts them. These three import
neither Dask nor numba, so that a model can be served without them. `reasons.py` ranks the
contributions, and `routed.py` is faster for large tables. `writing.py` writes the results to a
file, `folders.py` to a folder of parts, and `onnx/` exports the model.
"""
