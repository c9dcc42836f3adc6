"""Who may read what we write: modes, groups, ACLs and git."""

import os
import shutil
import stat
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import orchestrator
from orchestrator.errors import StoreError
from orchestrator.store.folder import Folder
from orchestrator.store.store import Store
from tests import generated
from tests.recovery.stored import MadeUp

ANN, BOB, STRANGER, TEAM = 61001, 61002, 61003, 61000
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


@pytest.fixture(autouse=True)
def usual_umask():
    earlier = os.umask(0o022)
    yield
    os.umask(earlier)


def mode(path):
    return stat.S_IMODE(os.stat(path).st_mode)


def modes_in(folder):
    return {mode(path) for path in folder.rglob("*")}


def taken_by_git(folder):
    """The files that `git add .` would take."""
    git = ["git", "-C", folder, "-c", "core.excludesFile="]
    subprocess.run([*git, "init", "--quiet"], check=True)
    listed = subprocess.check_output([*git, "ls-files", "--others", "--exclude-standard"])
    return set(listed.decode().split())


def fill(store):
    MadeUp().finish(Store.prepare(store))
    Store.at(store).write(f"tmp/{32 * 'a'}.spill/0", b"rows")


def test_a_new_store_and_files_with_rows_are_private(train, store, tmp_path):
    run = train(generated.table(100), "value", features=["x"], rounds=1, out=tmp_path / "out")
    assert (mode(store), modes_in(store)) == (0o700, {0o700, 0o600})
    assert taken_by_git(tmp_path) == {"out/manifest.json", "out/model.ubj"}
    orchestrator.rows(run, tmp_path / "rows.parquet")
    run.predict_to(generated.table(10), tmp_path / "scores.csv", progress=False)
    assert mode(tmp_path / "rows.parquet") == mode(tmp_path / "scores.csv") == 0o600
    assert modes_in(tmp_path / "out") == {0o644}


@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_store_that_a_worker_writes_to_first_is_private_too(tmp_path, scheme):
    MadeUp().ingest(Store.at(f"{scheme}{tmp_path}/above/store"))
    assert (mode(tmp_path / "above"), mode(tmp_path / "above/store")) == (0o755, 0o700)
    assert taken_by_git(tmp_path) == set()


@pytest.mark.parametrize(
    ("given", "umask", "inside"),
    [
        (0o755, 0o022, {0o755, 0o644}),
        (0o755, 0o077, {0o700, 0o600}),
        (0o750, 0o022, {0o750, 0o640}),
        (0o770, 0o077, {0o770, 0o660}),
        (0o2775, 0o022, {0o2775, 0o664}),
        (0o777, 0o077, {0o777, 0o666}),
        (0o1777, 0o077, {0o700, 0o600}),
    ],
)
def test_a_folder_that_exists_keeps_its_mode_and_its_writers(store, given, umask, inside):
    store.mkdir()
    store.chmod(given)
    os.umask(umask)
    fill(store)
    assert (mode(store), modes_in(store)) == (given, inside)


def test_a_store_without_a_gitignore_gets_one_that_hides_only_our_files(store, tmp_path):
    fill(store)
    (store / ".gitignore").unlink()
    Store.prepare(store)
    theirs = {"store/train.py", "store/models/mine.ubj"}
    for name in theirs:
        (tmp_path / name).touch()
    assert taken_by_git(tmp_path) == theirs


@pytest.mark.parametrize("own", [".gitignore", "notes.txt"])
def test_beside_a_users_files_no_gitignore_of_theirs_is_taken_over(tmp_path, own):
    (tmp_path / "datasets").mkdir()
    theirs = {own, "datasets/raw.json"}
    for name in theirs:
        (tmp_path / name).write_text("mine\n")
    fill(tmp_path)
    assert taken_by_git(tmp_path) == theirs | {"store.json"}
    assert (tmp_path / own).read_text() == "mine\n"
    assert (tmp_path / ".gitignore").exists() == (own == ".gitignore")
    orchestrator.gc(store=tmp_path)
    assert taken_by_git(tmp_path) == theirs | {"store.json"}


@pytest.mark.parametrize("private", [False, True])
@pytest.mark.parametrize("given", [0o600, 0o664, 0o400])
def test_a_replaced_file_keeps_its_mode_and_its_link(tmp_path, given, private):
    (tmp_path / "elsewhere").mkdir()
    real = tmp_path / "elsewhere/rows"
    real.touch()
    real.chmod(given)
    (tmp_path / "link").symlink_to("elsewhere/rows")
    with Folder(str(tmp_path)).create("link", private=private) as file:
        assert mode(file.fileno()) == given
        file.write(b"new")
    assert (tmp_path / "link").is_symlink()
    assert (mode(real), real.read_bytes()) == (given, b"new")


def test_a_draft_is_private_from_the_moment_that_it_is_made(tmp_path, monkeypatch):
    def watched(*given):
        descriptor = create(*given)
        made.append(mode(descriptor))
        return descriptor

    made, create, folder = [], os.open, Folder(str(tmp_path))
    monkeypatch.setattr(os, "open", watched)
    with folder.create("rows", private=True) as file:
        file.write(b"new")
    folder.write("rows", b"replaced")
    assert made == [0o600, 0o600]


def test_what_is_no_plain_file_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "link").symlink_to("pipe")
    with pytest.raises(StoreError, match="link: it is not a plain file"):
        Folder(str(tmp_path)).write("link", b"rows")
    assert (tmp_path / "pipe").is_fifo()


def set_acl(path, kind, *users):
    """Give the `users` and the owner all rights, and nobody else any."""
    entries = [(1, 7, -1), *((2, 7, user) for user in users), (4, 0, -1), (16, 7, -1), (32, 0, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, f"system.posix_acl_{kind}", acl)
    except (AttributeError, OSError):
        pytest.skip("this file system has no ACLs")
    return acl


@as_root
def test_a_replaced_file_keeps_its_owner_group_and_acl(tmp_path):
    for name in ("plain", "listed"):
        (tmp_path / name).touch()
        os.chown(tmp_path / name, ANN, TEAM)
    acl = set_acl(tmp_path / "listed", "access", BOB)
    set_acl(tmp_path, "default", STRANGER)
    for name in ("plain", "listed"):
        Folder(str(tmp_path)).write(name, b"new")
        assert ((tmp_path / name).stat().st_uid, (tmp_path / name).stat().st_gid) == (ANN, TEAM)
    assert os.getxattr(tmp_path / "listed", "system.posix_acl_access") == acl
    assert "system.posix_acl_access" not in os.listxattr(tmp_path / "plain")


# The first pass, as root, imports all that is needed: the other users may not read the code.
TAKING_TURNS = f"""
import os, sys
from contextlib import contextmanager
import orchestrator, pytest
from orchestrator.store.chunks import read_chunk
from orchestrator.store.leases import job_lease
from orchestrator.store.store import Store
from tests.recovery.stored import SCHEMA, MadeUp

@contextmanager
def acting_as(user, groups):
    os.environ["LOGNAME"] = str(user)
    os.setgroups(groups), os.setegid(user), os.seteuid(user)
    yield
    os.seteuid(0)

def take_turns(place, ann, bob, groups):
    first, second = MadeUp((0, 1)), MadeUp((1, 2))
    with acting_as(ann, groups), job_lease(store := Store.prepare(place), print):
        first.finish(store)
    with acting_as(bob, groups), job_lease(store := Store.prepare(place), print):
        assert store.finished(first.id)
        first.finish(store, "later"), second.finish(store)
    with acting_as(ann, groups):
        read_chunk(store, second.dataset.chunks[1], SCHEMA)
        orchestrator.rm(f"{{place}}/runs/{{second.id}}")
        assert f"chunks/{{second.dataset.chunks[1].id}}" in orchestrator.gc(store=place).removed

os.umask(0o077)
take_turns(f"{{sys.argv[1]}}/root", 0, 0, [])
for name, groups in (("setgid", [{TEAM}]), ("group", [{TEAM}]), ("acl", [])):
    take_turns(f"{{sys.argv[1]}}/{{name}}", {ANN}, {BOB}, groups)
    with acting_as({STRANGER}, []), pytest.raises(orchestrator.StoreError, match="denied"):
        orchestrator.list_runs(store=f"{{sys.argv[1]}}/{{name}}")
"""


@as_root
@pytest.mark.thorough
def test_a_team_reads_writes_leases_and_collects_whatever_its_umask(request):
    home = Path(tempfile.mkdtemp())
    request.addfinalizer(lambda: shutil.rmtree(home))
    home.chmod(0o755)
    for name, given in (("setgid", 0o2770), ("group", 0o770), ("acl", 0o700)):
        (home / name).mkdir()
        os.chown(home / name, ANN, TEAM)
        (home / name).chmod(given)
    # The folder's owner is named too: what Bob makes is not hers.
    for kind in ("access", "default"):
        set_acl(home / "acl", kind, ANN, BOB)
    line = [sys.executable, "-c", TAKING_TURNS, home]
    done = subprocess.run(line, cwd=request.config.rootpath, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
