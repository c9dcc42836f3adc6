"""The portable objectives, from elementwise operations whose results IEEE 754 fixes.

Each follows XGBoost's objective of that name. Margins are rows by outputs.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any, ClassVar

import numpy as np

from orchestrator.exact import functions
from orchestrator.exact.arrays import F32, F64
from orchestrator.exact.functions import exp, log
from orchestrator.records.objectives import OBJECTIVES

_SMALLEST_HESSIAN = 1e-16


class Fit(ABC):
    """How some rows' margins fit their labels. What is worked out once serves every use."""

    several_outputs: ClassVar[bool] = False

    def __init__(self, margin: F32, label: F32, params: Mapping[str, Any]) -> None:
        self.margin: F64 = (margin if self.several_outputs else margin[:, 0]).astype(np.float64)
        self.label: F64 = label.astype(np.float64)
        self.params = params

    @cached_property
    def mean(self) -> F64:
        """The prediction, on the scale of the label, or the probabilities."""
        return self.margin

    @property
    @abstractmethod
    def loss(self) -> F64:
        """Each row's loss, up to a term that depends on its label alone."""

    @abstractmethod
    def pair(self) -> tuple[F64, F64]:
        """The gradient, and the hessian as XGBoost has it."""

    def least_loss(self) -> F64:
        """The loss of a perfect fit. The excess over it is half of the deviance."""
        return np.zeros_like(self.label)


class Squared(Fit):
    @cached_property
    def loss(self) -> F64:
        return np.square(self.margin - self.label) / 2

    def pair(self) -> tuple[F64, F64]:
        return self.margin - self.label, np.ones_like(self.label)


class Huber(Fit):
    @cached_property
    def _stretch(self) -> F64:
        result: F64 = np.sqrt(
            1 + np.square((self.margin - self.label) / self.params["huber_slope"])
        )
        return result

    @cached_property
    def loss(self) -> F64:
        loss: F64 = np.square(self.margin - self.label) / (self._stretch + 1)
        return loss

    def pair(self) -> tuple[F64, F64]:
        stretch = self._stretch
        return (self.margin - self.label) / stretch, 1 / (stretch * stretch * stretch)


class Logistic(Fit):
    @cached_property
    def _odds(self) -> F64:
        """Of the less likely class, so never above 1."""
        return exp(-np.abs(self.margin))

    @cached_property
    def mean(self) -> F64:
        return np.where(self.margin < 0, self._odds, 1.0) / (1 + self._odds)

    @cached_property
    def loss(self) -> F64:
        return functions.log1p(self._odds) + (np.maximum(self.margin, 0) - self.label * self.margin)

    def pair(self) -> tuple[F64, F64]:
        yes, no = self.mean, np.where(self.margin < 0, 1.0, self._odds) / (1 + self._odds)
        return (1 - self.label) * yes - self.label * no, np.maximum(yes * no, _SMALLEST_HESSIAN)

    def least_loss(self) -> F64:
        return -(functions.x_log_x(self.label) + functions.x_log_x(1 - self.label))


class Softmax(Fit):
    several_outputs = True

    @cached_property
    def _shifted(self) -> F64:
        result: F64 = self.margin - self.margin.max(axis=1, keepdims=True)
        return result

    @cached_property
    def _powers(self) -> tuple[F64, F64]:
        powers = exp(self._shifted)
        # np.sum picks its order of addition by the layout and the CPU.
        return powers, reduce(np.add, powers.T)

    @cached_property
    def _truth(self) -> tuple[Any, Any]:
        return np.arange(len(self.label)), self.label.astype(np.intp)

    @cached_property
    def mean(self) -> F64:
        powers, total = self._powers
        return powers / total[:, None]

    @cached_property
    def loss(self) -> F64:
        loss: F64 = log(self._powers[1]) - self._shifted[self._truth]
        return loss

    def pair(self) -> tuple[F64, F64]:
        gradient = self.mean.copy()
        gradient[self._truth] -= 1
        return gradient, np.maximum(2 * self.mean * (1 - self.mean), _SMALLEST_HESSIAN)


class _LogLink(Fit):
    @cached_property
    def mean(self) -> F64:
        return exp(self.margin)


class Poisson(_LogLink):
    @cached_property
    def loss(self) -> F64:
        return self.mean - self.label * self.margin

    def pair(self) -> tuple[F64, F64]:
        return self.mean - self.label, self.mean * exp(np.array([self.params["max_delta_step"]]))

    def least_loss(self) -> F64:
        return self.label - functions.x_log_x(self.label)


class Gamma(_LogLink):
    @cached_property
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
    @cached_property
    def _terms(self) -> tuple[F64, F64, F64]:
        return tweedie_terms(self.margin, self.label, self.params["tweedie_variance_power"])

    @property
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
