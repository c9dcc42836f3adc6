"""Replaying a run in an environment of its own, which has the recorded Python and packages."""
