"""The files of `save_model` and `load_model`, which stock XGBoost reads and writes too."""

import json
import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import pandas as pd
import pyarrow as pa
from xgboost import Booster
from xgboost.core import XGBoostError

from orchestrator.compat import xgboost_errors
from orchestrator.compat.dask_graphs import empty_like
from orchestrator.errors import InputError
from orchestrator.model import boosters, model_file, stock
from orchestrator.model.external import ATTRIBUTE, GARBLING, Encoding, ExternalModel
from orchestrator.model.model_checks import read_model_file
from orchestrator.predicting.predictor import LoadedModel
from orchestrator.records.base import Record
from orchestrator.records.locations import Location, absolute, public
from orchestrator.records.manifest import Inputs, Manifest, Model, Provenance, Result
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Column, Dataset, Schema, sparse_name
from orchestrator.records.workflow import Data, Reading, Workflow
from orchestrator.runs.bundle import Bundle
from orchestrator.tables.readers import frames
from orchestrator.tables.values.cells import kind_of


@dataclass(frozen=True)
class FittedModel:
    """All that predicting needs. A run has it, and so has a model file, which has no manifest."""

    content: bytes
    params: dict[str, Any]
    start_margin: list[float]
    encoding: Encoding
    given: stock.Given | None = None
    """The form of the categories in a model file."""

    def __getstate__(self) -> dict[str, Any]:
        """Leave out what predicting has cached."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @classmethod
    def of_run(cls, bundle: Bundle) -> "FittedModel":
        result, data = bundle.manifest.result, bundle.manifest.provenance.workflow.data
        encoding = Encoding(
            layout=result.inputs.dataset.table_schema.only("feature", "base_margin", "exposure"),
            reading=Reading(missing=data.missing, missing_in=data.missing_in),
            classes=result.model.classes,
            targets=result.inputs.dataset.table_schema.targets or None,
            types=bundle.manifest.provenance.types,
            calibration=result.model.calibration,
            threshold=result.inputs.recipe.threshold,
        )
        return cls(bundle.model, result.inputs.recipe.params, result.model.start_margin, encoding)

    @classmethod
    def of_file(cls, file: Location | bytes | bytearray, reading: Reading) -> "FittedModel":
        """Load a model. `reading` applies unless the file has an encoding of its own."""
        if isinstance(file, bytes | bytearray):
            content, where = bytes(file), "The model"
        else:
            path = absolute(_named(file))
            content, where = read_model_file(path) or b"", public(path)
            if not content:
                raise InputError(f"{where}: there is no XGBoost model.")
        external = ExternalModel.of(content, where)
        if external.may_be_garbled:
            raise InputError(
                f"{where} has categories that are not ASCII. {GARBLING} If orchestrator did train "
                "it, use orchestrator.load on its run, or the file of an estimator's save_model."
            )
        if not external.encoding and any(
            "" in w for w in model_file.categories_of(external.booster)
        ):
            raise InputError(
                f"{where} has the empty text as a category, which orchestrator reads as missing. "
                "Train the model again with another word in its place."
            )
        booster, attributes = external.booster, external.attributes
        best = attributes.get("best_iteration", "")  # XGBoost's estimators predict up to it
        if best.isdecimal() and int(best) + 1 < booster.num_boosted_rounds():
            booster = model_file.first_rounds(booster, int(best) + 1)
        booster.set_attr(**{ATTRIBUTE: attributes.get(ATTRIBUTE)})  # for a run that continues it
        encoding = external.encoding or _encoding_of(external, reading)
        start = boosters.start_margin(external.params, external.base_score)
        return cls(model_file.to_bytes(booster), external.params, start, encoding, external.given)

    def for_stock(self, booster: Booster, fitted: Mapping[str, pa.Array | None]) -> Booster:
        """Return `booster`, which is this model, for categories in the form that was `fitted`."""
        given = {at: fitted[name] for at, name in enumerate(self.names) if name in fitted}
        return stock.renumbered(booster, self.given or given)

    def save(self, booster: Booster, file: Location) -> None:
        """Write `booster`, which is this model, with the encoding as one of its attributes."""
        if os.fspath(_named(file)).lower().endswith((".onnx", ".zip")):
            raise InputError(
                f"{file}: save_model writes XGBoost's .json or .ubj. For a .zip or an .onnx, use "
                "orchestrator.export(model.run_, file)."
            )
        booster.set_attr(**{ATTRIBUTE: json.dumps(self.encoding.plain())})
        try:
            booster.save_model(os.fspath(file))
        except XGBoostError as error:
            raise InputError(f"{file} cannot be written: {xgboost_errors.gist(error)}.") from None
        finally:
            booster.set_attr(**{ATTRIBUTE: None})

    @cached_property
    def names(self) -> list[str]:
        """The names of the dense features."""
        return [feature.name for feature in self.encoding.layout.dense_features]

    @cached_property
    def is_positional(self) -> bool:
        """Whether those are the names that an array's columns get."""
        return self.names == list(map(sparse_name, range(len(self.names))))

    @cached_property
    def _loaded(self) -> dict[object, LoadedModel]:
        return {}

    def loaded(self, *, sparse: bool = False, margins: tuple[str, ...] = ()) -> LoadedModel:
        """Return the model to predict with, which is loaded once for each kind of input.

        With `sparse`, a model of numbers takes a sparse matrix, which a file cannot say it wants.
        `margins` name the columns to start from, whether or not training had any.
        """
        if (sparse, margins) not in self._loaded:
            layout = self.encoding.layout
            if sparse and not any(column.is_text for column in layout.columns):
                layout = Schema(
                    columns=layout.only("exposure").columns, sparse=len(layout.features)
                )
            if margins:
                more = [Column(name=name, role="base_margin", kind="number") for name in margins]
                layout = layout.model_copy(update={"columns": layout.dense_features + more})
            self._loaded[sparse, margins] = LoadedModel(self._as_bundle(layout))
        return self._loaded[sparse, margins]

    def _as_bundle(self, layout: Schema) -> Bundle:
        """Return a bundle to predict from. Its manifest has only the fields that this needs."""
        encoding = self.encoding
        margins = layout.names("base_margin")
        if encoding.targets:
            columns = layout.columns + encoding.targets
            layout = layout.model_copy(update={"columns": columns, "several_labels": True})
        inputs = _part(
            Inputs,
            dataset=_part(Dataset, table_schema=layout),
            recipe=_part(Recipe, params=self.params, threshold=encoding.threshold),
        )
        model = _part(
            Model,
            classes=encoding.classes,
            start_margin=self.start_margin,
            calibration=encoding.calibration,
        )
        offsets = {"base_margin": margins, "exposure": "".join(layout.names("exposure"))}
        given = {role: names for role, names in offsets.items() if names}
        data = Data(**encoding.reading.plain() | given, label="label")
        manifest = _part(
            Manifest,
            result=_part(Result, inputs=inputs, model=model),
            provenance=_part(Provenance, workflow=_part(Workflow, data=data), types=encoding.types),
        )
        return Bundle(manifest, self.content)


def given_categories(X: Any, marked: Collection[str]) -> dict[str, pa.Array | None]:
    """Return the levels of each categorical of `X`, and None for numbers `marked` as categories."""
    if not frames.columns_of(X):
        return dict.fromkeys(marked)
    lazy = frames.is_dask(X)
    rows = empty_like(X) if lazy else X
    if not isinstance(rows, pd.DataFrame):
        return _given_in_arrow(pa.table(X[:1]), marked)
    given: dict[str, pa.Array | None] = {}
    for name, type in zip(frames.columns_of(X), rows.dtypes, strict=True):
        if isinstance(type, pd.CategoricalDtype):
            levels = frames.array_of(pd.Series(type.categories))
            given[name] = levels[:0] if lazy else levels  # Dask may not know them
        elif name in marked and type.kind in "biuf":
            given[name] = None
    return given


def _given_in_arrow(row: pa.Table, marked: Collection[str]) -> dict[str, pa.Array | None]:
    given: dict[str, pa.Array | None] = {}
    for name, column in zip(row.column_names, row.columns, strict=True):
        if pa.types.is_dictionary(column.type):
            given[name] = column.combine_chunks().dictionary
        elif name in marked and kind_of(column.type) in ("number", "boolean"):
            given[name] = None
    return given


def _named(file: Location) -> Location:
    if not isinstance(file, str | os.PathLike):
        raise InputError(f"A model's file is named by a path, not by a {type(file).__name__}.")
    return file


def _part(kind: type[Record], **given: Any) -> Any:
    return kind.model_construct(**given)


def _encoding_of(external: ExternalModel, reading: Reading) -> Encoding:
    count = external.booster.num_features()
    names = external.names or map(sparse_name, range(count))
    types = external.booster.feature_types or ["q"] * count
    features = [
        Column(name=name, role="feature", kind="category" if type == "c" else "number")
        for name, type in zip(names, types, strict=True)
    ]
    outputs = external.params.get("num_target")
    if outputs:
        targets = [Column(name=f"label_{at}", role="label", kind="number") for at in range(outputs)]
        return Encoding(layout=Schema(columns=features), reading=reading, targets=targets)
    classifies = OBJECTIVES[external.params["objective"]].classifies
    classes: Any = list(range(external.params.get("num_class", 2))) if classifies else None
    return Encoding(layout=Schema(columns=features), reading=reading, classes=classes)
