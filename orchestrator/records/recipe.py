"""The recipe: a workflow's settings with every alias and default resolved."""

from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from pydantic import Field

from orchestrator.errors import InputError, quoted, suggest
from orchestrator.records.base import Record
from orchestrator.records.calibration import Method, Threshold, check_objective
from orchestrator.records.custom import Custom
from orchestrator.records.ignored import refuse_ignored
from orchestrator.records.objectives import (
    EXACT_METRICS,
    NOT_IN_XGBOOST,
    OBJECTIVES,
    RANKING_METRICS,
    ObjectiveInfo,
    check_metric,
    is_maximised,
    metric_family,
    read_by_metrics,
)
from orchestrator.records.parameters import COLUMN_SHARES, DART, GENERAL, OF_OBJECTIVES
from orchestrator.records.schema import ClassValue, Schema
from orchestrator.records.workflow import Count, Sizes, Split, Splits, Workflow
from orchestrator.released import FIRST_LOSSES

DEFAULT_ROUNDS = 100
STOPPING = "stopping"
"""The name of the rows that a split takes from its training side, to decide early stopping."""
_BY_QUERY = (*RANKING_METRICS, "auc", "aucpr")
_NEEDS_VALIDATION = (
    "needs validation data. Add validation: {fraction: 0.2}. To train on all rows after that, "
    "use refit."
)
Guarantee = Literal["portable", "pinned"]


class Recipe(Record):
    params: dict[str, Any]
    rounds: Count
    early_stopping: Count | None = None
    split: Split | None = None
    positive: ClassValue | None = None
    guard: Literal["repair", "stop", "off"]
    custom: Custom | None = None
    min_delta: Annotated[float, Field(gt=0)] | None = None
    """By how much a round must beat the best one so far, to count as an improvement."""
    eta_schedule: Sizes | None = None
    """The learning rate of each round, in place of `eta`."""
    column_sampling: Literal["keyed"] | None = None
    """Whether we draw the columns of `colsample_bytree`, and not XGBoost."""
    feature_weights: Sizes | None = None
    """How likely each feature is to be drawn, relative to the others."""
    calibration: Method | None = None
    calibration_splits: Splits | None = None
    """If set, it is fitted on these splits' held-out rows, by a model for each. See `refit`."""
    threshold: Threshold | None = None

    def eta_at(self, round: int) -> float:
        """Return the learning rate of a round. The last of a schedule holds for all later ones."""
        rates = self.eta_schedule or [self.params["eta"]]
        return rates[min(round, len(rates) - 1)]

    @property
    def objective(self) -> ObjectiveInfo:
        return OBJECTIVES[self.params["objective"]]

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics, of which the last decides early stopping."""
        own = self.custom.metric_name if self.custom else None
        return [*self.params["eval_metric"], *filter(None, [own])]

    @property
    def stopping_set(self) -> str:
        """The name of the set whose rows decide early stopping and the calibration."""
        return STOPPING if sets_aside(self.split) else "validation"

    def maximises(self, metric: str) -> bool:
        if self.custom and metric == self.custom.metric_name:
            return bool(self.custom.maximize)
        return is_maximised(metric)

    @property
    def left_to_xgboost(self) -> list[str]:
        """The parameters whose columns XGBoost draws, differently in each of its releases."""
        names = list(COLUMN_SHARES)
        if self.column_sampling:
            names.remove("colsample_bytree")
        return [name for name in names if self.params[name] < 1]

    @property
    def uses_queries(self) -> bool:
        ranked = any(metric_family(name) in RANKING_METRICS for name in self.metrics)
        own = bool(self.custom and self.custom.per_query)
        return ranked or own or self.objective.task == "ranking"


def sets_aside(split: Split | None) -> bool:
    """Tell whether a split sets training rows aside to decide early stopping."""
    return split is not None and (split.stop_fraction, split.stop_from) != (None, None)


def pinned_by(given: Mapping[str, Any]) -> str | None:
    """Return the setting that rules out the portable engine, if the parameters have one."""
    params = {name: given.get(name, parameter.default) for name, parameter in GENERAL.items()}
    params["booster"] = booster_of(given)
    for name in ("booster", "tree_method"):
        if params[name] != GENERAL[name].default:
            return f"{name}={params[name]}"
    if params["subsample"] < 1 and params["sampling_method"] != "uniform":
        return f"sampling_method={params['sampling_method']}"
    if params["subsample"] < 1 and params["num_parallel_tree"] > 1:
        return f"num_parallel_tree={params['num_parallel_tree']} with subsample"
    inexact = [n for n in params["eval_metric"] or () if metric_family(n) not in EXACT_METRICS]
    return f"eval_metric={inexact[0]}" if inexact else None


def is_scored_by_xgboost(params: Mapping[str, Any]) -> bool:
    """Tell whether a pinned run with this objective and metrics records XGBoost's final figures."""
    is_ranked = any(metric_family(n) in RANKING_METRICS for n in params.get("eval_metric") or ())
    return is_ranked or OBJECTIVES[params["objective"]].loss not in FIRST_LOSSES


def is_pinned(workflow: Workflow, params: Mapping[str, Any]) -> bool:
    """Decide the guarantee, which needs no data.

    Under `auto`, a `pinned` section counts unless the run has one of `FIRST_LOSSES`, no ranking
    metric and no vector leaves. The digests of released workflows depend on that.
    """
    default = "survival:aft" if len(workflow.data.labels) == 2 else "reg:squarederror"
    params = {"objective": default, **params}
    by_section = workflow.pinned and (is_scored_by_xgboost(params) or has_vector_leaves(params))
    return bool(workflow.guarantee == "pinned" or by_section or pinned_by(params))


def booster_of(given: Mapping[str, Any]) -> str:
    drops = given.get("rate_drop") or given.get("one_drop")
    return "dart" if drops else given.get("booster", "gbtree")


def has_vector_leaves(params: Mapping[str, Any]) -> bool:
    """Tell whether one tree serves all outputs, with a value for each in every leaf."""
    return params.get("multi_strategy") == "multi_output_tree"


def output_levels(params: Mapping[str, Any]) -> list[float]:
    """Return the quantiles or expectiles that the model predicts, if any."""
    return params.get("quantile_alpha") or params.get("expectile_alpha") or []


def output_count(params: Mapping[str, Any]) -> int:
    """Return the number of margins that the model gives a row."""
    return params.get("num_class") or params.get("num_target") or len(output_levels(params)) or 1


def resolve(
    workflow: Workflow,
    given: Mapping[str, Any],
    schema: Schema,
    classes: list[ClassValue] | None,
    notify: Callable[[str], None],
    custom: Custom | None = None,
) -> tuple[Recipe, Guarantee]:
    """Return the recipe and the guarantee. `given` is normalised, and includes the objective."""
    params = resolve_params(given, schema, classes)
    keyed = workflow.column_sampling == "keyed" and params["colsample_bytree"] < 1
    recipe = Recipe(
        params=params,
        rounds=_agreed("rounds", workflow.rounds, given) or DEFAULT_ROUNDS,
        early_stopping=_agreed("early_stopping", workflow.early_stopping, given),
        split=workflow.split,
        positive=classes[-1] if classes else None,
        guard=workflow.guard,
        custom=custom,
        min_delta=workflow.min_delta or None,
        eta_schedule=workflow.eta_schedule,
        column_sampling="keyed" if keyed else None,
        feature_weights=_feature_weights(workflow.feature_weights, schema),
        calibration=workflow.calibration,
        calibration_splits=workflow.calibration and workflow.calibration_splits,
        threshold=workflow.threshold,
    )
    if recipe.min_delta and not recipe.early_stopping:
        raise InputError("min_delta goes with early_stopping, which is not set.")
    if recipe.early_stopping and workflow.validation is None:
        raise InputError(f"early_stopping {_NEEDS_VALIDATION}")
    if sets_aside(recipe.split) and not (recipe.early_stopping or recipe.calibration):
        raise InputError(
            "validation.stop_fraction and stop_from go with early_stopping, which is not set."
        )
    check_objective(params, recipe.calibration, recipe.threshold)
    if recipe.calibration and not (workflow.validation or recipe.calibration_splits):
        raise InputError(f"calibration {_NEEDS_VALIDATION}")
    if recipe.calibration_splits and workflow.validation:
        raise InputError("calibration_splits is for a run with no validation. Keep one of them.")
    check_roles(recipe, schema)
    refuse_ignored(workflow, given)
    if not is_pinned(workflow, recipe.params):
        _explain_portable(workflow, recipe, notify)
        return recipe, "portable"
    _check_pinned(workflow, recipe)
    if workflow.guarantee == "auto":
        cause = pinned_by(recipe.params) or "Its pinned section"
        notify(f"{cause} makes this run pinned: it replays on the same ranks and threads.")
    guard = "stop" if recipe.guard == "repair" else recipe.guard
    return recipe.model_copy(update={"guard": guard}), "pinned"


def _explain_portable(workflow: Workflow, recipe: Recipe, notify: Callable[[str], None]) -> None:
    if workflow.pinned:
        notify("The run is portable, so its pinned section is not used.")
    names = recipe.left_to_xgboost
    if names:
        remedy = " column_sampling: keyed draws those of colsample_bytree alike everywhere."
        notify(
            f"XGBoost draws the columns of {' and '.join(names)}, which ties the trees to its "
            f"version and C++ library.{remedy if 'colsample_bytree' in names else ''}"
        )


def _check_pinned(workflow: Workflow, recipe: Recipe) -> None:
    """Refuse what a pinned run cannot do."""
    if "ams" in map(metric_family, recipe.metrics):
        raise InputError(
            "params.eval_metric: XGBoost cannot compute ams while it trains on a cluster. "
            "Leave it out, and ask evaluate for it after training."
        )
    setting = pinned_by(recipe.params)
    asked_by = "the pinned section" if workflow.guarantee == "auto" else "guarantee=pinned"
    obstacle = setting or asked_by
    if recipe.custom:
        raise InputError(
            f"An objective or metric of your own needs a portable run, which {obstacle} rules out."
        )
    ours = [name for name in recipe.metrics if name in NOT_IN_XGBOOST]
    if ours:
        raise InputError(
            f"params.eval_metric: XGBoost has no {ours[0]}, so it needs a portable run, which "
            f"{obstacle} rules out. Leave it out, and ask evaluate for it after training."
        )
    if workflow.guarantee == "portable":
        raise InputError(f"guarantee is portable, but {setting} needs pinned.")


def _agreed(key: str, value: int | None, given: Mapping[str, Any]) -> int | None:
    pasted: int | None = given.get(key)
    if value and pasted and value != pasted:
        raise InputError(f"{key} is {value}, but params sets it to {pasted}. Keep one of them.")
    return value or pasted


def resolve_params(
    given: Mapping[str, Any],
    schema: Schema,
    classes: list[ClassValue] | None,
) -> dict[str, Any]:
    """Return the value of every parameter that can affect the model, and of no other."""
    name = given["objective"]
    objective = OBJECTIVES[name]
    dart = booster_of(given) == "dart"
    table = GENERAL | (DART if dart else {}) | {key: OF_OBJECTIVES[key] for key in objective.own}
    for key in read_by_metrics(given):
        if given.get(key, OF_OBJECTIVES[key].default) != OF_OBJECTIVES[key].default:
            table[key] = OF_OBJECTIVES[key]
    params = {key: given.get(key, parameter.default) for key, parameter in table.items()}
    if dart:
        params["booster"] = "dart"
    if objective.loss == "poisson":
        params["max_delta_step"] = given.get("max_delta_step", 0.7)
    if not params["max_depth"] and not params["max_leaves"]:
        raise InputError("params.max_depth and params.max_leaves cannot both be 0.")
    for key in ("quantile_alpha", "expectile_alpha"):
        if key in params and (not params[key] or params[key] != sorted(set(params[key]))):
            raise InputError(f"{name} needs params.{key}: a number, or an ascending list.")
    features = [column.name for column in schema.features]
    params["num_class"] = _class_count(params["num_class"], objective, classes)
    params["num_target"] = _target_count(params["num_target"], schema)
    params["base_score"] = _base_score(params)
    params["eval_metric"] = resolve_metrics(params["eval_metric"] or [objective.metric], params)
    params["monotone_constraints"] = _monotone(params["monotone_constraints"], schema)
    params["interaction_constraints"] = [
        sorted({_feature(one, features, "params.interaction_constraints") for one in members})
        for members in params["interaction_constraints"] or []
    ] or None
    return {key: value for key, value in params.items() if value is not None}


def resolve_metrics(
    names: list[str], params: Mapping[str, Any], key: str = "params.eval_metric"
) -> list[str]:
    for name in names:
        check_metric(name, params["objective"], key)
    tweedie = f"tweedie-nloglik@{params.get('tweedie_variance_power', 1.5):g}"
    spelled = [tweedie if name == "tweedie-nloglik" else name for name in names]
    return list(dict.fromkeys(reversed(spelled)))[::-1]


def _class_count(
    given: int | None, objective: ObjectiveInfo, classes: list[ClassValue] | None
) -> int | None:
    count = len(classes or [])
    if given and given != count and (given > 1 or objective.task == "multiclass"):
        raise InputError(
            f"params.num_class is {given}, but the objective and the labels give {count} "
            "classes. Leave it out: it follows from the labels."
        )
    return count if objective.task == "multiclass" else None


def _target_count(given: int | None, schema: Schema) -> int | None:
    count = len(schema.targets) or 1
    if given and given != count:
        raise InputError(
            f"params.num_target is {given}, but there are {count} label(s) to predict. "
            "Leave it out: it follows from data.label."
        )
    return len(schema.targets) or None


def _base_score(params: Mapping[str, Any]) -> list[float] | None:
    scores: list[float] | None = params["base_score"]
    if scores is None:
        return None
    name = params["objective"]
    link = OBJECTIVES[name].link
    outputs = output_count(params)
    if len(scores) not in (1, outputs):
        raise InputError(f"params.base_score has {len(scores)} values; {name} has {outputs}.")
    if link == "logit" and not 0 < min(scores) <= max(scores) < 1:
        raise InputError(f"params.base_score should be between 0 and 1 for {name}.")
    if link == "log" and min(scores) <= 0:
        raise InputError(f"params.base_score should be above 0 for {name}.")
    if link == "log1p" and min(scores) <= -1:
        raise InputError(f"params.base_score should be above -1 for {name}.")
    return scores * outputs if len(scores) == 1 else scores


def _monotone(given: list[int] | dict[str, int] | None, schema: Schema) -> list[int] | None:
    names = [column.name for column in schema.features]
    directions = [0] * len(names)
    for member, direction in given.items() if isinstance(given, dict) else enumerate(given or []):
        at = _feature(member, names, "params.monotone_constraints")
        if direction and schema.features[at].kind == "category":
            raise InputError(
                f"params.monotone_constraints: {quoted(names[at])} is a category and has no order."
            )
        directions[at] = direction
    return directions if any(directions) else None


def _feature_weights(
    given: list[float] | dict[str, float] | None, schema: Schema
) -> list[float] | None:
    if not isinstance(given, dict):
        return given
    names = [column.name for column in schema.features]
    by_position = {_feature(name, names, "feature_weights"): value for name, value in given.items()}
    return [by_position.get(at, 1.0) for at in range(len(names))]


def _feature(member: int | str, names: list[str], key: str) -> int:
    if isinstance(member, int):
        if not 0 <= member < len(names):
            raise InputError(f"{key} goes past the {len(names)} features.")
        return member
    if member not in names:
        raise InputError(f"{key}: there is no feature {quoted(member)}.{suggest(member, names)}")
    return names.index(member)


def check_roles(recipe: Recipe, schema: Schema) -> None:
    """Refuse column roles that the objective and metrics cannot use, or cannot do without."""
    name, objective = recipe.params["objective"], recipe.objective
    roles = {column.role for column in schema.columns}
    outputs = output_count(recipe.params)
    if "exposure" in roles and not objective.is_tweedie:
        raise InputError(
            f"data.exposure needs a log link (count:poisson, reg:gamma, reg:tweedie), not {name}."
        )
    margins = len(schema.positions("base_margin"))
    if margins not in (0, outputs):
        raise InputError(
            f"data.base_margin has {margins} column(s), but {name} has {outputs} output(s) here. "
            "Give one column for each class, label or quantile, in their order."
        )
    weights = recipe.feature_weights
    if weights and not (len(weights) == len(schema.features) and any(weights)):
        raise InputError(
            f"feature_weights has {len(weights):,} values. It needs one for each of the "
            f"{len(schema.features):,} features, and not all may be 0."
        )
    for metric in recipe.metrics if schema.targets else ():
        if metric_family(metric) in (*RANKING_METRICS, "ams"):
            raise InputError(f"The metric {metric} takes one label, and not several.")
    if recipe.uses_queries and "group" not in roles:
        raise InputError("Ranking needs the column that tells the queries apart: set data.group.")
    if recipe.uses_queries and "weight" in roles:
        by_query = [m for m in recipe.metrics if metric_family(m) in _BY_QUERY]
        if recipe.custom and "metric" in recipe.custom.per_query:
            by_query.append(recipe.metrics[-1])
        if objective.task != "ranking":
            raise InputError(f"data.weight weighs rows for {name}, but whole queries for ranking.")
        by_row = [metric for metric in recipe.metrics if metric not in by_query]
        if by_row:
            raise InputError(
                f"data.weight weighs whole queries for {name}, but rows for {by_row[0]}."
            )
