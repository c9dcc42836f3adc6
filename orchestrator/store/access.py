"""Who may read the local files that we make. None is ever more open than it will end up."""

import errno
import os
import stat
import sys
from contextlib import suppress

_ACL = "system.posix_acl_access"


def open_output(path: str, replaced: os.stat_result | None, target: str, private: bool) -> int:
    """Create the file that will be renamed to `target`, with the access of the one it replaces."""
    descriptor = _create(path, 0o600 if private or replaced else 0o666)
    if replaced and sys.platform != "win32":
        mode = stat.S_IMODE(replaced.st_mode) & 0o777
        if _hand_over(descriptor, replaced):
            _copy_acl(target, descriptor)
        else:  # the group's rights were not meant for ours
            mode &= ~stat.S_IRWXG | (mode & stat.S_IRWXO) << 3
        with suppress(OSError):  # some file systems have no modes
            os.chmod(descriptor, mode)
    return descriptor


def open_in_store(path: str, store: os.stat_result) -> int:
    """Create a file for those who may use the folder `store`."""
    descriptor = _create(path, _admitted(store) & 0o666)
    _share(descriptor, store, 0o666)
    return descriptor


def make_folders_in_store(path: str, root: str, store: os.stat_result) -> None:
    """Create a folder, and those between it and `root`, for those who may use `root`."""
    if os.path.isdir(path):
        return
    above = os.path.dirname(path)
    if len(above) > len(root):
        make_folders_in_store(above, root, store)
    with suppress(FileExistsError):
        os.mkdir(path, _admitted(store))
        if sys.platform != "win32":
            descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            _share(descriptor, store, 0o777)
            os.close(descriptor)


def status_of(path: str) -> os.stat_result | None:
    """Return the status of the file that a write to `path` would replace, if there is one."""
    try:
        status = os.stat(path)
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder" if stat.S_ISDIR(status.st_mode) else "not a plain file"
        raise OSError(errno.EEXIST, f"it is {kind}")
    return status


def _create(path: str, mode: int) -> int:
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    return os.open(path, flags, mode)


def _admitted(store: os.stat_result) -> int:
    """Return all rights for each class of users that may enter the store. The umask takes more."""
    return 0o700 | (store.st_mode & 0o011) * 0o7


def _share(descriptor: int, store: os.stat_result, rights: int) -> None:
    """Give `rights` to those who may write to the store, whatever our umask and our own group."""
    if sys.platform == "win32":
        return
    writers = 0
    if store.st_mode & stat.S_IWOTH and not store.st_mode & stat.S_ISVTX:
        writers = stat.S_IRWXG | stat.S_IRWXO
    team = store.st_mode & (stat.S_IWGRP | stat.S_IWOTH) == stat.S_IWGRP
    if (team or os.geteuid() == 0) and _hand_over(descriptor, store) and team:
        writers = stat.S_IRWXG
    if writers:
        with suppress(OSError):  # some file systems have no modes
            os.chmod(descriptor, stat.S_IMODE(os.fstat(descriptor).st_mode) | writers & rights)


def _hand_over(descriptor: int, like: os.stat_result) -> bool:
    """Give a file the group of another, and as root its owner too. Return whether it has it."""
    ours = os.fstat(descriptor)
    owner = like.st_uid if os.geteuid() == 0 else ours.st_uid
    if (ours.st_uid, ours.st_gid) != (owner, like.st_gid):
        with suppress(OSError):
            os.chown(descriptor, owner, like.st_gid)
        ours = os.fstat(descriptor)
    return ours.st_gid == like.st_gid


def _copy_acl(source: str, descriptor: int) -> None:
    """Replace the ACL that a file has from its folder with that of `source`, or with none."""
    if sys.platform == "linux":
        with suppress(OSError):
            os.removexattr(descriptor, _ACL)
        with suppress(OSError):
            os.setxattr(descriptor, _ACL, os.getxattr(source, _ACL))
