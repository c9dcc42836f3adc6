"""Training a run. `pipeline.py` has the steps in order."""
