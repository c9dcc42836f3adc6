from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from orchestrator.cluster.collective.communicator import Communicator
from orchestrator.engines.portable.gradients import Gradients
from orchestrator.ingest.shards import Rows
from orchestrator.objectives import evaluator


@pytest.mark.exactness
def test_more_threads_take_fewer_blocks_and_change_no_bit(monkeypatch):
    monkeypatch.setattr(evaluator, "_BLOCK_CELLS", 256)
    random, size = np.random.default_rng(0), 30_000
    margin = random.normal(size=(size, 1)).astype(np.float32)
    rows = Rows(margin, np.arange(size, dtype=np.uint64), np.float32(random.random(size) < 0.3))
    params = {"objective": "binary:logistic", "subsample": 0.5, "seed": 0}
    blocks, results = [], set()
    for threads in (1, 2, 16):
        with ThreadPoolExecutor(threads) as pool:
            comm = Communicator(0, 1, threads, "")
            measure = evaluator.Evaluator(rows, params, ["logloss", "auc"], comm, pool)
            gradients = Gradients(measure, guarded=True)
            raw = gradients.compute(0, margin)
            gradients.quantise(raw, comm.allreduce)
            results.add((raw.values.tobytes(), *measure.metrics(raw.metric_sums).values()))
            blocks.append(len(measure.map_blocks(id)))
    assert len(results) == 1
    assert blocks == [118, 60, 32]
