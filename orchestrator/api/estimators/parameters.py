"""The estimators' settings: their parameters, as options of `train`, and their Dask client."""

import asyncio
import inspect
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Literal, Self, TypeVar, cast

import numpy as np
from distributed import Client
from sklearn.base import BaseEstimator

from orchestrator.api.arguments.clients import active_client
from orchestrator.api.arguments.docstrings import with_parameters
from orchestrator.api.arguments.options import RunOptions
from orchestrator.api.estimators.inputs import Invalid, as_value_errors
from orchestrator.compat.dask_client import same_scheduler
from orchestrator.errors import quoted, refuse_unknown
from orchestrator.records.locations import Location
from orchestrator.records.parameters import KNOWN_NAMES
from orchestrator.records.wording import Caller, called_by, methods_from_python
from orchestrator.training.user_functions import UserFunction

E = TypeVar("E", bound=type)
T = TypeVar("T")
_NOT_OF_TRAINING = (
    *("verbosity", "enable_categorical", "importance_type", "feature_types"),
    *("allow_group_split", "coll_cfg"),
)
_TRAIN_OPTIONS = (
    *("guarantee", "guard", "maximize", "store", "workers", "scheduler", "validation"),
    *("callbacks", "feature_weights", "column_sampling"),
    *("id", "exposure", "holdouts", "tags", "review", "upstream", "calibration", "threshold"),
)


@dataclass(kw_only=True, repr=False, eq=False)
class _Named:
    """After `fit`, `run_` is the Run, with its manifest. A parameter left at None has XGBoost's
    default. To train on a Dask client, set the `client` attribute, as with `xgboost.dask`.

    Parameters
    ----------
    n_estimators
        How many boosting rounds. The default is 100.
    max_depth, max_leaves, grow_policy, gamma, min_child_weight
        XGBoost's controls on how far a tree grows.
    max_bin, max_cat_to_onehot, max_cat_threshold
        XGBoost's limits on the splits that are tried for numbers and for categories.
    learning_rate, max_delta_step, reg_alpha, reg_lambda
        XGBoost's shrinkage, cap, and L1 and L2 penalties on the leaves.
    objective, eval_metric
        The name of one of XGBoost's, or a function of your own. `eval_metric` may be a list.
    booster, tree_method, num_parallel_tree
        XGBoost's kind of model, its training algorithm, and how many trees it grows in a round.
    subsample, sampling_method, colsample_bytree, colsample_bylevel, colsample_bynode, random_state
        XGBoost's sampling of rows and features, and its seed.
    scale_pos_weight, base_score
        The weight of the positive class, and the prediction that boosting starts from.
    monotone_constraints, interaction_constraints
        XGBoost's constraints on features.
    early_stopping_rounds
        Stop after this many rounds with no improvement. The model ends at the best round.
    missing
        A value of the features that means missing, besides NaN.
    callbacks
        XGBoost's `EarlyStopping`, `LearningRateScheduler` and `EvaluationMonitor`.
    feature_types
        "c" for each feature that is a category, and any other of XGBoost's types for a number.
    importance_type
        The measure behind `feature_importances_`. The default is "total_gain".
    n_jobs
        Threads for each worker.
    verbosity, enable_categorical
        Accepted as in XGBoost's estimators, but without effect.
    params
        Any other parameters of XGBoost, by name. They can be keywords too.
    kwargs
        Any other parameters of XGBoost.
    id, exposure
        The columns of `X` that name a row, and its column of exposures. They are not features.
    holdouts
        Named `(X, y)` pairs, or labelled tables, to score the final model on.
    store
        The store's folder or URL. The default is `.orchestrator`.
    """

    n_estimators: int | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    max_bin: int | None = None
    grow_policy: str | None = None
    learning_rate: float | None = None
    objective: str | UserFunction | None = None
    booster: str | None = None
    tree_method: str | None = None
    gamma: float | None = None
    min_child_weight: float | None = None
    max_delta_step: float | None = None
    subsample: float | None = None
    sampling_method: str | None = None
    colsample_bytree: float | None = None
    colsample_bylevel: float | None = None
    colsample_bynode: float | None = None
    reg_alpha: float | None = None
    reg_lambda: float | None = None
    scale_pos_weight: float | None = None
    base_score: float | Sequence[float] | None = None
    random_state: int | np.random.RandomState | None = None
    num_parallel_tree: int | None = None
    monotone_constraints: Any = None
    interaction_constraints: Any = None
    max_cat_to_onehot: int | None = None
    max_cat_threshold: int | None = None
    eval_metric: str | UserFunction | Sequence[str | UserFunction] | None = None
    early_stopping_rounds: int | None = None
    missing: float | None = None
    n_jobs: int | None = None
    device: str | None = None
    verbosity: int | None = None
    enable_categorical: bool | None = None
    params: Mapping[str, Any] | None = None
    validation: float | Mapping[str, Any] | None = None
    maximize: bool | None = None
    guarantee: Literal["auto", "portable", "pinned"] | None = None
    guard: Literal["repair", "stop", "off"] | None = None
    store: Location | None = None
    workers: int | None = None
    scheduler: str | None = None
    callbacks: Sequence[Any] | None = None
    feature_types: Sequence[str] | None = None
    feature_weights: Any = None
    importance_type: str | None = None
    column_sampling: Literal["xgboost", "keyed"] | None = None
    id: str | Sequence[str] | None = None
    exposure: str | None = None
    holdouts: Mapping[str, Any] | None = None
    tags: Mapping[str, str] | None = None
    review: Mapping[str, Any] | None = None
    upstream: Sequence[Location] | None = None
    calibration: Literal["isotonic", "sigmoid"] | None = None
    threshold: float | None = None


_NAMES = frozenset(field.name for field in fields(_Named))
_KEYWORDS = frozenset((*_NAMES, *KNOWN_NAMES, *_NOT_OF_TRAINING))
ESTIMATOR = Caller(
    _KEYWORDS | {"y", "sample_weight", "base_margin", "qid"},
    {
        "data.label=": "y",
        "data.weight=": "sample_weight",
        "data.group=": "qid",
        "data.categorical=": "feature_types",
        "early_stopping": "early_stopping_rounds",
        "Add validation: {fraction: 0.2}": "Give fit an eval_set, or set validation=0.2",
        "List it under data.drop": "Leave it out of X",
        "List them under data.drop": "Leave them out of X",
        "under data.id or data.drop": "under id=, or leave it out of X",
    },
    flat=("data", "params"),
)


@methods_from_python(ESTIMATOR)
class Parameters(_Named, BaseEstimator):  # type: ignore[misc]
    """The named parameters, and any others in `kwargs`, which `clone` and grid searches see too."""

    kwargs: Mapping[str, Any] = {}

    def __init__(self, **params: Any) -> None:
        super().__init__(**{name: params.pop(name) for name in _NAMES & params.keys()})
        if params:
            self.kwargs = params

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters by name."""
        return {**super().get_params(deep), **self.kwargs}

    def set_params(self, **params: Any) -> Self:
        """Set parameters, and return the estimator. `fit` refuses one that XGBoost lacks."""
        others = {name: params.pop(name) for name in params.keys() - _NAMES}
        if others:
            self.kwargs = {**self.kwargs, **others}
        super().set_params(**params)
        return self

    def _train_options(self) -> dict[str, Any]:
        """Return the parameters as arguments of `train`."""
        given = (name for name, value in self.kwargs.items() if value is not None)
        with as_value_errors():
            refuse_unknown(given, _KEYWORDS, type(self).__name__)
        named = {name: v for name, v in self.get_params(deep=False).items() if v is not None}
        rarer = named.pop("params", {})
        if not isinstance(rarer, Mapping):
            raise Invalid(f"params is {quoted(rarer)}, not a mapping of names to values.")
        options = {name: named.pop(name) for name in _TRAIN_OPTIONS if name in named}
        params = {n: v for n, v in {**rarer, **named}.items() if n not in _NOT_OF_TRAINING}
        if callable(params.get("objective")):
            options["objective"] = params.pop("objective")
        if "eval_metric" in params:
            options |= _own_metric(params)
        missing = params.pop("missing", np.nan)
        if not (isinstance(missing, float | np.floating) and np.isnan(missing)):
            options |= {"missing": [missing], "missing_in": "features"}
        seed = self.random_state
        if isinstance(seed, np.random.RandomState):
            params["random_state"] = seed.randint(2**31)
        elif isinstance(seed, np.random.Generator):
            params["random_state"] = seed.integers(2**31)
        return options | {"params": params}


def _own_metric(params: dict[str, Any]) -> dict[str, UserFunction]:
    """Take any function out of `eval_metric`, and return it as an option of `train`."""
    eval_metric = params.pop("eval_metric")
    metrics = list(eval_metric) if isinstance(eval_metric, list | tuple) else [eval_metric]
    functions = [metric for metric in metrics if callable(metric)]
    if len(functions) > 1:
        raise Invalid("eval_metric can hold only one function, as in XGBoost.")
    names = [metric for metric in metrics if not callable(metric)]
    if names:
        params["eval_metric"] = names if isinstance(eval_metric, list | tuple) else eval_metric
    return {"metric": functions[0]} if functions else {}


def _signature() -> inspect.Signature:
    named = inspect.signature(_Named.__init__)
    rest = inspect.Parameter("kwargs", inspect.Parameter.VAR_KEYWORD)
    return named.replace(parameters=[*named.parameters.values(), rest])


vars(Parameters.__init__)["__signature__"] = _signature()  # scikit-learn and Jupyter read it


def with_shared_docstring(estimator: E) -> E:
    """Add the docstring that all estimators share, and describe the options of `train`."""
    text = f"{estimator.__doc__}\n\n{inspect.getdoc(_Named)}"
    names = inspect.signature(estimator).parameters
    estimator.__doc__ = with_parameters(text, names, RunOptions.__annotations__)
    return estimator


class HasClient:
    """The `client` attribute of `xgboost.dask`'s estimators. A clone has it, and a pickle not."""

    scheduler: str | None

    @property
    def client(self) -> Client | None:
        """The client that was set, or else Dask's default. With none, `fit` starts a cluster."""
        client: Client | None = vars(self).get("_client")
        return client or (None if self.scheduler else active_client(asynchronous=True))

    @client.setter
    def client(self, client: Client | None) -> None:
        self._client = client

    def __sklearn_clone__(self) -> Self:
        copy: Self = super().__sklearn_clone__()  # type: ignore[misc]
        if hasattr(self, "_client"):
            copy.client = self._client
        return copy

    def __getstate__(self) -> dict[str, Any]:
        state: Any = super().__getstate__()
        return {key: value for key, value in state.items() if key != "_client"}

    def __await__(self) -> Generator[Any, None, Self]:
        return asyncio.sleep(0, self).__await__()

    def _on_cluster(self, work: Callable[[Client | None], T]) -> T:
        """Return `work(client)`. With an asynchronous client, return an awaitable of it."""
        client: Any = self.client
        if not getattr(client, "asynchronous", False):
            return work(client)

        def with_own_client() -> T:
            with called_by(ESTIMATOR), same_scheduler(client) as blocking:
                return work(blocking)

        return cast(T, asyncio.to_thread(with_own_client))

    def _returned(self, value: Any) -> Any:
        """Return `value`, or with an asynchronous client an awaitable of it."""
        return asyncio.sleep(0, value) if getattr(self.client, "asynchronous", False) else value
