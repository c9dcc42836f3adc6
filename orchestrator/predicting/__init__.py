"""Applying a finished model to other rows.

Start with `predictions` in `predict.py`, which `Run.predict` and the estimators call. The work is
done in `predictor.py`, which imports neither Dask nor numba, so that a model can be served without
them. `writing.py` writes the results to a file, and `onnx/` exports the model.
"""
