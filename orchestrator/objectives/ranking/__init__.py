"""Learning to rank: the LambdaRank objectives, and the metrics that are means over queries.

Start with `lambdarank.py`.

A query lies whole on one rank, in the order of its rows' keys. Whatever is computed within a query
is computed in that order, so it is the same on any cluster. Only sums over queries must be exact.
"""
