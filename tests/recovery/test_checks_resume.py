"""A replay or an audit that loses a worker goes on from what it has itself computed."""

import pytest
import xgboost

import orchestrator
from benchmarks.faults import traps
from benchmarks.faults.drivers import kill
from benchmarks.faults.traps import Trap
from orchestrator import Progress
from orchestrator.auditing.independent import rank
from orchestrator.events import RoundDone
from tests.clusters import local_cluster, notices
from tests.recovery.harm import bare_cluster, when_held

ROUND_7 = Trap("boost", 7, "1")


def files_of(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["portable", "pinned"])
def test_a_replay_resumes_from_its_own_rounds_and_not_the_runs(bench, journal, events, engine):
    out = bench.undisturbed(engine)
    before = files_of(out.parent)
    assert any("checkpoints" in path.parts for path in before)  # they have all 10 rounds
    with local_cluster(3) as client, when_held(client, journal, ROUND_7, kill):
        assert orchestrator.replay(out, client=client, workers=3, progress=events.append).identical
        held = [topic for topic in client.get_events() if topic.startswith("orchestrator-")]
    assert [text[:24] for text in notices(events) if "round" in text] == [
        "Restarting from round 6,"
    ]
    rounds = [event.round for event in events if isinstance(event, RoundDone)]
    assert rounds == [*range(7), *range(6, 10)]
    assert files_of(out.parent) == before
    assert held == []


def _hold_proofs_as_rounds():
    """The independent check grows no tree, so give it a call that springs the trap."""

    def spring(*_):
        with pytest.raises(TypeError):
            xgboost.Booster.boost()

    traps._precede(rank._Checker, "_check_round", spring)


@pytest.mark.slow
@pytest.mark.parametrize("independent", [False, True])
def test_an_audit_does_not_check_a_round_twice(bench, journal, events, independent):
    out, options = bench.undisturbed("portable"), {"rounds": "all", "independent": independent}
    with bare_cluster(3) as (client, _):
        with when_held(client, journal, ROUND_7, kill):
            client.run(_hold_proofs_as_rounds)
            audit = orchestrator.audit(out, client=client, progress=events.append, **options)
        assert audit == orchestrator.audit(out, client=client, progress=False, **options)
    assert audit.identical
    assert "Going on after the 7 round(s) already checked." in notices(events)
    stages = ("Auditing", "Checking")
    done = [event.done for event in events if isinstance(event, Progress) and event.stage in stages]
    assert done == list(range(1, 11))
