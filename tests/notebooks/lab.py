"""Real JupyterLab on loopback, under a prefix as JupyterHub gives it, and a notebook in it."""

import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat

PREFIX = "/user/analyst/"
PATIENCE = 120
"""The longest that any step may take, in seconds. No test depends on one being quick."""
_SETTINGS = {
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}


@contextmanager
def server(root, home):
    """Yield the address and the token of a server of the folder `root`. It keeps all in `home`."""
    for name, values in _SETTINGS.items():
        file = home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    token = secrets.token_hex(16)
    env = {
        f"JUPYTER_{kind.upper()}_DIR": str(home / kind) for kind in ("config", "data", "runtime")
    }
    env |= {"IPYTHONDIR": str(home / "ipython"), "JUPYTER_TOKEN": token}
    line = [sys.executable, "-m", "jupyterlab", "--no-browser", "--allow-root", "--ip=127.0.0.1"]
    line += ["--port=0", f"--ServerApp.base_url={PREFIX}", f"--ServerApp.root_dir={root}"]
    line += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    line += ["--ServerApp.jpserver_extensions=jupyter_lsp=False"]
    env = os.environ | env | {"JUPYTERHUB_SERVICE_PREFIX": PREFIX}
    with (
        (home / "log").open("w") as log,
        subprocess.Popen(line, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            deadline = time.monotonic() + PATIENCE
            while "is running at" not in (said := (home / "log").read_text()):
                assert process.poll() is None, said
                assert time.monotonic() < deadline, said
                time.sleep(0.1)
            info = json.loads((home / f"runtime/jpserver-{process.pid}.json").read_text())
            yield f"http://127.0.0.1:{info['port']}", token
        finally:
            process.terminate()


class Lab:
    """One browser tab, with a notebook in a folder below the server's root."""

    def __init__(self, page, address, token, root):
        self.page, self.address, self.root = page, address, root
        page.context.set_default_timeout(PATIENCE * 1000)
        (root / "work").mkdir()
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python"}}
        nbformat.write(nbformat.v4.new_notebook(metadata=kernel), root / "work/own.ipynb")
        page.goto(f"{address}{PREFIX}lab?token={token}")
        page.wait_for_function("window.jupyterapp?.commands.hasCommand('docmanager:open')")
        page.evaluate("jupyterapp.restored.then(() => {})")
        self._open("window.own", "work/own.ipynb", {})
        page.wait_for_function("own.sessionContext.session?.kernel?.status === 'idle'")

    def _open(self, name, path, preference):
        self.page.evaluate(
            f"""async ([path, kernelPreference]) => {{
                {name} = await jupyterapp.commands.execute(
                    'docmanager:open', {{path, kernelPreference}});
                await {name}.context.ready;
            }}""",
            [path, preference],
        )

    def command(self, name, **arguments):
        script = "([name, given]) => jupyterapp.commands.execute(name, given).then(() => {})"
        self.page.evaluate(script, [name, arguments])

    def start(self, source):
        """Run a new cell, and return the locator of its output at once."""
        self.page.evaluate("jupyterapp.shell.activateById(own.id)")
        self.page.wait_for_function("jupyterapp.shell.currentWidget === own")
        at = self.page.evaluate(
            """source => {
                const at = own.model.cells.length;
                own.model.sharedModel.addCell({cell_type: 'code', source});
                own.content.activeCellIndex = at;
                window.finished = false;
                jupyterapp.commands.execute('notebook:run-cell')
                    .finally(() => window.finished = true);
                return at;
            }""",
            source,
        )
        return self._output("own", at)

    def _output(self, name, at):
        panel = self.page.locator(f"[id='{self.page.evaluate(f'{name}.id')}']")
        return panel.locator(".jp-Cell").nth(at).locator(".jp-OutputArea")

    def finish(self):
        self.page.wait_for_function("window.finished")

    def run(self, source, *, fails=False):
        """Run a new cell to its end. Unless it `fails`, it must show no error and no warning."""
        output = self.start(source)
        self.finish()
        kinds = "own.content.activeCell.model.outputs.toJSON().map(o => o.name ?? o.output_type)"
        red = {"error", "stderr"}.intersection(self.page.evaluate(kinds))
        assert red == ({"error"} if fails else set()), output.inner_text()
        return output

    def snapshot(self):
        """Return the notebook as it would be saved now."""
        return self.page.evaluate("own.model.toJSON()")

    def colleagues_copy(self, copy):
        """Open a snapshot as a file that nobody signed. Return the outputs by their source."""
        name = f"work/copy-{len(copy['cells'])}.ipynb"
        for cell in copy["cells"]:
            cell["metadata"].pop("trusted", None)
        copy["metadata"]["title"] = "A copy"
        (self.root / name).write_text(json.dumps(copy))
        self._open("window.copy", name, {"shouldStart": False, "canStart": False})
        assert not self.page.evaluate("[...copy.model.cells].at(-1).trusted")
        sources = ("".join(cell["source"]) for cell in copy["cells"])
        return {source: self._output("copy", at) for at, source in enumerate(sources)}
