"""Honest runs on random tables and recipes, each of which the independent check must prove.

    python -m benchmarks.campaign --cases 200

A case follows from its number, and from what the installed XGBoost's vector leaves support. The
command exits 1 if a run is not proved.
"""
