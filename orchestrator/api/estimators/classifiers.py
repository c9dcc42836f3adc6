"""The classifiers."""

from functools import partial
from typing import Any

import numpy as np
from distributed import Client
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets

from orchestrator.api.arguments.survival import is_record
from orchestrator.api.estimators import inputs
from orchestrator.api.estimators.fitting import Estimator
from orchestrator.api.estimators.inputs import Invalid
from orchestrator.api.estimators.model_files import FittedModel
from orchestrator.api.estimators.parameters import ESTIMATOR, with_shared_docstring
from orchestrator.api.estimators.predicting import Finish, chosen
from orchestrator.api.estimators.scores import Scored
from orchestrator.exact.arrays import Array
from orchestrator.exact.calibration import is_positive
from orchestrator.predicting.options import IterationRange, Output
from orchestrator.predicting.predictor import by_class
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.wording import methods_from_python

_LOGISTIC = "reg:logistic"
"""A regression objective, whose prediction is nevertheless the probability of the label 1."""


@with_shared_docstring
@methods_from_python(ESTIMATOR)
class Classifier(Scored, ClassifierMixin, Estimator):  # type: ignore[misc]
    """A scikit-learn classifier that replays exactly, with the arguments of `XGBClassifier`."""

    classes_: Array

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    @property
    def n_classes_(self) -> int:
        """The number of classes."""
        return len(self.classes_)

    def _labels(self, y: Any) -> Any:
        if is_record(y):
            raise Invalid(
                "The label is a record array. For scikit-survival's (event, time), use a Regressor "
                "with survival:cox or survival:aft. Else pass one field, or a frame of several."
            )
        if not inputs.is_lazy(y):
            check_classification_targets(y)
        return y

    def _choose_objective(self, options: dict[str, Any], y: Any, client: Client | None) -> None:
        if y.ndim > 1:  # each of several labels applies, or does not
            y = np.arange(2).astype(_type_of_several(y))
        elif inputs.is_lazy(y):
            distinct: Any = y.unique() if hasattr(y, "unique") else np.unique(y)
            y = inputs.labels(np.asarray(inputs.computed(distinct, client)))
        self.classes_ = np.unique(y)
        params = options["params"]
        name = params.get("objective")
        if name is not None:
            _check_objective(str(name))
        if options["parent"] is not None:
            if name == "binary:logistic" and self.n_classes_ > 2:
                params["objective"] = "multi:softprob"
            return
        if self.n_classes_ < 2:
            raise Invalid("The labels hold only one class, so there is nothing to learn.")
        if name in (None, "binary:logistic") or (
            name == _LOGISTIC and self.classes_.tolist() != [0, 1]
        ):
            params["objective"] = "binary:logistic" if self.n_classes_ == 2 else "multi:softprob"

    def _after_fit(self) -> None:
        """Take over a parent's classes, of which these labels may lack some."""
        if self.run_.manifest.result.inputs.parent:
            self._check_loaded(self._model())

    def _check_loaded(self, model: FittedModel) -> None:
        _check_objective(model.params["objective"])
        kinds = {target.kind for target in model.encoding.targets or ()}
        self.classes_ = np.array(model.encoding.classes or [0, 1])
        self.classes_ = self.classes_.astype(bool) if kinds == {"boolean"} else self.classes_

    def _finish(self, output: Output) -> Finish:
        if output == "margin":
            return np.asarray
        model = self._model()
        _check_objective(model.params["objective"])
        encoding, type = model.encoding, self.classes_.dtype
        if encoding.targets or not encoding.classes:
            return partial(_applying, type, encoding.threshold)
        classes = np.array(encoding.classes, object).astype(type)
        return partial(chosen, classes, threshold=encoding.threshold)

    def predict_proba(
        self,
        X: Any,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange | None = None,
    ) -> Any:
        """Return the probabilities, with a column for each of `classes_`, or of several labels."""
        chances = self._predicted(
            X, "prediction", by_class, base_margin, iteration_range, validate_features
        )
        name = self._model().params["objective"]
        _check_objective(name)
        if OBJECTIVES[name].link == "step":
            raise Invalid("This objective gives no probabilities.")
        return self._returned(chances)


def _applying(type: Any, threshold: float | None, chances: Array) -> Array:
    """Return whether each label applies."""
    return is_positive(chances, threshold).astype(type)


def _type_of_several(y: Any) -> Any:
    """Return the type in which to predict several labels: their own, if it is one of NumPy's."""
    types = set(y.dtypes) if hasattr(y, "dtypes") else {y.dtype}
    plain = all(isinstance(type, np.dtype) and type.kind in "biuf" for type in types)
    return np.result_type(*types) if plain else np.int64


def _check_objective(name: str) -> None:
    if name in OBJECTIVES and not OBJECTIVES[name].classifies and name != _LOGISTIC:
        raise Invalid(
            f"{name} gives no classes. Use binary:logistic or multi:softprob, or else a Regressor."
        )


@with_shared_docstring
class RFClassifier(Classifier):
    """A random forest of `n_estimators` trees, with the arguments of `XGBRFClassifier`."""

    _is_forest = True
