import errno

import pytest
from fsspec.implementations.local import LocalFileSystem

from orchestrator.errors import InputError, StoreError
from orchestrator.tables.readers import walking
from tests.tables.lakes import rows_of
from tests.tables.pipeline import write


@pytest.fixture
def folder(tmp_path):
    for name in ("a.csv", "k=1/b.csv", "k=2/c.csv", "k=2/[deep]/d.csv", "k=2/.hidden"):
        write(tmp_path / name, "n\n1\n")
    (tmp_path / "link").symlink_to(tmp_path / "k=1")
    return tmp_path


@pytest.mark.extras
@pytest.mark.parametrize("pattern", ["*", "*/*.csv", "**/*.csv", "k=[12]", "k=?/*/*", "no/*"])
def test_it_finds_what_fsspec_finds(folder, pattern):
    system = LocalFileSystem()
    theirs = system.glob(f"{folder}/{pattern}", detail=True)
    kinds = {name: info["type"] == "directory" for name, info in theirs.items()}
    assert walking.glob(system, f"{folder}/{pattern}") == kinds
    assert walking.find(system, str(folder)) == system.find(str(folder))


@pytest.mark.parametrize("pattern", ["", "*/*.csv", "**/*.csv"])
@pytest.mark.parametrize(
    ("number", "kind"), [(errno.ESTALE, StoreError), (errno.EACCES, InputError)]
)
def test_a_folder_that_fails_to_be_listed_is_not_left_out(
    folder, pattern, number, kind, monkeypatch
):
    def failing(self, path, *arguments, **options):
        if path.endswith("k=2"):
            raise OSError(number, "the reason")
        return ls(self, path, *arguments, **options)

    ls = LocalFileSystem.ls
    monkeypatch.setattr(LocalFileSystem, "ls", failing)
    with pytest.raises(kind, match=r"cannot be listed: .*the reason"):
        rows_of(folder / pattern)
    if kind is InputError:  # it could hold no match
        assert list(walking.glob(LocalFileSystem(), f"{folder}/*1/*")) == [f"{folder}/k=1/b.csv"]
