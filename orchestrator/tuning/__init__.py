"""Many runs on the same rows. Start at `cross_validation.py` or at `search.py`.

Both take their folds from `fold_splits.py`. In a search, `study.py` chooses the trials, and
`trials.py` trains them. `checking.py` verifies either as a whole, and `replaying.py` replays it.
"""
