"""Measuring a finished model on the workers: how good it is, on whom, and what has shifted.

Each rank holds the labels and margins of its share of a set. Whatever crosses ranks is an exact sum
or a count, so the figures have the same bits on any cluster. Start reading in `rank.py`.
"""
