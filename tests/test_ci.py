"""CI runs the tests of the guarantee. These need all tests collected: `pytest -k test_ci`."""

import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.fixture
def left_out(all_tests):
    return {id: test for id, test in all_tests.items() if test.get_closest_marker("exhaustive")}


def test_each_line_of_the_exhaustive_list_leaves_out_a_test(exhaustive_list, left_out):
    stale = [line for line in exhaustive_list if not any(id.startswith(line) for id in left_out)]
    assert stale == []


def test_no_exactness_test_is_left_out(left_out):
    exactness = {
        test.originalname for test in left_out.values() if test.get_closest_marker("exactness")
    }
    # That one starts a cluster for each case, so CI has a case of each family. A survivor resumes
    # from a checkpoint on other ranks, which `test_resumed_on_other_ranks` does for every case.
    assert exactness <= {"test_on_the_survivors_of_a_killed_worker"}


def test_no_test_on_public_data_is_left_to_the_scheduled_job_which_has_none(left_out):
    assert [id for id, test in left_out.items() if "real_data" in test.fixturenames] == []


def test_ci_runs_every_case_of_each_test_that_the_manual_cites(all_tests, left_out):
    manual = "\n".join(page.read_text() for page in DOCS.glob("*.md"))
    cited = set(re.findall(r"`(?:tests/)?([\w/]+\.py::\w+)`", manual))
    assert cited

    def functions(ids):
        return {id.removeprefix("tests/").partition("[")[0] for id in ids}

    assert sorted(cited - (functions(all_tests) - functions(left_out))) == []
