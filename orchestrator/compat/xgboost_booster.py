"""What we rely on in how a Booster behaves, beyond what XGBoost documents."""

import json
from collections.abc import Mapping
from typing import Any

from xgboost import Booster, DMatrix

from orchestrator.compat.xgboost_stand_in import StandInBooster
from orchestrator.compat.xgboost_versions import INSTALLED, SAMPLER_KEEPS_STATE

SEED_STRIDE = 127
"""With `seed_per_iteration`, XGBoost seeds round k with `127 * seed + k`."""
_OF_UPDATER = "tree_method", "max_cached_hist_node"
"""From 3.5, a new updater knows only the settings that are given with its `tree_method`."""


def with_no_trees(
    settings: Mapping[str, Any], matrix: DMatrix, stand_in_from: list[float] | None = None
) -> Booster:
    """Return a new booster for `engine_params`, ready to predict and to evaluate.

    With `stand_in_from`, it is a `StandInBooster` that starts from those margins.
    """
    if stand_in_from:
        booster: Booster = StandInBooster.of_settings(settings, stand_in_from, matrix)
    else:
        booster = Booster(dict(settings), [matrix])
    # From 3.5, a booster has no intercept until it trains, or predicts as if for training.
    booster.predict(matrix, output_margin=True, training=True, validate_features=False)
    return booster


def reseed_column_sampler(booster: Booster, params: Mapping[str, Any]) -> None:
    """Have XGBoost 3.2 make a new updater, since it seeds the column sampler only then.

    That seed is drawn from the generator that samples the rows, so it shifts their draws too.
    """
    shares = ("subsample", "colsample_bytree", "colsample_bylevel", "colsample_bynode")
    if SAMPLER_KEEPS_STATE and any(params[name] < 1 for name in shares):
        renew_updater(booster, params)


def renew_updater(booster: Booster, params: Mapping[str, Any]) -> None:
    """Free the histograms and the partition of the rows, but keep the cache of margins.

    `Booster.reset` would clear that too, and the next round would predict all earlier ones.
    """
    booster.set_param("tree_method", "approx" if params["tree_method"] == "hist" else "hist")
    booster.save_config()
    booster.set_param({name: params[name] for name in _OF_UPDATER if name in params})


def device_of(booster: Booster) -> str:
    """Return the device in use. With no usable GPU, XGBoost only warns, and takes the CPU."""
    device: str = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    return device.partition(":")[0]


def ready_to_boost(booster: Booster, matrix: DMatrix) -> None:
    """Have a loaded or sliced booster on a GPU predict once, so that it can `boost` with offsets.

    Otherwise `DoBoost` in gbtree.cc fills its cache by copying the `base_margin`. That moves the
    cache to the CPU, and the check `device_.ordinal >= 0` fails when it is next used.
    """
    if device_of(booster) == "cuda":
        first = (0, 1)
        booster.predict(matrix, output_margin=True, validate_features=False, iteration_range=first)


def intercept_rounds(booster: Booster, stand_in: Any) -> None:
    """Have `xgboost.train` call `update` and `eval_set` of `stand_in`, or with None its own again.

    No callback can change the round number that it passes, or the booster that grows the round.
    """
    for name in ("update", "eval_set"):
        vars(booster).pop(name, None)
        if stand_in:
            vars(booster)[name] = getattr(stand_in, name)


def intercept_params(loaded: Booster) -> dict[str, str]:
    """Return the parameters that make a loaded model derive its start margin on its new device.

    XGBoost 3.5 derives it while loading, on the CPU, and again only if it is given `base_score`
    (`ConfigureModelState` in learner.cc). A GPU's logarithm may round another way. Given alone,
    `base_score` would clear `boost_from_average`, which is part of the model's file. This is
    known from the source, and not from a run.
    """
    if INSTALLED < (3, 5):
        return {}
    settings = json.loads(loaded.save_config())["learner"]["learner_model_param"]
    return {name: settings[name] for name in ("base_score", "boost_from_average")}
