"""A logged model as MLflow's pyfunc. This file is copied into each model, which it then loads.

It runs beside whichever release is installed, so all that it uses of orchestrator must stay.
"""

import sys
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any


class Pyfunc:
    """What `mlflow.pyfunc.load_model` wraps: a `Predictor` of the run in `folder`."""

    def __init__(self, folder: str) -> None:
        # The model's own copy of orchestrator goes last on the path. First there, it would replace
        # an installed release in the Dask workers that this process starts later.
        carried = str(Path(folder, "orchestrator.zip"))
        if carried not in sys.path:
            sys.path.append(carried)
        from orchestrator.api.mlflow_requests import accept
        from orchestrator.api.predictor import Predictor

        accept(Path(folder).parent)
        self._default = Predictor(folder)
        self._variant = lru_cache(4)(self._default._asked)

    def get_raw_model(self) -> Any:
        return self._default

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> Any:
        from mlflow.exceptions import MlflowException

        from orchestrator.api.mlflow_requests import answer
        from orchestrator.errors import InputError

        params = params or {}
        output = params.get("output", "prediction")
        rounds = tuple(params.get("iteration_range", (0, 0)))
        more = {name: params[name] for name in ("reasons", "unseen") if params.get(name)}
        try:
            is_default = (output, rounds) == ("prediction", (0, 0)) and not more
            predictor = self._default if is_default else self._variant(output, rounds, **more)
            return answer(predictor, rows)
        except InputError as error:  # the server tells its client the reason only for this class
            raise MlflowException.invalid_parameter_value(str(error)) from None


_load_pyfunc = Pyfunc  # the name that MLflow calls
