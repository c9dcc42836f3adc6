"""What a run takes over from the one that it continues."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from orchestrator.errors import InputError, quoted
from orchestrator.records.manifest import Parent, Result
from orchestrator.records.recipe import booster_of
from orchestrator.records.schema import Bins, Schema
from orchestrator.records.workflow import Data
from orchestrator.runs.bundle import Bundle
from orchestrator.training.job import Job
from orchestrator.trees import grafting, model_file
from orchestrator.trees.forest import Forest

_SHAPING = ("objective", "num_parallel_tree", "multi_strategy", "quantile_alpha", "expectile_alpha")


@dataclass(frozen=True)
class ParentState:
    parent: Parent
    result: Result
    model: bytes
    """A finished model whose first rounds are the parent's."""

    @classmethod
    def of(cls, parent: Bundle) -> "ParentState":
        result = parent.manifest.result
        rounds = result.model.rounds + result.inputs.inherited_rounds
        link = Parent(run=result.run, model=result.model.digest, rounds=rounds)
        return cls(link, result, parent.model)

    @property
    def schema(self) -> Schema:
        return self.result.inputs.dataset.layout

    def params(self, given: Mapping[str, Any], notify: Callable[[str], None]) -> dict[str, Any]:
        """Return `given` with the parent's intercept, and its parameters that shape the model."""
        theirs = self.result.inputs.recipe.params
        if "dart" in (theirs["booster"], booster_of(given)):
            raise InputError("parent: DART reweighs earlier trees, so it cannot be continued.")
        shaping = {name: theirs[name] for name in _SHAPING if name in theirs}
        for name, value in shaping.items():
            if given.get(name, value) != value:
                raise InputError(f"params.{name} is {given[name]}, but the parent's is {value}.")
        if "base_score" in given:
            notify("params.base_score is not used: a run keeps its parent's.")
        return {**given, **shaping, "base_score": self.result.model.base_score}

    def data(self, data: Data) -> Data:
        """Return the workflow's `data`, set to read the columns as the parent read them."""
        if self.schema.sparse or data.dataset:
            return data
        features = self.schema.features
        texts = [c.name for c in features if c.is_text] + data.labels * self.schema.label.is_text
        categorical = list(dict.fromkeys([*(data.categorical or ()), *texts]))
        names = data.features or [feature.name for feature in features]
        # Of what is dropped, only the positions of a listed column still matter.
        drop = [n for n in data.drop or () if n.rpartition("_")[0] in (data.features or ())] or None
        return data.model_copy(update={"features": names, "categorical": categorical, "drop": drop})

    def checked(self, schema: Schema) -> Schema:
        """Check that the parent's trees apply to `schema`. Return it, widened if it is sparse."""
        theirs = self.schema
        if theirs.sparse and schema.sparse and schema.sparse < theirs.sparse and not schema.vector:
            schema = schema.model_copy(update={"sparse": theirs.sparse})
        if len(schema.features) != len(theirs.features):
            raise InputError(
                f"The data has {len(schema.features):,} features, "
                f"but the parent has {len(theirs.features):,}."
            )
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
        return schema

    def bins(self, bins: Bins) -> Bins:
        """Return `bins` with the parent's categories added."""
        theirs = model_file.categories_of(model_file.load(self.model))
        both = [sorted({*old, *new}) for old, new in zip(theirs, bins.categories, strict=True)]
        return Bins(edges=bins.edges, categories=both)

    def attach_to(self, job: Job) -> Job:
        """Return `job` with the parent's trees, on the job's category codes, and their digest."""
        categories = job.bins.categories
        whole = grafting.bare(model_file.load(self.model), categories)
        trees = model_file.sliced(whole, 0, self.parent.rounds)
        forest = Forest.of(trees)
        origin = forest.origin(job.inputs.dataset.layout, categories, job.classes)
        return replace(job, inherited=model_file.to_bytes(trees), origin=forest.digests(origin)[-1])
