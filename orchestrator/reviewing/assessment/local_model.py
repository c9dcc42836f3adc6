"""A model that a rank can use on its own rows while it is connected to the others."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import xgboost

from orchestrator.exact.arrays import F32, Matrix
from orchestrator.ingest.shards import Rows
from orchestrator.model import matrices, model_file
from orchestrator.training.scoring import Scoring, tree_predictor

T = TypeVar("T")


class LocalModel:
    """A booster that is called in a thread of its own, outside XGBoost's collective.

    In the collective's thread, all ranks have to build each matrix together, but they differ in
    how many they need.
    """

    def __init__(self, scoring: Scoring, threads: int, thread: Executor) -> None:
        content = scoring.model
        assert content is not None
        self.scoring, self._threads, self._thread = scoring, threads, thread
        self._booster = self._call(lambda: model_file.load_with_threads(content, threads))
        self._predict = self._call(lambda: tree_predictor(scoring, threads))

    def _call(self, function: Callable[[], T]) -> T:
        def configured() -> T:
            with xgboost.config_context(nthread=self._threads, verbosity=0):
                return function()

        return self._thread.submit(configured).result()

    def margins(self, rows: Rows) -> F32:
        return self.scoring.calibrated(self.tree_margins(rows))

    def tree_margins(self, rows: Rows) -> F32:
        return self._call(lambda: self._predict(rows))

    def contributions(self, features: Matrix) -> F32:
        """Return the SHAP values, as rows by outputs by features and the bias."""

        def predict() -> F32:
            matrix = matrices.plain(features, self.scoring.coding.categories, self._threads)
            return self._booster.predict(
                matrix, pred_contribs=True, strict_shape=True, validate_features=False
            )

        return self._call(predict)

    def split_counts(self) -> dict[int, int]:
        """Return how often the model splits on each feature that it uses, by position."""
        counts = self._call(lambda: self._booster.get_score(importance_type="weight"))
        names = self._booster.feature_names or ()
        return {at: int(counts[n]) for at, n in enumerate(names) if n in counts}  # type: ignore[arg-type]


@contextmanager
def local_model(scoring: Scoring, threads: int) -> Iterator[LocalModel]:
    with ThreadPoolExecutor(1) as thread:
        yield LocalModel(scoring, threads, thread)
