"""XGBoost's parameters: their types, ranges, defaults and other spellings."""

import ast
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.objectives import OBJECTIVES

Parser = Callable[[Any], Any]
"""A parser returns a value's canonical form, or raises a ValueError that says what it should be."""


def _number(low: float = 0, high: float = 3e38, *, closed: str = "[]") -> Parser:
    def parse(value: Any) -> float:
        number = _float(value)
        above = number > low if closed[0] == "(" else number >= low
        below = number < high if closed[1] == ")" else number <= high
        if not (above and below):
            span = f"{closed[0]}{low:g}, {high:g}{closed[1]}"
            raise ValueError(f"a number in {span.replace('3e+38]', 'inf)')}")
        return number + 0.0  # -0.0 becomes 0.0

    return parse


def _whole(low: int, high: int = 2**31 - 1) -> Parser:
    def parse(value: Any) -> int:
        number = value if type(value) is int else _float(value)
        if not (low <= number <= high and number == int(number)):
            raise ValueError(f"a whole number from {low} to {high}")
        return int(number)

    return parse


def _float(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _choice(*options: str) -> Parser:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value not in options:
            hint = suggest(str(value), options)
            raise ValueError(f"a known name.{hint}" if hint else f"one of {', '.join(options)}")
        return str(value)

    return parse


def _flag(value: Any) -> bool:
    if str(value).lower() not in ("0", "1", "true", "false"):
        raise ValueError("true or false")
    return str(value).lower() in ("1", "true")


def _literal(value: Any) -> Any:
    """Parse text such as "(1,0,-1)", which XGBoost takes for a list."""
    try:
        return ast.literal_eval(value) if isinstance(value, str) else value
    except (ValueError, SyntaxError):
        raise ValueError("a list") from None


def _several(parse: Parser) -> Parser:
    def parse_all(value: Any) -> list[Any]:
        items = _literal(value)
        if items in ([], ()):
            raise ValueError("at least one value")
        return [parse(item) for item in (items if isinstance(items, list | tuple) else [items])]

    return parse_all


def _metrics(value: Any) -> list[str]:
    names = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError("a metric's name, or a list of them")
    return names


def _directions(value: Any) -> list[int] | dict[str, int]:
    given, direction = _literal(value), _whole(-1, 1)
    if isinstance(given, dict):
        return {str(name): direction(item) for name, item in given.items()}
    return [direction(item) for item in (given if isinstance(given, list | tuple) else [given])]


def _feature_sets(value: Any) -> list[list[int | str]]:
    sets = _literal(value)
    if not isinstance(sets, list | tuple) or not all(
        isinstance(members, list | tuple) and all(type(item) in (int, str) for item in members)
        for members in sets
    ):
        raise ValueError("a list of lists of features")
    return [list(members) for members in sets]


@dataclass(frozen=True)
class Parameter:
    parse: Parser
    default: Any = None


_SHARE = _number(0, 1, closed="(]")

GENERAL = {
    "objective": Parameter(_choice(*OBJECTIVES)),
    "booster": Parameter(_choice("gbtree", "dart"), "gbtree"),
    "tree_method": Parameter(_choice("hist", "approx"), "hist"),
    "eta": Parameter(_number(), 0.3),
    "gamma": Parameter(_number(), 0.0),
    "lambda": Parameter(_number(), 1.0),
    "alpha": Parameter(_number(), 0.0),
    "max_depth": Parameter(_whole(0), 6),
    "max_leaves": Parameter(_whole(0), 0),
    "max_bin": Parameter(_whole(2, 65536), 256),
    "min_child_weight": Parameter(_number(), 1.0),
    "max_delta_step": Parameter(_number(), 0.0),
    "subsample": Parameter(_SHARE, 1.0),
    "sampling_method": Parameter(_choice("uniform", "gradient_based"), "uniform"),
    "colsample_bytree": Parameter(_SHARE, 1.0),
    "colsample_bylevel": Parameter(_SHARE, 1.0),
    "colsample_bynode": Parameter(_SHARE, 1.0),
    "grow_policy": Parameter(_choice("depthwise", "lossguide"), "depthwise"),
    "num_parallel_tree": Parameter(_whole(1), 1),
    "multi_strategy": Parameter(
        _choice("one_output_per_tree", "multi_output_tree"), "one_output_per_tree"
    ),
    "max_cat_to_onehot": Parameter(_whole(1), 4),
    "max_cat_threshold": Parameter(_whole(1), 64),
    "monotone_constraints": Parameter(_directions),
    "interaction_constraints": Parameter(_feature_sets),
    "base_score": Parameter(_several(_number(-3e38))),
    "eval_metric": Parameter(_metrics),
    "num_class": Parameter(_whole(0)),
    "num_target": Parameter(_whole(1)),
    # XGBoost multiplies the seed by 127 in 64 bits.
    "seed": Parameter(_whole(-(2**55), 2**55), 0),
}
COLUMN_SHARES = ("colsample_bytree", "colsample_bylevel", "colsample_bynode")
DART = {
    "sample_type": Parameter(_choice("uniform", "weighted"), "uniform"),
    "normalize_type": Parameter(_choice("tree", "forest"), "tree"),
    "rate_drop": Parameter(_number(0, 1), 0.0),
    "one_drop": Parameter(_flag, False),
    "skip_drop": Parameter(_number(0, 1), 0.0),
}
OF_OBJECTIVES = {
    "scale_pos_weight": Parameter(_number(closed="(]"), 1.0),
    "tweedie_variance_power": Parameter(_number(1, 2, closed="[)"), 1.5),
    "huber_slope": Parameter(_number(closed="(]"), 1.0),
    "quantile_alpha": Parameter(_several(_number(0, 1))),
    "expectile_alpha": Parameter(_several(_number(0, 1))),
    "aft_loss_distribution": Parameter(_choice("normal", "logistic", "extreme"), "normal"),
    "aft_loss_distribution_scale": Parameter(_number(closed="(]"), 1.0),
    "lambdarank_pair_method": Parameter(_choice("topk", "mean"), "topk"),
    "lambdarank_num_pair_per_sample": Parameter(_whole(1)),
    "lambdarank_normalization": Parameter(_flag, True),
    "lambdarank_score_normalization": Parameter(_flag, True),
    "ndcg_exp_gain": Parameter(_flag, True),
}
_NOT_OF_THE_RECIPE = {
    "nthread": Parameter(_whole(-1)),
    "device": Parameter(_choice("cpu", "cuda")),
    "rounds": Parameter(_whole(1)),
    "early_stopping": Parameter(_whole(1)),
    "lambdarank_unbiased": Parameter(_flag),
}
_PARAMETERS = GENERAL | DART | OF_OBJECTIVES | _NOT_OF_THE_RECIPE

_ALIASES = {
    "learning_rate": "eta",
    "min_split_loss": "gamma",
    "reg_lambda": "lambda",
    "reg_alpha": "alpha",
    "random_state": "seed",
    "n_jobs": "nthread",
    "early_stopping_rounds": "early_stopping",
    **dict.fromkeys(("n_estimators", "num_boost_round", "num_round"), "rounds"),
}
_OLD_VALUES: dict[tuple[str, str], dict[str, str]] = {
    ("objective", "reg:linear"): {"objective": "reg:squarederror"},
    ("tree_method", "gpu_hist"): {"tree_method": "hist", "device": "cuda"},
    ("device", "gpu"): {"device": "cuda"},
    ("device", "cuda:0"): {"device": "cuda"},
}
_WITHOUT_EFFECT = (
    *("verbosity", "silent", "validate_parameters", "enable_categorical", "use_label_encoder"),
    *("predictor", "gpu_id", "importance_type", "seed_per_iteration", "max_cached_hist_node"),
    *("disable_default_eval_metric", "lambdarank_bias_norm", "refresh_leaf", "process_type"),
    *("use_rmm", "use_cuda_async_pool", "missing"),
)
KNOWN_NAMES = (*_PARAMETERS, *_ALIASES, *_WITHOUT_EFFECT, "updater")
_REFUSED = {
    ("booster", "gblinear"): "gblinear cannot be replayed. Use gbtree or dart.",
    ("tree_method", "exact"): "exact does not run on a cluster. Use hist or approx.",
    ("process_type", "update"): "updating an existing model's trees is not supported.",
}


def canonical_name(spelling: str) -> str:
    return _ALIASES.get(spelling, spelling)


def normalise(given: Mapping[str, Any], notify: Callable[[str], None]) -> dict[str, Any]:
    """Check the parameters, and return them under canonical names and with canonical values."""
    values: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for spelling, raw in given.items():
        for name, value in _translated(spelling, raw, notify).items():
            try:
                parsed = _PARAMETERS[name].parse(value)
            except ValueError as error:
                wanted = str(error) if str(error).endswith("?") else f"{error}."
                raise InputError(
                    f"params.{spelling} is {quoted(raw)}, but it should be {wanted}"
                ) from None
            if values.setdefault(name, parsed) != parsed:
                raise InputError(
                    f"params.{spellings[name]} and params.{spelling} both set {name}, "
                    f"to {values[name]} and to {parsed}. Keep one of them."
                )
            spellings[name] = spelling
    if values.pop("lambdarank_unbiased", False):
        raise InputError(
            "params.lambdarank_unbiased cannot be replayed: it reads the order of the rows."
        )
    return values


def _translated(spelling: str, value: Any, notify: Callable[[str], None]) -> dict[str, Any]:
    name = canonical_name(spelling)
    pair = (name, str(value))
    if value is None or pair in (("tree_method", "auto"), ("missing", "nan")):
        return {}  # as in a scikit-learn estimator's get_params()
    if pair in _REFUSED:
        raise InputError(f"params.{spelling}: {_REFUSED[pair]}")
    if pair in _OLD_VALUES:
        now = " and ".join(f"{key}={new}" for key, new in _OLD_VALUES[pair].items())
        notify(f"params.{spelling}={value} is taken as {now}.")
        return dict(_OLD_VALUES[pair])
    if name == "missing":
        raise InputError("params.missing: list the values that mean missing under data.missing.")
    if name == "updater":
        raise InputError("params.updater: choose the algorithm with tree_method instead.")
    if name in _WITHOUT_EFFECT:
        notify(f"params.{spelling} has no effect here and is ignored.")
        return {}
    if name not in _PARAMETERS:
        known = [*_PARAMETERS, *_ALIASES]
        raise InputError(f"Unknown XGBoost parameter {quoted(name)}.{suggest(name, known)}")
    return {name: value}
