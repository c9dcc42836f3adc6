"""The wrapper around Python's imports must not show in what the user's own imports say."""

import subprocess
import sys
import traceback

import pytest

from orchestrator import InputError  # noqa: F401  (a public name installs the wrapper)


def test_the_wrapper_waits_for_a_public_name_and_is_installed_once():
    program = """
import importlib
def current(): return importlib._bootstrap._find_and_load
original = current()
import orchestrator.errors
assert not hasattr(orchestrator, "__wrapped__") and current() is original
orchestrator.InputError
wrapper = current()
importlib.reload(orchestrator).Notice
assert current() is wrapper is not original
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_failed_import_has_only_the_importers_frames():
    with pytest.raises(ModuleNotFoundError) as raised:
        import there_is_no_such_module  # noqa: F401
    assert [frame.filename for frame in traceback.extract_tb(raised.tb)] == [__file__]


def test_a_modules_warning_still_names_its_importer(tmp_path, monkeypatch):
    (tmp_path / "outdated.py").write_text("import warnings\nwarnings.warn('old', stacklevel=2)")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(UserWarning, match="old") as caught:
        import outdated  # noqa: F401
    del sys.modules["outdated"]
    assert caught[0].filename == __file__
