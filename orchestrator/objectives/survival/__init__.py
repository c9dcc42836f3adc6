"""The objectives and metrics for times to an event, some of which are censored."""

from orchestrator.objectives.interface import Objective, SetMetric
from orchestrator.objectives.survival.aft import AcceleratedFailureTime
from orchestrator.objectives.survival.concordance import Concordance
from orchestrator.objectives.survival.cox import Cox, PartialLikelihood

LOSSES: dict[str, type[Objective]] = {"aft": AcceleratedFailureTime, "cox": Cox}
SET_METRICS: dict[str, type[SetMetric]] = {
    "concordance": Concordance,
    "cox-nloglik": PartialLikelihood,
}
