"""A run as an MLflow model: a pyfunc that is its `Predictor`, beside the XGBoost flavour."""

import shutil
import zipfile
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from orchestrator.api.predictor import Predictor
from orchestrator.errors import InputError
from orchestrator.events import ignore
from orchestrator.model import model_file
from orchestrator.predicting import predictor
from orchestrator.predicting.inputs import RawColumns
from orchestrator.records.packages import XGBOOST_BUILDS, installed
from orchestrator.records.schema import Schema, sparse_name
from orchestrator.runs.bundle import Bundle

NEEDED = ("fsspec", "numpy", "pandas", "pyarrow", "pydantic", "ruamel.yaml", "scipy")
"""The packages that a `Predictor` imports, besides XGBoost."""
_DATA, _CODE, _LOADER = "data", "code", "orchestrator_pyfunc"


class Pyfunc:
    """What `mlflow.pyfunc.load_model` wraps. Logged models rely on this name and its argument."""

    def __init__(self, folder: str) -> None:
        self._usual = Predictor(folder)
        self._other = lru_cache(4)(self._usual._asked)

    def get_raw_model(self) -> Predictor:
        return self._usual

    def predict(self, rows: Any, params: Mapping[str, Any] | None = None) -> pd.DataFrame:
        from mlflow.exceptions import MlflowException

        output = (params or {}).get("output", "prediction")
        rounds = tuple((params or {}).get("iteration_range", (0, 0)))
        try:
            usual = (output, rounds) == ("prediction", (0, 0))
            return (self._usual if usual else self._other(output, rounds)).predict(rows)
        except InputError as error:  # the server tells its client the reason only for this class
            raise MlflowException.invalid_parameter_value(str(error)) from None


def save(bundle: Bundle, folder: Path) -> None:
    from mlflow import models, pyfunc, xgboost

    # The XGBoost flavour's file is written anew here, in the format of the installed XGBoost.
    xgboost.save_model(
        model_file.load(bundle.model),
        str(folder),
        signature=_signature(bundle),
        pip_requirements=_requirements(),
        metadata={"orchestrator.model": bundle.manifest.result.model.digest},
        model_format="ubj",
    )
    bundle.save(folder / _DATA)
    _pack_code(folder / _DATA / "orchestrator.zip")
    (folder / _CODE).mkdir()
    shutil.copyfile(Path(__file__).with_name("mlflow_loader.py"), folder / _CODE / f"{_LOADER}.py")
    model = models.Model.load(str(folder))
    environments = {"conda_env": "conda.yaml", "python_env": "python_env.yaml"}
    pyfunc.add_to_model(model, _LOADER, data=_DATA, code=_CODE, **environments)
    model.model_size_bytes = sum(f.stat().st_size for f in folder.rglob("*") if f.is_file())
    model.save(str(folder / "MLmodel"))


def _requirements() -> list[str]:
    """Pin what is installed. On an index, the name `orchestrator` is another project's."""
    # mlflow-skinny can serve, and does not hold pandas and pyarrow back as the whole of MLflow can.
    versions = installed("mlflow-skinny", *XGBOOST_BUILDS, *NEEDED)
    return [f"{name}=={version}" for name, version in versions.items()]


def _pack_code(file: Path) -> None:
    package = Path(__file__).parents[2]
    with zipfile.ZipFile(file, "w") as archive:
        for source in sorted(package.rglob("*.py")):
            name = source.relative_to(package.parent).as_posix()
            # The package's own __init__.py works only where it is installed.
            content = b"" if source == package / "__init__.py" else source.read_bytes()
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)


def _signature(bundle: Bundle) -> Any:
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema
    from mlflow.types.schema import AnyType

    layout = bundle.manifest.result.inputs.dataset.table_schema
    raw = RawColumns.of(layout)
    required = set(raw.scalars) - set(raw.positions)
    # With a narrower type MLflow would refuse, or cast, columns that the encoder reads: int64 is
    # not a double to it, nor a pandas categorical a string.
    inputs = [ColSpec(AnyType(), name, required=name in required) for name in raw.names]
    outputs = [ColSpec(AnyType(), name, required=False) for name in raw.ids]
    for name, column in predictor.Predictor(bundle, ignore).empty().items():
        outputs.append(ColSpec(_TYPES.get(column.type, "string"), name))
    params = [
        ParamSpec("output", "string", "prediction"),
        ParamSpec("iteration_range", "long", [0, 0], (-1,)),
    ]
    named = None if _takes_arrays(layout) else Schema(inputs)
    return ModelSignature(named, Schema(outputs), ParamSchema(params))


_TYPES = {pa.float32(): "float", pa.float64(): "double", pa.int64(): "long", pa.bool_(): "boolean"}


def _takes_arrays(schema: Schema) -> bool:
    """Return whether the model was trained on an array, which named columns would shut out."""
    if schema.sparse:
        return not schema.vector
    unnamed = all(f.name == sparse_name(at) for at, f in enumerate(schema.features))
    return unnamed and not (schema.names("base_margin") or schema.names("exposure"))
