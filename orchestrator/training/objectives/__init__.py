"""The objectives and metrics that we compute ourselves, so that they are alike on any cluster.

To add an objective:

1. In `losses.py`, subclass `Objective` (see `interface.py`; `Squared` is the shortest example),
   and name the class in `LOSSES`.
2. In `records/objectives.py`, add that name to `LossName`, and give it as the `loss` of the
   objective's entry in `OBJECTIVES`. An entry without a `loss` trains on the pinned engine.
3. List any parameter of its own in that entry's `own`, and in `OF_OBJECTIVES` in
   `records/parameters.py`.
4. Add labels for it to `LABELS` in `tests/training/objectives/test_losses.py`, whose tests
   compare its gradients with XGBoost's.

To add a metric, write its formula in `metrics.py`, and list it in `records/objectives.py`.
"""
