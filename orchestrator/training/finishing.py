"""Turning what the ranks hand back into the model file and the manifest's result."""

from collections.abc import Mapping

from orchestrator.cluster.cluster import Cluster
from orchestrator.engines.history import flagged_rounds
from orchestrator.engines.job import Job, TrainingResult
from orchestrator.engines.registry import ENGINES
from orchestrator.events import Progress
from orchestrator.ingest.shards import Coding, RowSet
from orchestrator.model import boosters, grafting, model_file
from orchestrator.model.forest import Forest
from orchestrator.records.base import Metrics, sha256
from orchestrator.records.manifest import Model, Result
from orchestrator.training.scoring import Scoring, score


def finish_model(cluster: Cluster, job: Job, trained: TrainingResult) -> tuple[Result, bytes]:
    """Return the manifest's result, as yet without holdouts, and the content of model.ubj."""
    inputs, history, params = job.inputs, trained.history, job.inputs.recipe.params
    assert trained.model is not None
    best = history.best
    booster = model_file.load(trained.model)
    if params["booster"] == "dart":
        forest = Forest.of(booster)
    else:
        if best + 1 < booster.num_boosted_rounds():
            booster = model_file.sliced(booster, 0, best + 1)
        forest = Forest.of_round(booster, 0)
    if job.inherited is not None:
        booster = grafting.joined([model_file.load(job.inherited), booster], like=booster)
    content = model_file.finish(booster, inputs.dataset.table_schema, job.bins.categories)
    result = Result(
        run=inputs.run_id,
        inputs=inputs,
        bins=job.bins.id,
        model=Model(
            digest=forest.model_digest(history.rounds[best].digest),
            sha256=sha256(content),
            rounds=best + 1,
            classes=job.classes,
            base_score=forest.base_score,
            start_margin=boosters.start_margin(params, forest.base_score),
        ),
        rows={name: rows.rows for name, rows in job.sets.items()},
        metrics=history.rounds[best].metrics,
        history=history.rounds,
        repairs=history.repairs,
        flagged_rounds=flagged_rounds(history.rounds),
    )
    if not ENGINES[inputs.guarantee].exact:  # XGBoost's AUC on a cluster is a mean over the ranks
        metrics = _scores(cluster, scoring_of(result, content, job.coding), job.sets)
        result = result.model_copy(update={"metrics": metrics})
    return result, content


def with_holdouts(
    cluster: Cluster, result: Result, model: bytes, job: Job, holdouts: Mapping[str, RowSet]
) -> Result:
    """Return `result` with exactly these holdouts, scoring those that it has no scores for."""
    scored = result.holdouts | (result.inputs.watched or {})
    new = {name: rows for name, rows in holdouts.items() if scored.get(name) != rows.dataset}
    scores = result.metrics | _scores(cluster, scoring_of(result, model, job.coding, job.code), new)
    rows = result.rows | {name: held.rows for name, held in holdouts.items()}
    names = [*(name for name in result.rows if name not in result.holdouts), *holdouts]
    return result.model_copy(
        update={
            "holdouts": {name: held.dataset for name, held in holdouts.items()},
            "rows": {name: rows[name] for name in names},
            "metrics": {name: scores[name] for name in names},
        }
    )


def scoring_of(result: Result, model: bytes, coding: Coding, code: bytes | None = None) -> Scoring:
    recipe, facts = result.inputs.recipe, result.model
    given = recipe.params, facts.base_score, facts.start_margin, coding, recipe.metrics
    return Scoring(model, *given, code, pinned=result.inputs.guarantee == "pinned")


def _scores(cluster: Cluster, scoring: Scoring, sets: Mapping[str, RowSet]) -> Metrics:
    scores = {}
    for name, rows in sets.items():
        scores[name] = score(cluster, scoring, rows)
        cluster.listener(Progress("Scoring", len(scores), len(sets)))
    return scores
