"""Objectives, metrics, the guard, and the two engines."""
