"""XGBoost's models, for training and prediction alike.

Through XGBoost: `model_file.py` loads and writes models, `boosters.py` makes boosters and reads
their margins, and `matrices.py` makes what they read. `external.py` takes a model from elsewhere,
and `stock.py` numbers the categories of one that goes there.

Without XGBoost: `forest.py` has the trees as arrays, and their digests. `model_checks.py` checks a
file before XGBoost sees it, and `recorded.py` holds a run's file to its manifest.

`routing.py` adds up the trees' leaves for dense rows, with numba, and `gpu_routing.py` on a GPU.
`comparing.py` says where two models differ.
"""
