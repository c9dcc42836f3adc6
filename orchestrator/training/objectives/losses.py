"""The portable objectives, from elementwise operations whose results IEEE 754 fixes.

Each follows XGBoost's objective of that name. Margins are rows by outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from orchestrator.exact import functions
from orchestrator.exact.arrays import F32, F64
from orchestrator.exact.functions import exp, exp_of, log, log_of
from orchestrator.exact.kernels import kernel
from orchestrator.records.objectives import OBJECTIVES

T = TypeVar("T")

_SMALLEST_HESSIAN = 1e-16


class _once(Generic[T]):
    """functools.cached_property, which in Python 3.11 makes all threads take turns."""

    def __init__(self, method: Callable[[Any], T]) -> None:
        self._method = method

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = vars(instance)[self._method.__name__] = self._method(instance)
        return value


class Fit(ABC):
    """How some rows' margins fit their labels. What is worked out once serves every use."""

    several_outputs: ClassVar[bool] = False

    def __init__(self, margin: F32, label: F32, params: Mapping[str, Any]) -> None:
        columns = margin if self.several_outputs else margin[:, 0]
        self.margin: F64 = columns.astype(np.float64, order="F")
        self.label: F64 = label.astype(np.float64)
        self.params = params

    @_once
    def mean(self) -> F64:
        """The prediction, on the scale of the label, or the probabilities."""
        return self.margin

    @_once
    def loss(self) -> F64:
        """Each row's loss, up to a term that depends on its label alone."""
        raise NotImplementedError

    @abstractmethod
    def pair(self) -> tuple[F64, F64]:
        """The gradient, and the hessian as XGBoost has it."""

    def least_loss(self) -> F64:
        """The loss of a perfect fit. The excess over it is half of the deviance."""
        return np.zeros_like(self.label)


class Squared(Fit):
    @_once
    def loss(self) -> F64:
        return np.square(self.margin - self.label) / 2

    def pair(self) -> tuple[F64, F64]:
        return self.margin - self.label, np.ones_like(self.label)


class Huber(Fit):
    @_once
    def _stretch(self) -> F64:
        result: F64 = np.sqrt(
            1 + np.square((self.margin - self.label) / self.params["huber_slope"])
        )
        return result

    @_once
    def loss(self) -> F64:
        loss: F64 = np.square(self.margin - self.label) / (self._stretch + 1)
        return loss

    def pair(self) -> tuple[F64, F64]:
        stretch = self._stretch
        return (self.margin - self.label) / stretch, 1 / (stretch * stretch * stretch)


@kernel
def _logistic(margin: F64, label: F64) -> tuple[F64, F64, F64, F64]:
    """The probability, the loss, the gradient and the hessian, in one pass."""
    mean, loss = np.empty_like(margin), np.empty_like(margin)
    gradient, hessian = np.empty_like(margin), np.empty_like(margin)
    for at in range(margin.size):
        loss[at] = exp_of(-abs(margin[at]))  # the odds of the less likely class: never above 1
    for at in range(margin.size):
        odds, below = loss[at], margin[at] < 0
        yes, no = (odds if below else 1.0) / (1 + odds), (1.0 if below else odds) / (1 + odds)
        mean[at], gradient[at] = yes, (1 - label[at]) * yes - label[at] * no
        hessian[at] = _SMALLEST_HESSIAN if yes * no < _SMALLEST_HESSIAN else yes * no
    for at in range(margin.size):
        odds, hinge = loss[at], 0.0 if margin[at] < 0 else margin[at]
        rounded = 1 + odds
        log1p = log_of(rounded) + (odds - (rounded - 1)) / rounded
        loss[at] = log1p + (hinge - label[at] * margin[at])
    return mean, loss, gradient, hessian


class Logistic(Fit):
    @_once
    def _terms(self) -> tuple[F64, F64, F64, F64]:
        return _logistic(self.margin, self.label)

    @_once
    def mean(self) -> F64:
        return self._terms[0]

    @_once
    def loss(self) -> F64:
        return self._terms[1]

    def pair(self) -> tuple[F64, F64]:
        return self._terms[2:]

    def least_loss(self) -> F64:
        return -(functions.x_log_x(self.label) + functions.x_log_x(1 - self.label))


class Softmax(Fit):
    """Its private arrays are classes by rows, which NumPy works through much faster."""

    several_outputs = True

    @_once
    def _shifted(self) -> F64:
        result: F64 = self.margin.T - self.margin.T.max(axis=0)
        return result

    @_once
    def _powers(self) -> tuple[F64, F64]:
        powers = exp(self._shifted)
        return powers, reduce(np.add, powers)  # np.sum picks its order by the layout and the CPU

    @_once
    def _truth(self) -> tuple[Any, Any]:
        return self.label.astype(np.intp), np.arange(len(self.label))

    @_once
    def mean(self) -> F64:
        powers, total = self._powers
        return (powers / total).T

    @_once
    def loss(self) -> F64:
        loss: F64 = log(self._powers[1]) - self._shifted[self._truth]
        return loss

    def pair(self) -> tuple[F64, F64]:
        gradient = self.mean.T.copy()
        gradient[self._truth] -= 1
        return gradient.T, np.maximum(2 * self.mean * (1 - self.mean), _SMALLEST_HESSIAN)


class _LogLink(Fit):
    @_once
    def mean(self) -> F64:
        return exp(self.margin)


class Poisson(_LogLink):
    @_once
    def loss(self) -> F64:
        return self.mean - self.label * self.margin

    def pair(self) -> tuple[F64, F64]:
        return self.mean - self.label, self.mean * exp(np.array([self.params["max_delta_step"]]))

    def least_loss(self) -> F64:
        return self.label - functions.x_log_x(self.label)


class Gamma(_LogLink):
    @_once
    def loss(self) -> F64:
        return self.label / self.mean + self.margin

    def pair(self) -> tuple[F64, F64]:
        ratio = self.label / self.mean
        return 1 - ratio, ratio

    def least_loss(self) -> F64:
        return 1 + log(self.label)


def tweedie_terms(margin: F64, label: F64, power: float) -> tuple[F64, F64, F64]:
    """y mu^(1 - power), mu^(2 - power), and the loss."""
    first, second = label * exp((1 - power) * margin), exp((2 - power) * margin)
    if power == 1:
        return first, second, second - label * margin
    return first, second, second / (2 - power) - first / (1 - power)


class Tweedie(_LogLink):
    @_once
    def _terms(self) -> tuple[F64, F64, F64]:
        return tweedie_terms(self.margin, self.label, self.params["tweedie_variance_power"])

    @_once
    def loss(self) -> F64:
        return self._terms[2]

    def pair(self) -> tuple[F64, F64]:
        (first, second, _), power = self._terms, self.params["tweedie_variance_power"]
        return second - first, (2 - power) * second - (1 - power) * first

    def least_loss(self) -> F64:
        best = log(np.where(self.label > 0, self.label, 1.0))
        loss = tweedie_terms(best, self.label, self.params["tweedie_variance_power"])[2]
        return np.where(self.label > 0, loss, 0.0)


_FITS: dict[str | None, type[Fit]] = {
    "squared": Squared,
    "huber": Huber,
    "logistic": Logistic,
    "softmax": Softmax,
    "poisson": Poisson,
    "gamma": Gamma,
    "tweedie": Tweedie,
}


def fit_of(margin: F32, label: F32, params: Mapping[str, Any]) -> Fit:
    return _FITS[OBJECTIVES[params["objective"]].loss](margin, label, params)


def loss_weights(label: F32, weight: F32 | None, params: Mapping[str, Any]) -> F64:
    """Each row's weight in the loss. Metrics leave `scale_pos_weight` out, as XGBoost's do."""
    scale = np.where(label == 1, params.get("scale_pos_weight", 1.0), 1.0)
    return scale if weight is None else scale * weight
