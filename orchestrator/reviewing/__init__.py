"""Judging finished models: evaluating one, assessing it in depth, and comparing two."""
