"""The objectives and metrics for times to an event, some of which are censored.

The objectives are in `aft.py` and `cox.py`.
"""
