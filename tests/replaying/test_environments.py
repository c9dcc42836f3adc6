"""An environment has the packages that it announces, whatever uv and Python are told besides.

The real uv installs tiny stand-in wheels from a folder, offline.
"""

import os
import platform
import subprocess
import zipfile

import pytest
import xgboost

from orchestrator import StoreError
from orchestrator.replaying.environments import Requirements, clean_variables, environment_for
from tests.clusters import notices

pytestmark = pytest.mark.extras

PYTHON = platform.python_version().rpartition(".")[0]
NEEDS = Requirements(PYTHON, {"xgboost": "2.0"}, ("xgboost[fast]==2.0",), ())
NEEDED = ['helper>=2; extra == "fast"', 'absent; extra == "slow"', 'absent; python_version < "3"']
OVERRIDE = 'override-dependencies = ["xgboost==1.0"]\n'


def write_wheel(folder, name, version, requires=()):
    about = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
    about += ["Provides-Extra: fast", *(f"Requires-Dist: {each}" for each in requires)]
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr(f"{name}.py", f"version = {version!r}\n")
        info = f"{name}-{version}.dist-info"
        wheel.writestr(f"{info}/METADATA", "\n".join(about))
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        wheel.writestr(f"{info}/RECORD", "")


@pytest.fixture(autouse=True)
def users_settings(tmp_path, monkeypatch):
    """The user's own uv.toml, which alone says where the wheels are."""
    (wheels := tmp_path / "wheels").mkdir()
    for version in ("1.0", "2.0"):
        write_wheel(wheels, "xgboost", version, NEEDED)
    for version in ("1.0", "2.0", "3.0"):
        write_wheel(wheels, "helper", version)
    for name in [name for name in os.environ if name.startswith("UV_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("ORCHESTRATOR_ENVIRONMENTS", str(tmp_path / "environments"))
    (file := tmp_path / "settings/uv/uv.toml").parent.mkdir(parents=True)
    file.write_text(f"no-index = true\nfind-links = ['{wheels}']\n")
    return file


def imported(events):
    python, _ = environment_for(NEEDS, events.append)
    script = "import xgboost, helper; print(xgboost.version, helper.version)"
    return subprocess.check_output([python, "-c", script], env=clean_variables(), text=True).split()


def test_no_project_and_no_variable_changes_what_is_installed(tmp_path, monkeypatch, events):
    (tmp_path / "uv.toml").write_text(OVERRIDE)
    (tmp_path / "pyproject.toml").write_text(f"[tool.uv]\n{OVERRIDE}[tool.uv.workspace]\n")
    (tmp_path / ".python-version").write_text("3.99")
    (tmp_path / "xgboost.py").write_text("version = 'from PYTHONPATH'")
    for name, line in [
        ("OVERRIDE", "xgboost==1"),
        ("CONSTRAINT", "helper<3"),
        ("EXCLUDE", "helper"),
    ]:
        (tmp_path / name).write_text(line)
        monkeypatch.setenv(f"UV_{name}", str(tmp_path / name))
    for name in ("UV_PROJECT", "UV_WORKING_DIR", "PYTHONPATH", "PYTHONHOME"):
        monkeypatch.setenv(name, str(tmp_path))
    monkeypatch.setenv("UV_RESOLUTION", "lowest")
    monkeypatch.setenv("UV_PYTHON", "3.99")
    assert imported(events) == ["2.0", "3.0"]


@pytest.mark.parametrize(
    ("setting", "flaw"),
    [
        (OVERRIDE, "it has xgboost 1.0 in place of ==2.0"),
        ('override-dependencies = ["helper==1.0"]', "it has helper 1.0 in place of >=2"),
        ("pip.no-deps = true", "helper is missing"),
    ],
)
def test_what_the_users_own_file_changes_is_refused(setting, flaw, users_settings, tmp_path):
    users_settings.write_text(users_settings.read_text() + setting)
    with pytest.raises(StoreError, match=f"{flaw}. .* uv.toml"):
        imported([])
    assert list((tmp_path / "environments").iterdir()) == []


@pytest.mark.thorough
def test_an_environment_is_built_again_once_it_has_changed(events):
    python, code = environment_for(NEEDS, events.append)
    home = python.parents[1]
    (packages,) = home.glob("lib/*/site-packages")
    harms = [
        lambda: (packages / "xgboost.py").write_text("version = '1.0'\n"),
        lambda: (packages / "helper.py").unlink(),
        lambda: (packages / "more.pth").write_text("import helper; helper.version = 'patched'"),
        lambda: (home / "orchestrator-seal").unlink(),  # as one that was never checked
    ]
    for builds, harm in enumerate(harms, 1):
        assert (imported(events), len(notices(events))) == (["2.0", "3.0"], builds)
        harm()
        assert (imported(events), len(notices(events))) == (["2.0", "3.0"], builds + 1)
    (code / "xgboost.py").touch()
    assert environment_for(NEEDS, events.append) == (python, code)
    assert not (code / "xgboost.py").exists()
    assert list(home.parent.iterdir()) == [home]


def test_the_imported_xgboost_counts_and_not_the_listed_one(monkeypatch):
    needs = Requirements(PYTHON, {"xgboost": xgboost.__version__}, (), ())
    assert needs.are_installed
    monkeypatch.setattr(xgboost, "__version__", "3.0.0")
    assert not needs.are_installed
