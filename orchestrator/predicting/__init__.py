"""Applying a finished model to other rows.

Start with `predictions` in `predict.py`, which `Run.predict` calls. `features.py` encodes the rows,
unless `plain.py` finds that they need nothing, and `predictor.py` predicts them. These three import
neither Dask nor numba, so that a model can be served without them. `writing.py` writes the results
to a file, and `onnx/` exports the model.
"""
