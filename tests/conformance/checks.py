"""What it takes for two runs to count as the same."""

import os

from tests.clusters import model_bytes


def assert_trained_on(run, ranks, threads=1):
    """The run was trained from its first round, on that many processes and 20,000 rows."""
    provenance = run.manifest.provenance
    assert not run.cached
    assert provenance.resumed_from is None
    assert len({rank.worker for rank in provenance.ranks}) == len(provenance.ranks) == ranks
    assert {rank.threads for rank in provenance.ranks} == {min(threads, os.cpu_count())}
    assert min(rank.rows for rank in provenance.ranks) > 0
    assert (
        sum(rank.rows for rank in provenance.ranks) == run.manifest.result.rows["train"] >= 20_000
    )


def assert_same(run, other, folder):
    """The two have one model.ubj, one history, and the same metrics and repairs."""
    assert model_bytes(run, folder) == model_bytes(other, folder)
    assert run.manifest.result == other.manifest.result
