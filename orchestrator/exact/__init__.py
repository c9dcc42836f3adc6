"""Arithmetic that gives the same bits on every CPU and in every order. It knows only arrays."""
