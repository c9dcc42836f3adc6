"""Checking a run's rounds one by one: rebuilt by XGBoost, or proved without it."""
