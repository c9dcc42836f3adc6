"""Checking a recorded run: replay, audit and verify."""
