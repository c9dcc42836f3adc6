"""The two ways to run a case.

`run_in_store` goes through `train` and `audit`, as a user would. `run_in_memory` is one task with a
rank of training and a rank of the check. It leaves out the store and the manifest, and so is many
times as fast.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse
import xgboost

import orchestrator
from benchmarks.campaign.cases import case
from orchestrator.auditing.independent.rank import CheckPlan, check_rank
from orchestrator.auditing.independent.xgboost_growth import Growth
from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.job import Job
from orchestrator.engines.portable.loading import loaded
from orchestrator.engines.portable.rank import PortableRank
from orchestrator.errors import DivergedError
from orchestrator.events import ignore
from orchestrator.ingest.bins import edges_of, extremes
from orchestrator.ingest.shards import Rows
from orchestrator.model import boosters, model_file
from orchestrator.model.forest import Forest
from orchestrator.records.manifest import ARITHMETIC, Inputs, Parent
from orchestrator.records.objectives import OBJECTIVES
from orchestrator.records.parameters import normalise
from orchestrator.records.recipe import Recipe, resolve_params
from orchestrator.records.schema import Bins, ChunkRef, Column, Dataset, Schema
from orchestrator.training.user_functions import UserCode

SINGLE_RANK = Communicator(0, 1, 1, "campaign")


def run_in_store(number, client, store, workers=1):
    """Return what the check finds wrong, how many rounds were repaired, and if it judged all."""
    drawn, run = case(number), None
    common = {"client": client, "store": store, "progress": ignore, **drawn.code}
    data = {"data": drawn.features, "label": drawn.label, **drawn.roles}
    for settings in drawn.recipes:
        run = orchestrator.train(**data, **settings, parent=run, workers=1, **common)
    verdict = orchestrator.audit(run, rounds="all", independent=True, workers=workers, **common)
    flaws = [*map(str, verdict.flaws), *map(str, verdict.changes)]
    problems = [] if verdict.identical else flaws or [str(verdict)]
    unjudged = any("the choice at" in gap for gap in verdict.not_checked)
    return problems, len(run.manifest.result.repairs), not unjudged


@dataclass(frozen=True)
class HeldRows:
    """What a single rank uses of a RowSet."""

    block: Rows
    holed: tuple[int, ...] = ()

    @property
    def rows(self):
        return len(self.block)

    @property
    def present(self):
        return self.block.features.size

    def bounds(self, ranks):
        return [0, len(self.block)]

    def reads(self, rank, ranks, coding):
        return [lambda: self.block]

    def shard(self, rank, ranks, coding):
        return iter([self.block])

    def check_query_weights(self, rows):
        """A case gives all rows of a query the same weight."""


def encoded(drawn):
    """Return a case's table as rows, with each feature's categories."""
    features, label = drawn.features, drawn.label.astype(np.float32)
    identities = np.random.default_rng(0).integers(2**63, size=len(label), dtype=np.uint64)
    others = {
        role: values.astype(np.uint64 if role == "group" else np.float32)
        for role, values in drawn.roles.items()
    }
    if drawn.objective == "survival:aft":
        label, others["upper"] = label.T.copy()
    if scipy.sparse.issparse(features):
        return Rows(features, identities, label, **others), [[]] * features.shape[1]
    columns, categories = [], []
    for _, values in features.items():
        is_text = values.dtype != float
        codes, words = values.factorize(sort=True)
        columns.append(np.where(codes < 0, np.nan, codes) if is_text else values)
        categories.append(list(words) if is_text else [])
    features = np.stack(columns, axis=1, dtype=np.float32)
    return Rows(features, identities, label, **others), categories


def bins_of(features, categories, max_bin):
    if not isinstance(features, np.ndarray):
        entries, features = features.tocoo(), np.full(features.shape, np.nan, np.float32)
        features[entries.row, entries.col] = entries.data
    edges = [
        [] if words else edges_of(values, low, high, max_bin)
        for values, words, low, high in zip(
            features.T, categories, *extremes(features, np.ones(len(features), bool)), strict=True
        )
    ]
    return Bins(edges=edges, categories=categories)


def schema_of(drawn, categories):
    features = [
        Column(name=f"f{at}", role="feature", kind="category" if words else "number")
        for at, words in enumerate(categories)
    ]
    count = drawn.label[0].size
    labels = [Column(name=f"label_{at}", role="label", kind="number") for at in range(count)]
    sparse = len(features) if scipy.sparse.issparse(drawn.features) else None
    columns = labels if sparse else features + labels
    return Schema(columns=columns, sparse=sparse, several_labels=drawn.has_several_labels or None)


def job_of(drawn, settings):
    rows, categories = encoded(drawn)
    schema, given = schema_of(drawn, categories), normalise(settings["params"], ignore)
    has_classes = OBJECTIVES[drawn.objective].classifies and not drawn.has_several_labels
    classes = list(range(max(int(rows.label.max()) + 1, 2))) if has_classes else None
    functions = UserCode(**drawn.code)
    code = functions.code(functions.laid_over(None, None))
    rest = {key: value for key, value in settings.items() if key not in ("params", "validation")}
    params = resolve_params(given, schema, classes)
    recipe = Recipe(params=params, custom=code and code.record, **rest)
    inputs = Inputs(
        dataset=Dataset.of(schema, [ChunkRef(id="0" * 64, rows=len(rows))]),
        recipe=recipe,
        guarantee="portable",
        arithmetic=ARITHMETIC,
        xgboost=xgboost.__version__,
        device="cpu",
    )
    held = int(len(rows) * settings.get("validation", 0))
    if rows.group is not None:  # a query lies whole on one side
        held = int(np.searchsorted(rows.group, rows.group[held]))
    sets = {"train": HeldRows(rows[held:])} | (
        {"validation": HeldRows(rows[:held])} if held else {}
    )
    bins = bins_of(rows[held:].features, categories, params["max_bin"])
    return Job(inputs, bins, classes, sets, code=code and code.pickled)


def run_in_memory(number):
    """Return the same as `run_in_store`. Call it on a worker."""
    drawn, model, forest, inherited = case(number), None, None, []
    parent = None
    for settings in drawn.recipes:
        if forest:
            parent = Parent(run="0" * 64, model="0" * 64, rounds=len(forest.rounds))
            inherited = [tree for trees in forest.rounds for tree in trees]
            settings["params"]["base_score"] = forest.base_score
        job = replace(job_of(drawn, settings), inherited=model)
        with loaded(job, SINGLE_RANK) as shard, ThreadPoolExecutor(1) as pool:
            trained = PortableRank(job, SINGLE_RANK, shard, pool).train()
        if (history := trained.history).failure:
            raise DivergedError(history.failure.message)
        forest = Forest.of(model_file.load(model := trained.model))
    plan = CheckPlan(
        inherited,
        forest.rounds,
        list(range(len(forest.rounds))),
        boosters.start_margin(job.inputs.recipe.params, forest.base_score),
        job.bins.categories,
        {repair.round: repair.retakes for repair in history.repairs},
        Growth.of(xgboost.__version__, "cpu"),
        {},
    )
    job = replace(job, inputs=job.inputs.model_copy(update={"parent": parent}))
    proof = check_rank((job, plan), SINGLE_RANK)
    facts = {
        "metrics": (list(proof.metrics.values()), [entry.metrics for entry in history.rounds]),
        "reasons": (proof.reasons, {repair.round: repair.reason for repair in history.repairs}),
        "intercepts": (proof.base_score, forest.base_score),
    }
    problems = [f"The {name} differ" for name, (ours, theirs) in facts.items() if ours != theirs]
    return [*map(str, proof.flaws), *problems], len(history.repairs), not proof.unjudged
