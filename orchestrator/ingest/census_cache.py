"""Caching a census in the store, so that new parameters cost no pass over the rows."""

from contextlib import suppress
from dataclasses import asdict
from typing import Any

from orchestrator.cluster.cluster import Cluster
from orchestrator.errors import DamagedError
from orchestrator.ingest.census import Census, take_census
from orchestrator.ingest.shards import RowSet
from orchestrator.ingest.strata import find_strata
from orchestrator.records.schema import Dataset
from orchestrator.records.workflow import Split
from orchestrator.store import memos
from orchestrator.store.store import Store
from orchestrator.tables.encoding.checks import LabelRule


def cached_census(
    cluster: Cluster,
    store: Store,
    dataset: Dataset,
    rule: LabelRule,
    split: Split | None = None,
    max_bin: int | None = None,
    known: list[list[str]] | None = None,
    *,
    reuse: bool,
) -> Census:
    """Return what `take_census` would, from the cache if possible. Its bins are then stored."""
    question = [dataset.id, asdict(rule), split and split.plain(), max_bin, known]
    key = memos.memo_key("census", question)
    needs, strata = [f"datasets/{dataset.id}.json"], None
    if split and split.stratified:
        shared = memos.memo_key("strata", [dataset.id, split.folds, split.seed])
        if reuse and (answer := memos.recall(store, shared)):
            strata = dict(answer["starts"])
        else:
            strata = find_strata(cluster, store, dataset, split)
            memos.remember(store, shared, {"starts": sorted(strata.items())}, needs)

    def row_set(held: bool, side: list[Any]) -> RowSet:
        counts, starts, present = side
        return RowSet(store, dataset, split, held, counts, starts, present, strata)

    if reuse and (answer := memos.recall(store, key)) and store.lists_chunks_of(dataset):
        training = row_set(False, answer["sides"][0])
        validation = row_set(True, answer["sides"][1]) if split else None
        labels, scattered = set(answer["labels"]), answer["scattered"]
        with suppress(DamagedError):
            bins = store.bins(answer["bins"]) if answer["bins"] else None
            return Census(training, validation, labels, scattered, bins, answer["unseen"])
    census = take_census(cluster, store, dataset, rule, split, max_bin, known, strata)
    if census.bins:
        store.put_bins(census.bins)
        needs.append(f"bins/{census.bins.id}.json")
    memos.remember(store, key, _answer(census), needs)
    return census


def _answer(census: Census) -> dict[str, Any]:
    sides = (census.training, census.validation)
    return {
        "sides": [side and [side.counts, side.starts, side.present] for side in sides],
        "labels": sorted(census.labels),
        "scattered": census.scattered_groups,
        "unseen": census.unseen,
        "bins": census.bins and census.bins.id,
    }
