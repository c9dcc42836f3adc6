"""scikit-learn estimators, with the arguments and habits of XGBoost's own.

Each class builds on the one before: parameters.py, predicting.py, fitting.py, and then
classifiers.py, regressors.py or ranker.py.
"""
