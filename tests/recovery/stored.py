"""Small runs for a store, made up without a cluster."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from orchestrator.cluster.worker_checks import this_machine
from orchestrator.records.base import sha256
from orchestrator.records.manifest import Inputs, Manifest, Model, Provenance, Result, Round
from orchestrator.records.recipe import Recipe
from orchestrator.records.schema import Bins, ChunkRef, Column, Dataset, Schema
from orchestrator.records.workflow import Workflow
from orchestrator.store.checkpoints import Checkpoint, save_checkpoint
from orchestrator.store.chunks import Chunk, content_id, write_chunk

SCHEMA = Schema(columns=[Column(name="x", role="feature", kind="number")])


def chunk(number):
    key = np.array([number], np.uint64)
    return Chunk(key, key * 0, np.array([[number]], np.float32), {}, {})


@cache
def ref(number):
    return ChunkRef(id=content_id(chunk(number).arrays()), rows=1)


def checkpoint(rounds):
    history = [Round(digest=sha256(bytes([round])), metrics={}) for round in range(rounds)]
    return Checkpoint(history, [], b"trees" * 20 * rounds)


def files(store):
    root = Path(store.location)
    return {str(p.relative_to(root)): p.read_bytes() for p in root.rglob("*") if p.is_file()}


class Clock:
    """Stands in for the time module."""

    now = 1e9

    def time(self):
        return self.now


@dataclass(frozen=True)
class MadeUp:
    chunks: tuple[int, ...] = (0, 1)
    rounds: int = 2

    @cached_property
    def dataset(self):
        return Dataset.of(SCHEMA, list(map(ref, self.chunks)))

    @cached_property
    def bins(self):
        return Bins(edges=[list(self.chunks)], categories=[[]])

    @cached_property
    def inputs(self):
        recipe = Recipe(params={"objective": "reg:gamma"}, rounds=self.rounds, guard="off")
        facts = {"guarantee": "portable", "arithmetic": 1, "xgboost": "3", "device": "cpu"}
        return Inputs(dataset=self.dataset, recipe=recipe, **facts)

    @cached_property
    def id(self):
        return self.inputs.run_id

    @property
    def model(self):
        return repr(self).encode()

    def manifest(self, finished="2026", computed_by=None):
        digest = sha256(self.model)
        result = Result(
            run=self.id,
            inputs=self.inputs,
            bins=self.bins.id,
            model=Model(digest=digest, sha256=digest, rounds=1, base_score=[], start_margin=[]),
            rows={},
            metrics={},
            history=checkpoint(self.rounds).history,
            repairs=[],
            flagged_rounds=[],
        )
        provenance = Provenance(
            user="ann",
            started="2026",
            finished=finished,
            store="store",
            workflow=Workflow.model_validate({"data": {"path": "rows.csv", "label": "y"}}),
            sources=[],
            machines=[this_machine()],
            ranks=[],
            computed_by=computed_by,
        )
        return Manifest.seal(result, provenance)

    @cached_property
    def to_resume(self):
        """The names in a store that the run needs until it is finished."""
        chunks = {f"chunks/{ref.id}" for ref in self.dataset.chunks}
        checkpoints = f"checkpoints/{self.inputs.checkpoint_id}"
        return chunks | {f"datasets/{self.dataset.id}.json", checkpoints}

    @cached_property
    def parts(self):
        """All names in a store that the finished run refers to."""
        return self.to_resume | {f"bins/{self.bins.id}.json", f"models/{sha256(self.model)}.ubj"}

    def ingest(self, store):
        for number in self.chunks:
            write_chunk(store, chunk(number))
        store.put_dataset(self.dataset)

    def begin(self, store):
        self.ingest(store)
        store.put_bins(self.bins)
        store.begin_run(self.inputs)
        save_checkpoint(store, self.inputs.checkpoint_id, checkpoint(self.rounds))
        return self

    def finish(self, store, finished="2026"):
        self.begin(store)
        store.put_run(self.manifest(finished), self.model)
        return self
