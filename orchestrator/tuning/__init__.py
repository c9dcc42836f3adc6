"""Many runs on the same rows. Start at `cross_validation.py` or at `search.py`."""
