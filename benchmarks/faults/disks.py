"""A folder whose disk can be filled."""

import errno
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Disk:
    folder: Path
    mounted: bool

    def __str__(self):
        return "a tmpfs" if self.mounted else "/dev/full"

    def fill(self, journal):
        if not self.mounted:
            journal.raise_flag("full")  # that driver's writes now go to /dev/full
            return
        try:
            with (self.folder / "ballast").open("wb", buffering=0) as ballast:
                while True:
                    ballast.write(bytes(2**20))
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise

    def clear(self):
        (self.folder / "ballast").unlink(missing_ok=True)


@contextmanager
def small_disk(folder, mount=True):
    """A tmpfs where mounting is allowed. Elsewhere the kernel's ENOSPC comes from /dev/full."""
    mounted = False
    if mount:
        with suppress(FileNotFoundError):
            line = ["mount", "-t", "tmpfs", "-o", "size=16m", "faults", folder]
            mounted = subprocess.run(line, capture_output=True).returncode == 0
    try:
        yield Disk(folder, mounted)
    finally:
        if mounted:
            subprocess.run(["umount", "--lazy", folder], check=True)
