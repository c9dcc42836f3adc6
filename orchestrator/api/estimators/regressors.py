"""The regressors."""

from typing import Any

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from orchestrator.api.estimators.fitting import Estimator
from orchestrator.api.estimators.parameters import documented
from orchestrator.api.estimators.predicting import as_array
from orchestrator.api.estimators.scores import Scored
from orchestrator.predicting.options import IterationRange, Output
from orchestrator.records.objectives import OBJECTIVES


class PredictsValues(Estimator):
    def predict(
        self,
        X: Any,
        *,
        output_margin: bool = False,
        validate_features: bool = True,
        base_margin: Any = None,
        iteration_range: IterationRange | None = None,
    ) -> Any:
        """Return an array, lazy for Dask data. A binary objective gives one probability a row."""
        output: Output = "margin" if output_margin else "prediction"
        frame = self._predicted(X, output, base_margin, iteration_range, validate_features)
        return self._returned(self._values(frame, X))

    def _values(self, frame: Any, X: Any) -> Any:
        probabilities = [name for name in frame.columns if name.startswith("probability_")]
        model = self._model()
        if OBJECTIVES[model.params["objective"]].task == "binary" and not model.encoding.targets:
            probabilities = probabilities[1:]
        values = as_array(frame[probabilities] if probabilities else frame, X)
        # scikit-learn requires this type of a regressor with several outputs.
        return values.astype("float64") if model.encoding.targets else values

    def _predict_block(self, X: Any) -> Any:
        return self._values(self._predicted(X, "prediction"), X)


@documented
class Regressor(Scored, RegressorMixin, PredictsValues):  # type: ignore[misc]
    """A scikit-learn regressor that replays exactly, with the arguments of `XGBRegressor`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@documented
class RFRegressor(Regressor):
    """A random forest of `n_estimators` trees, with the arguments of `XGBRFRegressor`."""

    _is_forest = True
