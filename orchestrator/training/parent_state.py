"""What a run takes over from the one that it continues."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from orchestrator.engines.job import Job
from orchestrator.errors import InputError, quoted
from orchestrator.model import model_file
from orchestrator.model.external import Encoding, ExternalModel
from orchestrator.model.forest import Forest
from orchestrator.records.base import sha256
from orchestrator.records.column_types import Types, agreed, plain_types
from orchestrator.records.custom import Custom
from orchestrator.records.manifest import Manifest, Parent, Result
from orchestrator.records.recipe import booster_of
from orchestrator.records.schema import Bins, ClassValue, Kind, Schema
from orchestrator.records.workflow import Data
from orchestrator.runs.bundle import Bundle
from orchestrator.runs.parents import ancestors, stored_run
from orchestrator.store.store import Store
from orchestrator.tables.types.recorded import Known

_SHAPING = ("objective", "num_parallel_tree", "multi_strategy", "quantile_alpha", "expectile_alpha")


@dataclass(frozen=True)
class ParentState:
    parent: Parent
    result: Result | None
    """The record of the run that made `model`. An external model has none."""
    model: bytes
    """A finished model whose first rounds are the parent's."""
    encoding: Encoding | None = None
    """What an estimator saved with an external model."""
    types: Types | None = None

    @classmethod
    def of(cls, parent: Bundle) -> "ParentState":
        result = parent.manifest.result
        rounds = result.model.rounds + result.inputs.inherited_rounds
        link = Parent(run=result.run, model=result.model.digest, rounds=rounds)
        return cls(link, result, parent.model, types=parent.manifest.provenance.types)

    @classmethod
    def external(cls, content: bytes) -> "ParentState":
        """Return the state of a model that XGBoost alone trained, given its file's content."""
        model = ExternalModel.of(content, "The parent")
        id = sha256(content)
        link = Parent(run=id, model=id, rounds=model.booster.num_boosted_rounds(), external=True)
        return cls(link, None, model_file.to_bytes(model.booster), model.encoding)

    @cached_property
    def _external(self) -> ExternalModel:
        return replace(ExternalModel.of(self.model, "The parent"), encoding=self.encoding)

    @property
    def _schema(self) -> Schema | None:
        return self.result.inputs.dataset.table_schema if self.result else None

    @property
    def _params(self) -> Mapping[str, Any]:
        return (self.result.inputs.recipe if self.result else self._external).params

    @property
    def custom(self) -> Custom | None:
        return self.result.inputs.recipe.custom if self.result else None

    @property
    def key(self) -> object:
        """All of the parent that decides how a table is read, for the key of a cache."""
        return [self.parent.model, plain_types(self.types)]

    def known(self, schema: Schema) -> Known:
        """Return what a child's table is held to. Its other columns, such as ids, are its own."""
        used = schema.only("feature", "label", "base_margin", "exposure")
        names = {column.name for column in used.columns + used.beside}
        types = {n: t for n, t in (self.types or {}).items() if n in names or t.holds == "vector"}
        return Known.of(types, schema, model_file.categories_of(model_file.load(self.model)))

    def kinds(self, data: Data) -> dict[str, Kind]:
        """Return the kinds of the features whose cells can be held to a recorded type."""
        features = self._schema.scalar_features if self._schema else []
        typed = (self.types or {}).keys() - set(data.categorical or ())
        return {feature.name: feature.kind for feature in features if feature.name in typed}

    def params(self, params: Mapping[str, Any]) -> dict[str, Any]:
        """Return `params` with the parent's intercept, and its parameters that shape the model."""
        if "dart" in (self._params["booster"], booster_of(params)):
            raise InputError("parent: DART reweighs earlier trees, so it cannot be continued.")
        shaping = {name: self._params[name] for name in _SHAPING if name in self._params}
        for name, value in shaping.items():
            if params.get(name, value) != value:
                raise InputError(f"params.{name} is {params[name]}, but the parent's is {value}.")
        base_score = (self.result.model if self.result else self._external).base_score
        given = np.ravel(params.get("base_score", base_score))
        if len(given) not in (1, len(base_score)) or not np.allclose(given, base_score, atol=0):
            raise InputError(
                f"params.base_score is {quoted(params['base_score'])}, but a run keeps its "
                f"parent's, {quoted(base_score)}. Leave it out."
            )
        return {**params, **shaping, "base_score": base_score}

    def data(self, data: Data) -> Data:
        """Return the workflow's `data`, set to read the columns as the parent read them."""
        schema = self._schema
        if schema:
            names = [feature.name for feature in schema.dense_features]
            texts = [c.name for c in schema.dense_features if c.is_text]
            if schema.label.is_text:
                texts += data.labels
        else:
            names, texts = self._external.names or [], self._external.text_features
        if not names or data.dataset:
            return data
        categorical = list(dict.fromkeys([*(data.categorical or ()), *texts]))
        names = data.features or names
        # Of what is dropped, only the positions of a listed column still matter.
        drop = [n for n in data.drop or () if n.rpartition("_")[0] in (data.features or ())] or None
        return data.model_copy(update={"features": names, "categorical": categorical, "drop": drop})

    def checked(self, schema: Schema) -> Schema:
        """Check that the parent's trees apply to `schema`. Return it, widened if it is sparse."""
        theirs = self._schema
        count = len(theirs.features) if theirs else self._external.booster.num_features()
        narrower = schema.sparse and schema.sparse < count and not schema.vector
        if narrower and (theirs is None or theirs.sparse):
            schema = schema.model_copy(update={"sparse": count})
        if len(schema.features) != count:
            raise InputError(
                f"The data has {len(schema.features):,} features, but the parent has {count:,}."
            )
        if theirs:
            _check_columns(schema, theirs)
        else:
            self._external.check_features(schema)
        self._check_targets(schema)
        return schema

    def _check_targets(self, schema: Schema) -> None:
        """Refuse other labels than the parent has outputs for. They may have new names."""
        ours = [target.name for target in schema.targets]
        count = self._params.get("num_target", 1)
        if count != (len(ours) or 1):
            raise InputError(f"The data has {len(ours) or 1} label(s), but the parent has {count}.")
        known = self._schema or self.encoding
        for at, target in enumerate((known and known.targets) or ()):
            if target.name in ours and ours[at] != target.name:
                raise InputError(
                    f"The label {quoted(ours[at])} stands where the parent has "
                    f"{quoted(target.name)}. List the labels in the parent's order."
                )

    def classes_for(
        self, labels: set[Any], unaided: Callable[[], list[ClassValue] | None]
    ) -> list[ClassValue] | None:
        """Return the classes of a run with these labels. `unaided` gives those with no parent."""
        return self.result.model.classes if self.result else self._external.classes(labels, unaided)

    def bins(self, bins: Bins) -> Bins:
        """Return `bins` with the parent's categories added."""
        theirs = model_file.categories_of(model_file.load(self.model))
        both = [sorted({*old, *new}) for old, new in zip(theirs, bins.categories, strict=True)]
        return Bins(edges=bins.edges, categories=both)

    def attach_to(self, job: Job) -> Job:
        """Return `job` with the parent's trees, on the job's category codes, and their digest."""
        categories = job.bins.categories
        whole = model_file.bare(model_file.load(self.model), categories)
        trees = model_file.sliced(whole, 0, self.parent.rounds)
        forest = Forest.of(trees)
        origin = forest.origin(job.inputs.dataset.table_schema, categories, job.classes)
        return replace(job, inherited=model_file.to_bytes(trees), origin=forest.digests(origin)[-1])


def stored_parent(store: Store, id: str) -> ParentState:
    """Return the state of the run, or else of the external model, that has this id."""
    if store.exists(f"models/{id}.ubj"):
        return ParentState.external(store.model(id))
    state = ParentState.of(stored_run(store, id))
    recorded = (manifest.provenance.types for manifest in store.manifests(id))
    return replace(state, types=agreed([state.types, *recorded]))


def ancestry_of(store: Store, id: str) -> list[Manifest]:
    """Return the manifests of a stored run and of its ancestors."""
    manifest = stored_run(store, id).manifest
    return [manifest, *(run.manifest for run in ancestors(store, manifest))]


def _check_columns(schema: Schema, theirs: Schema) -> None:
    for ours, other in zip(schema.features, theirs.features, strict=True):
        if ours != other:
            raise InputError(
                f"Feature {quoted(ours.name)} ({ours.kind}) stands where the parent has "
                f"{quoted(other.name)} ({other.kind}). They must be the same, in one order."
            )
    for name, length in (schema.lengths or {}).items():
        if length != (theirs.lengths or {}).get(name):
            raise InputError(f"Column {quoted(name)} has length {length}, unlike the parent's.")
    if schema.label.is_text != theirs.label.is_text:
        raise InputError("The label is text in only one of the data and its parent.")
    for role in ("exposure", "base_margin"):
        if (schema.position(role) is None) != (theirs.position(role) is None):
            raise InputError(f"data.{role} must be set if and only if the parent's was.")
