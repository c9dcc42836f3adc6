"""A sample of the campaign in benchmarks/faults."""

import shutil

import pytest

from benchmarks.faults import plan
from benchmarks.faults.drivers import Failed
from benchmarks.faults.trials import suffer
from tests.recovery.harm import slow

pytestmark = pytest.mark.exactness


@pytest.mark.parametrize(
    ("kind", "moment", "engine"),
    [
        ("kill worker", "round", "pinned"),
        slow("kill worker", "ingest", "portable"),
        slow("kill worker", "matrix", "pinned"),
        ("kill rank 0", "checkpoint", "portable"),
        slow("kill rank 0", "round", "pinned"),
        slow("kill rank 0", "final write", "portable"),
        slow("kill driver", "round", "pinned"),
        slow("kill driver", "ingest", "portable"),
        slow("kill driver", "final write", "portable"),
        ("freeze worker", "matrix", "pinned"),
        slow("freeze worker", "ingest", "portable"),
        slow("freeze worker", "final write", "portable"),
        ("full disk", "checkpoint", "portable"),
        slow("full disk", "final write", "pinned"),
        ("truncated checkpoint", "round", "portable"),
        slow("truncated checkpoint", "checkpoint", "pinned"),
        slow("truncated checkpoint", "final write", "pinned"),
    ],
)
def test_a_fault_ends_in_the_bytes_of_an_undisturbed_run(bench, kind, moment, engine):
    suffer(bench, plan.draw(kind, moment, engine, seed=0))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("work", "kind", "moment", "engine"),
    [
        ("on-disk", "kill driver", "round", "portable"),
        ("replay", "kill worker", "round", "pinned"),
        ("search", "kill worker", "checkpoint", "portable"),
        ("s3", "S3 outage", "ingest", "portable"),
    ],
)
def test_other_work_survives_its_faults_too(bench, work, kind, moment, engine):
    suffer(bench, plan.draw(kind, moment, engine, 0, work))


@pytest.mark.slow
def test_a_disk_can_be_filled_without_the_right_to_mount(bench):
    verdict = suffer(bench, plan.draw("full disk", "ingest", "portable", seed=0), mount=False)
    assert verdict.disk == "/dev/full"


def test_the_harness_notices_other_bytes(bench, tmp_path):
    out = shutil.copytree(bench.undisturbed("portable"), tmp_path / "out")
    bench.compare("portable", out)
    shutil.copy(bench.undisturbed("pinned") / "model.ubj", out)
    with pytest.raises(Failed, match=r"model\.ubj differs"):
        bench.compare("portable", out)


def test_sixty_faults_are_each_kind_at_each_moment_on_each_engine():
    faults = plan.campaign(60, 5, ["train"])
    assert len({(fault.kind, fault.moment, fault.engine) for fault in faults}) == 60
    assert faults == plan.campaign(100, 5, ["train"])[:60] != plan.campaign(60, 6, ["train"])


def test_three_hundred_faults_are_each_fault_of_each_work_on_each_of_its_engines():
    drawn = {(f.work, f.kind, f.moment, f.engine) for f in plan.campaign(300, seed=0)}
    assert drawn == {
        (work, *cell, engine)
        for work, cells in plan.WORKS.items()
        for cell in cells
        for engine in plan.ENGINES[: 1 if work == "on-disk" else 2]
    }
