"""Whole operations: train, replay, predict, evaluate, verify and clean up."""
