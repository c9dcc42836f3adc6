"""Looking for validation and holdout rows among the training rows of a run and its ancestors."""

from collections.abc import Mapping
from contextlib import suppress

from orchestrator.engines.job import Job
from orchestrator.errors import InputError, StoreError
from orchestrator.ingest.folds import find_strata
from orchestrator.ingest.overlap import count_overlap
from orchestrator.ingest.shards import RowSet
from orchestrator.records.lineage import Overlap
from orchestrator.records.manifest import Manifest
from orchestrator.runs.parents import home_of
from orchestrator.store import memos
from orchestrator.training.parent_state import ancestry_of
from orchestrator.training.reading import Tables


def find_overlap(tables: Tables, job: Job, holdouts: Mapping[str, RowSet]) -> dict[str, Overlap]:
    """Return the overlap of each scored set. An ancestor whose rows are gone is named in it."""
    scored = {name: rows for name, rows in (job.sets | dict(holdouts)).items() if name != "train"}
    parent = job.inputs.parent
    ancestors = []
    if scored and parent and not parent.external:
        ancestors = ancestry_of(tables.store, parent.run)
    inherited = {m.result.run: rows for m in ancestors if (rows := _training_rows(tables, m))}
    try:
        overlaps = _count(tables, [job.sets["train"], *inherited.values()], scored)
    except (InputError, StoreError):
        if not inherited:
            raise
        inherited = {}
        overlaps = _count(tables, [job.sets["train"]], scored)
    unchecked = [m.result.run for m in ancestors if m.result.run not in inherited]
    return {n: overlaps[n].model_copy(update={"unchecked": unchecked or None}) for n in scored}


def _training_rows(tables: Tables, ancestor: Manifest) -> RowSet | None:
    dataset, split = ancestor.result.inputs.dataset, ancestor.result.inputs.recipe.split
    with suppress(InputError, StoreError):
        home = home_of(ancestor, tables.store)
        if home.lists_chunks_of(dataset):
            strata = None
            if split and split.stratified:
                strata = find_strata(tables.cluster, home, dataset, split)
            return RowSet(home, dataset, split, False, [], strata=strata)
    return None


def _count(tables: Tables, trained: list[RowSet], scored: dict[str, RowSet]) -> dict[str, Overlap]:
    """Compare by id where all tables have the same id columns, and otherwise by content."""

    def ids_of(rows: RowSet) -> set[str]:
        return set(rows.dataset.table_schema.names("id"))

    ids = ids_of(trained[0])
    schema = trained[0].dataset.table_schema
    named: dict[str, RowSet] = {}
    if ids and all(ids_of(rows) == ids for rows in trained):
        for name, rows in scored.items():
            with_ids = rows if ids_of(rows) == ids else tables.with_ids(name, schema)
            if with_ids:
                named[name] = with_ids
    by_id = {n: o for n, o in _cached(tables, trained, named, True).items() if o.without_id != o.of}
    others = {name: rows for name, rows in scored.items() if name not in by_id}
    return by_id | _cached(tables, trained, others, False)


def _cached(
    tables: Tables, trained: list[RowSet], scored: dict[str, RowSet], by_id: bool
) -> dict[str, Overlap]:
    if not scored:
        return {}
    sides = [[r.dataset.id, r.split and r.split.plain()] for r in (*trained, *scored.values())]
    key = memos.memo_key("overlap", [sides, list(scored), by_id])
    answer = memos.recall(tables.store, key) if tables.reuse else None
    if answer:
        return {name: Overlap(**fields) for name, fields in answer.items()}
    overlaps = count_overlap(tables.cluster, trained, scored, by_id=by_id)
    answer = {name: overlap.plain() for name, overlap in overlaps.items()}
    memos.remember(tables.store, key, answer, [f"datasets/{trained[0].dataset.id}.json"])
    return overlaps
