"""scikit-learn estimators, with the arguments and habits of XGBoost's own.

Pickles of the first release look for `Classifier` and `Regressor` here.
"""

from orchestrator.api.estimators.classifiers import Classifier, RFClassifier
from orchestrator.api.estimators.ranker import Ranker
from orchestrator.api.estimators.regressors import Regressor, RFRegressor

__all__ = ["Classifier", "RFClassifier", "RFRegressor", "Ranker", "Regressor"]
