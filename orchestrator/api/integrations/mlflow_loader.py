"""The module that MLflow loads a pyfunc with. It is copied into each model, under another name.

The model's own copy of orchestrator goes last on the path. First there, it would replace an
installed release in the Dask workers that this process starts later.
"""

import sys
from pathlib import Path
from typing import Any


def _load_pyfunc(path: str) -> Any:
    if (carried := str(Path(path, "orchestrator.zip"))) not in sys.path:
        sys.path.append(carried)
    from orchestrator.api.integrations.mlflow_model import Pyfunc

    return Pyfunc(path)
