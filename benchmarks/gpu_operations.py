"""The checks of `make test-gpu` for recorded runs, audits, shared GPUs and a lost one."""

import os
import signal
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xgboost

import orchestrator
from orchestrator.compat.xgboost_booster import with_no_trees
from orchestrator.compat.xgboost_versions import INSTALLED, LACKED_OBJECTIVES
from orchestrator.engines.start import ON_A_GPU
from orchestrator.events import RoundDone
from orchestrator.model import boosters
from orchestrator.records.objectives import OBJECTIVES

BUNDLES = Path(__file__).parents[1] / "tests/fixtures/gpu-7cf9e76"
POISSON = {"objective": "count:poisson", "max_depth": 4}
ROUNDS_OTHERWISE = 1.9581586
"""An intercept whose logarithm was one float32 step higher on an H200."""


def table(rows=20_000):
    random = np.random.default_rng(0)
    x, years = random.normal(size=(rows, 4)), random.uniform(0.1, 2, rows)
    counts = random.poisson(2 * years * np.exp(x[:, 0] / 2))
    return pd.DataFrame(x).add_prefix("x").assign(years=years, label=counts)


def recorded(client):
    """Runs from an H200 replay and are audited on this GPU, whatever they started from."""
    where = {"client": client, "workers": 1, "progress": False}
    for bundle in sorted(BUNDLES.glob("*.zip")) if INSTALLED == (3, 5) else ():
        same = orchestrator.replay(bundle, **where).identical
        same &= orchestrator.audit(bundle, rounds=[0, 5], **where).identical
        yield f"the recorded run {bundle.stem} replays, and passes an audit", same


def _derives_as_we_say(objective):
    row = xgboost.DMatrix(np.zeros((1, 1), np.float32), np.ones(1))
    ours = ON_A_GPU[OBJECTIVES[objective].link]
    for share in np.linspace(0.01, 0.99, 100, dtype=np.float32).tolist():
        settings = {"objective": objective, "base_score": f"[{share}]", "device": "cuda"}
        if boosters.margins(with_no_trees(settings, row), row)[0, 0] != ours(share):
            return False
    return True


def logarithms(cluster):
    """Earlier GPU runs are proved from the start margin that we say XGBoost derives there."""
    address = cluster.workers()[0].address
    for name, objective in OBJECTIVES.items():
        if objective.link in ON_A_GPU and name not in LACKED_OBJECTIVES:
            (same,) = cluster.ask([address], _derives_as_we_say, name)
            yield f"the start margin of earlier {name} runs is known", same


def starts(train, client, folder):
    """A run has the CPU's trees and passes both audits, whatever its rows start from."""
    train = partial(train, table(), params=POISSON, rounds=4, store=folder / "starts")
    cases = {
        "an intercept": {"params": POISSON | {"base_score": ROUNDS_OTHERWISE}},
        "an exposure": {"exposure": "years"},
        "a base margin": {"base_margin": "years"},
        "a parent": {"parent": train()},
    }
    audit = partial(orchestrator.audit, rounds="all", client=client, progress=False)
    for what, settings in cases.items():
        run = train(**settings)
        passes = audit(run).identical and audit(run, independent=True).identical
        yield f"a run from {what} passes both audits", passes
        yield "and has the CPU's digest", run.digest == train(**settings, device="cpu").digest


def sharing(client, folder, device):
    """Folds and trials that share a GPU give what they give on the CPU."""
    usual = {"params": POISSON, "rounds": 10, "client": client, "workers": 1, "progress": False}
    space = {"max_depth": [2, 3, 5, 6]}

    def digests(device):
        options = usual | {"device": device, "store": folder / f"shared on {device}"}
        folded = orchestrator.cv(table(), "label", folds=4, **options)
        searched = orchestrator.search(
            table(), "label", space=space, trials=4, batch=4, validation=0.2, **options
        )
        trials = searched.manifest.result.trials
        return [run.digest for run in folded.folds], [trial.model for trial in trials]

    for what, ours, cpus in zip(("folds", "trials"), digests(device), digests("cpu"), strict=True):
        yield f"four {what} on one GPU have the CPU's digests", ours == cpus


def lost_worker(train, cluster):
    """When one of several is killed, the others leave NCCL and the run ends as it would have."""
    client, count = cluster.client, len(cluster.workers())
    if count == 1 or not all(client.run(lambda dask_worker: dask_worker.nanny).values()):
        return
    victims = list(client.run(os.getpid).values())[:1]

    def kill_one(event):
        if isinstance(event, RoundDone) and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    train = partial(train, table(), params=POISSON, rounds=300)
    calm, harmed = train(), train(progress=kill_one)
    survived = bool(harmed.manifest.provenance.restarts) and harmed.digest == calm.digest
    cluster.workers(count)
    yield f"a run survives the loss of one of {count} workers", survived


def checks(train, cluster, folder, device):
    if device == "cuda":
        yield from recorded(cluster.client)
        yield from logarithms(cluster)
    yield from starts(train, cluster.client, folder)
    yield from sharing(cluster.client, folder, device)
    yield from lost_worker(train, cluster)
