"""Checks that the workers can do a job, made before any data is read."""
