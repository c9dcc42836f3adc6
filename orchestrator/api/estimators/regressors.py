"""The regressors."""

from sklearn.base import RegressorMixin
from sklearn.utils import Tags

from orchestrator.api.estimators.fitting import Estimator
from orchestrator.api.estimators.parameters import with_shared_docstring
from orchestrator.api.estimators.scores import Scored


@with_shared_docstring
class Regressor(Scored, RegressorMixin, Estimator):  # type: ignore[misc]
    """A scikit-learn regressor that replays exactly, with the arguments of `XGBRegressor`."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags


@with_shared_docstring
class RFRegressor(Regressor):
    """A random forest of `n_estimators` trees, with the arguments of `XGBRFRegressor`."""

    _is_forest = True
