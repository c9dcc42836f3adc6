import pytest

from orchestrator.model import model_file
from tests.generated import FEATURES, table


@pytest.mark.exactness
@pytest.mark.parametrize("guarantee", ["portable", "pinned"])
@pytest.mark.parametrize("label", ["yes", "kind"])
def test_a_model_that_keeps_all_rounds_has_the_bytes_of_their_slice(
    guarantee, label, train, monkeypatch
):
    def both_ways(booster, *arguments):
        files.append(finish(model_file.sliced(booster, 0, 3), *arguments))
        files.append(finish(booster, *arguments))
        return files[-1]

    files, finish = [], model_file.finish
    monkeypatch.setattr(model_file, "finish", both_ways)
    train(table(500), label, features=FEATURES, rounds=3, guarantee=guarantee, validation=0.2)
    assert files[0] == files[1]
