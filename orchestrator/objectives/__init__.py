"""The objectives and metrics that we compute ourselves, so that they are alike on any cluster.

To add an objective:

1. Subclass `Objective` (see `interface.py`; `Squared` in `losses.py` is the shortest example),
   and name the class in its module's `LOSSES`. `registry.py` gathers those.
2. In `records/objectives.py`, add that name to `LossName`, and give it as the `loss` of the
   objective's entry in `OBJECTIVES`.
3. List any parameter of its own in that entry's `own`, and in `OF_OBJECTIVES` in
   `records/parameters.py`.
4. Add labels for it to `LABELS` in `tests/objectives/test_losses.py`, whose tests
   compare its gradients with XGBoost's.

To add a metric, list it in `records/objectives.py`. If it is a mean over the rows, write its
formula in `metrics.py`, and otherwise subclass `SetMetric`.
"""
