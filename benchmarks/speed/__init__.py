"""Whole runs beside their peers: `python -m benchmarks.speed`."""
