"""The objectives and metrics that we compute ourselves, so that they are alike on any cluster.

Start with `Objective` in `interface.py`. `evaluator.py` runs one over a rank's rows, and
`gpu_evaluator.py` traces the same code into kernels for a GPU.

To add an objective:

1. Subclass `Objective`, with only elementwise operations whose results IEEE 754 fixes. `Squared`
   in `regression.py` is the shortest example. Name the class in `LOSSES` in `registry.py`.
2. In `records/objectives.py`, add that name to `LossName`, and give it as the `loss` of the
   objective's entry in `OBJECTIVES`. That also names its `link`, one of `exact/links.py`.
3. List any parameter of its own in that entry's `own`, and in `OF_OBJECTIVES` in
   `records/parameters.py`.
4. Add labels for it to `LABELS` in `tests/generated.py`. `tests/objectives/test_losses.py` then
   compares its gradients with XGBoost's.
5. Mark its kernels `row_wise` and add it to `CASES` in `tests/kernel_cases.py`, so that a GPU can
   run it. If a row's gradient needs other rows, set the class's `row_wise` to False instead.

To add a metric, list it in `records/objectives.py`. If it is a mean over the rows, write its
formula in `metrics.py`, and otherwise subclass `SetMetric`.
"""
