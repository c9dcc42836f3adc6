from dataclasses import replace

import pytest

from orchestrator.errors import DamagedError
from orchestrator.records.manifest import Repair
from orchestrator.store.checkpoints import latest_checkpoint, save_checkpoint
from orchestrator.store.folder import Folder
from tests.recovery.stored import checkpoint

ID, OTHER = "a" * 64, "b" * 64


@pytest.fixture
def store(tmp_path):
    return Folder(f"memory://{tmp_path}")


def name(rounds, id=ID):
    return f"checkpoints/{id}/{rounds:010}.zip"


def test_a_checkpoint_comes_back_with_its_history_and_repairs(store):
    saved = replace(checkpoint(3), repairs=[Repair(round=1, eta=0.15, retakes=1, reason="NaN")])
    assert latest_checkpoint(store, ID) == (None, [])
    save_checkpoint(store, ID, saved)
    assert latest_checkpoint(store, ID) == (saved, [])


def test_the_two_longest_are_kept_in_whatever_order_they_come(store):
    for rounds in (9, 100, 2, 10, 3):
        save_checkpoint(store, ID, checkpoint(rounds))
    assert store.children(f"checkpoints/{ID}") == ["0000000010.zip", "0000000100.zip"]
    assert latest_checkpoint(store, ID) == (checkpoint(100), [])


def test_a_checkpoint_cut_at_any_length_gives_way_to_the_one_before(store):
    for rounds in (1, 2):
        save_checkpoint(store, ID, checkpoint(rounds))
    whole = store.read(name(2))
    for length in range(len(whole)):
        store.write(name(2), whole[:length])
        assert latest_checkpoint(store, ID) == (checkpoint(1), [name(2)])


@pytest.mark.parametrize("bits", [0x01, 0x0C, 0x0E, 0x80])
def test_no_changed_byte_gives_another_checkpoint(store, bits):
    save_checkpoint(store, ID, checkpoint(1))
    whole = store.read(name(1))
    for at in range(len(whole)):
        store.write(name(1), whole[:at] + bytes([whole[at] ^ bits]) + whole[at + 1 :])
        assert latest_checkpoint(store, ID) in ((None, [name(1)]), (checkpoint(1), []))


def test_the_checkpoint_of_another_run_is_refused(store):
    save_checkpoint(store, OTHER, checkpoint(2))
    store.write(name(2), store.read(name(2, OTHER)))
    assert latest_checkpoint(store, ID) == (None, [name(2)])


def test_a_checkpoint_whose_model_is_refused_counts_as_damaged(store):
    def check(model, name):
        if model == checkpoint(2).model:
            raise DamagedError(name)

    for rounds in (1, 2):
        save_checkpoint(store, ID, checkpoint(rounds))
    assert latest_checkpoint(store, ID, check) == (checkpoint(1), [f"checkpoints/{ID}/{2:010}.zip"])
