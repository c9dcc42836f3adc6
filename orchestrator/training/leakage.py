"""Looking for scored rows among those that a run or its ancestors were trained or chosen on."""

import math
from collections.abc import Mapping
from contextlib import suppress

from orchestrator.engines.job import Job
from orchestrator.errors import InputError, StoreError, quoted
from orchestrator.ingest.folds import find_strata
from orchestrator.ingest.overlap import count_overlap
from orchestrator.ingest.shards import RowSet
from orchestrator.records.lineage import Overlap
from orchestrator.records.manifest import Manifest
from orchestrator.records.workflow import Split
from orchestrator.runs.parents import home_of
from orchestrator.store import memos
from orchestrator.training.parent_state import ancestry_of
from orchestrator.training.reading import Tables
from orchestrator.training.with_ids import read_with_ids


def find_overlap(tables: Tables, job: Job, holdouts: Mapping[str, RowSet]) -> dict[str, Overlap]:
    """Return the overlap of each scored set, and refuse one that has training rows' ids.

    An ancestor whose rows are gone is named in the overlap.
    """
    scored = {name: rows for name, rows in job.sets.items() if name == "validation"} | {**holdouts}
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
    for name in scored:
        _refuse_leak(name, overlaps[name], job)
    unchecked = [m.result.run for m in ancestors if m.result.run not in inherited]
    return {n: overlaps[n].model_copy(update={"unchecked": unchecked or None}) for n in scored}


def _refuse_leak(name: str, overlap: Overlap, job: Job) -> None:
    if overlap.by != "id" or not overlap.rows:
        return
    training = job.sets["train"]
    has_all = training.rows <= overlap.rows + (overlap.without_id or 0)
    is_watched = name in (job.inputs.watched or ())
    if is_watched and has_all and overlap.of <= training.dataset.rows:
        return  # it is the training table, whose curve is asked for
    ids = ", ".join(map(quoted, training.dataset.table_schema.names("id")))
    if overlap.parent_rows == overlap.rows:
        source, remedy = "of a run that this continues", "Score rows that it has not seen."
    elif name == "validation" and training.split and not training.split.column:
        source = "of this run"
        remedy = "Keep an id's rows together with validation.by, or in cv with by."
    else:
        source, remedy = "of this run", "Remove them from one of the sets."
    where = "validation" if name == "validation" else f"holdouts.{name}"
    raise InputError(
        f"{where}: {overlap.rows:,} of {overlap.of:,} rows have the id ({ids}) of a training row "
        f"{source}, which would flatter the metrics. {remedy} If an id can name several rows, add "
        "the column that tells them apart to data.id, or list it under data.keep instead."
    )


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
    for name, rows in scored.items() if ids else ():
        if ids_of(rows) == ids:
            named[name] = rows
            continue
        with_ids = read_with_ids(tables, name, schema)
        if with_ids:
            named[name] = RowSet(tables.store, with_ids, None, False, [])
    alike = [rows for rows in trained if ids_of(rows) == ids]
    by_id = {
        name: overlap
        for name, overlap in _cached(tables, alike, named, True).items()
        if overlap.rows or (len(alike) == len(trained) and overlap.without_id != overlap.of)
    }
    recurring = _recurring(by_id, trained[0].split)
    others = {name for name in scored if name in recurring or name not in by_id}
    # A holdout's ids tell nothing about validation rows that have none, or ones that recur.
    unnamed = {
        name
        for name, overlap in by_id.items()
        if "validation" in others or _in_other_groups(overlap.in_validation)
    }
    by_content = _cached(tables, trained, scored if others or unnamed else {}, False)
    others -= {name for name in recurring if _mostly_copies(by_content[name])}
    for name in unnamed:
        shared = by_content[name].in_validation
        by_id[name] = by_id[name].model_copy(update={"in_validation": shared})
    return by_id | {name: by_content[name] for name in others}


def _mostly_copies(overlap: Overlap) -> bool:
    """Return whether rows with shared ids are the same ones after all, going by their content."""
    share, chance = overlap.rows / overlap.of, overlap.repeated or 0
    spread = math.sqrt(chance * (1 - chance) / overlap.of)
    return share - chance > max((1 - chance) / 2, 3 * spread)


def _in_other_groups(overlap: Overlap | None) -> bool:
    return bool(overlap and overlap.rows and overlap.group_rows == 0)


def _recurring(by_id: Mapping[str, Overlap], split: Split | None) -> list[str]:
    """Return the sets whose shared ids name something other than a row.

    A customer recurs in each month, and a document in several queries. That shows where a split by
    a column or by groups has an id on both sides, or a set has the ids in other groups.
    """
    held = by_id.get("validation")
    in_both = False
    if split and held and (split.column or split.by or held.group_rows is not None):
        in_both = held.rows > (held.parent_rows or 0)
    return [name for name, o in by_id.items() if (o.rows and in_both) or _in_other_groups(o)]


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
    in_hand = tables.keys_in_hand
    overlaps = count_overlap(tables.cluster, trained, scored, by_id=by_id, in_hand=in_hand)
    answer = {name: overlap.plain() for name, overlap in overlaps.items()}
    memos.remember(tables.store, key, answer, [f"datasets/{trained[0].dataset.id}.json"])
    return overlaps
