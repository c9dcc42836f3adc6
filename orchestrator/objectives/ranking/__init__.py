"""Learning to rank: the LambdaRank objectives, and the metrics that are means over queries.

A query lies whole on one rank, in the order of its rows' keys. Whatever is computed within a query
is computed in that order, so it is the same on any cluster. Only sums over queries must be exact.
"""

from orchestrator.objectives.interface import Objective, SetMetric
from orchestrator.objectives.ranking import lambdarank, metrics

LOSSES: dict[str, type[Objective]] = {
    "ndcg": lambdarank.Ndcg,
    "pairwise": lambdarank.Pairwise,
    "map": lambdarank.Map,
}
SET_METRICS: dict[str, type[SetMetric]] = {
    "ndcg": metrics.Ndcg,
    "map": metrics.AveragePrecision,
    "pre": metrics.Precision,
    "auc": metrics.RocArea,
    "aucpr": metrics.PrecisionRecallArea,
}
