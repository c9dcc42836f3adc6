"""The independent check, which proves recorded trees from the rows and has XGBoost grow nothing.

Start in `proof.py`, on the driver. On each worker, `rank.py` goes through the rounds with the
gradients that training had, and `judge.py` compares each tree with what its rows allow:

- `bin_codes.py` holds the rows and sends them down a tree, and `shard.py` sums their gradients.
- `gains.py` finds each node's weight and best split, and `vector_leaves.py` for several outputs.
- `xgboost_growth.py` has the rules that differ between XGBoost's releases and devices.
- `column_sampling.py` decides which features count, and whether their draws were random.
"""
