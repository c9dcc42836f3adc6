"""What XGBoost does otherwise on a GPU. All of it is known from its source, and not from a run."""

import json

from xgboost import Booster

from orchestrator.compat.xgboost_versions import INSTALLED, minor_release

MENDED_IN = (3, 5)
"""The first release in which a GPU enforces interaction constraints and sketches weights exactly.

Before it, `Query` in tree/constraints.cu returns one buffer for all nodes of a batch, and
`SortByWeight` in common/hist_util.cu adds floats in a scan whose order is not fixed.
"""


def is_mended(version: str) -> bool:
    return minor_release(version) >= MENDED_IN


def intercept_params(loaded: Booster) -> dict[str, str]:
    """Return the parameters that make a loaded model derive its start margin on its new device.

    XGBoost 3.5 derives it while loading, on the CPU, and again only if it is given `base_score`
    (`ConfigureModelState` in learner.cc). A GPU's logarithm may round another way. Given alone,
    `base_score` would clear `boost_from_average`, which is part of the model's file.
    """
    if INSTALLED < (3, 5):
        return {}
    own = json.loads(loaded.save_config())["learner"]["learner_model_param"]
    return {name: own[name] for name in ("base_score", "boost_from_average")}
