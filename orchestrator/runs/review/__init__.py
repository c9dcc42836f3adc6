"""Judging finished models: a validation of one, and a contest between two on the same rows."""
