import pickle

import pytest

from orchestrator.errors import StoreError
from orchestrator.store.folder import Folder


@pytest.fixture(params=["local", "memory"])
def folder(request, tmp_path):
    return Folder(str(tmp_path / "new") if request.param == "local" else f"memory://{tmp_path}")


def test_files_are_written_listed_measured_and_removed(folder):
    folder.write("a/two", b"old")
    folder.write("a/two", b"22")
    folder.write("a/one/deep", b"1")
    with folder.open("a/two") as file:
        assert file.read() == folder.read("a/two") == b"22"
    assert folder.children("a") == ["one", "two"]
    assert (folder.size("a"), folder.size("a/two")) == (3, 2)
    folder.remove("a/one")
    assert folder.children("a") == ["two"]
    assert pickle.loads(pickle.dumps(folder)).exists("a/two")


def test_what_is_absent_is_not_an_error(folder):
    assert folder.read("a") is None
    assert (folder.children("a"), folder.size("a"), folder.exists("a")) == ([], 0, False)
    folder.remove("a")
    assert not folder.exists()


def test_a_file_appears_only_once_it_is_complete(tmp_path):
    folder = Folder(str(tmp_path))
    with folder.create("a/file") as file:
        file.write(b"content")
        assert folder.read("a/file") is None
        assert folder.children("a") == []
    assert folder.read("a/file") == b"content"


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    folder = Folder(str(tmp_path))

    def interrupted():
        with folder.create("a/file") as file:
            file.write(b"half")
            raise KeyboardInterrupt

    folder.write("a/file", b"old")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert folder.read("a/file") == b"old"
    assert folder.size("a") == 3


def test_two_writers_of_one_file_do_not_mix(tmp_path):
    folder = Folder(str(tmp_path))
    with folder.create("file") as slow:
        slow.write(b"slow")
        folder.write("file", b"the quick one")
    assert folder.read("file") == b"slow"


def test_a_failure_names_the_file(tmp_path):
    (tmp_path / "taken").write_bytes(b"")
    with pytest.raises(StoreError, match=r"Cannot write .*/taken/a/b: Not a directory"):
        Folder(str(tmp_path / "taken")).write("a/b", b"")


def test_a_failure_does_not_repeat_the_secrets_of_a_url():
    with pytest.raises(StoreError, match=r"^Cannot read nosuch://host/store/a: ") as raised:
        Folder("nosuch://ann:secret@host/store").read("a")
    assert "secret" not in str(raised.value)
