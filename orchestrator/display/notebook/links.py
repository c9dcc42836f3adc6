"""Links from a notebook to files that were written."""

import os
import sys
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from orchestrator.display.markup import Html, tag
from orchestrator.records.locations import is_url


def file_link(location: str) -> Html:
    """Return a link if Jupyter can serve the file, and otherwise just say where it is.

    Jupyter resolves a relative link from the notebook's folder, under any prefix of its own.
    """
    if is_url(location) or (path := _from_notebook(Path(location))) is None:
        return tag("code", location)
    return tag("a", path, href=quote(path))


def _from_notebook(file: Path) -> str | None:
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    folder = Path(getattr(shell, "starting_dir", os.curdir)).resolve()  # the user may have moved
    for path in (file, file.resolve()):
        root = folder if path.is_relative_to(folder) else _server_root()
        if root and folder.is_relative_to(root) and path.is_relative_to(root):
            is_hidden = any(part.startswith(".") for part in path.relative_to(root).parts)
            return None if is_hidden else Path(os.path.relpath(path, folder)).as_posix()
    return None


def _server_root() -> Path | None:
    """Return the top folder of the Jupyter server that started this kernel, if it can be found."""
    if parent := os.environ.get("JPY_PARENT_PID"):
        with suppress(ImportError, OSError):
            from jupyter_server.serverapp import list_running_servers

            for server in list_running_servers():
                if str(server.get("pid")) == parent:
                    return Path(server["root_dir"]).resolve()
    return None
