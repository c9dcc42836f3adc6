"""The manual's links and the files that it names exist, and so do the pages that others name."""

import re
import tomllib
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted(ROOT.glob("docs/*.md"))
FOLDERS = r"orchestrator|tests|benchmarks|deploy|docs|workflows|\.ci|\.github"
WRITTEN_BY_THE_DEMO = "workflows/data/"

every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Return the names that GitHub gives to the page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Yield the file and the anchor of each relative link."""
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def is_broken(file, anchor):
    return not file.exists() or (anchor != "" and anchor not in anchors(file))


@every_page
def test_relative_links_resolve(page):
    assert [link for link in links(page) if is_broken(*link)] == []


@every_page
def test_the_paths_that_it_names_exist(page):
    paths = re.findall(rf"(?<![\w./-])(?:{FOLDERS})/[\w./-]*[\w/]", page.read_text())
    tracked = [path for path in paths if not path.startswith(WRITTEN_BY_THE_DEMO)]
    assert [path for path in tracked if not (ROOT / path).exists()] == []


@every_page
def test_the_modules_that_it_runs_exist(page):
    modules = re.findall(r"python -m ((?:benchmarks|tests)[\w.]*\w)", page.read_text())
    paths = [ROOT / module.replace(".", "/") for module in modules]
    assert [p for p in paths if not (p.is_dir() or p.with_suffix(".py").exists())] == []


def test_the_pages_and_anchors_that_other_files_name_exist():
    patterns = ("orchestrator/**/*.py", "tests/**/*.py", "benchmarks/**/*.py", "deploy/**/*")
    patterns += ("workflows/*", ".ci/*", ".github/**/*", "Makefile", "pyproject.toml")
    files = [file for pattern in patterns for file in ROOT.glob(pattern) if file.is_file()]
    mentions = [
        (file, ROOT / page, anchor)
        for file in files
        for page, anchor in re.findall(r"(docs/\w+\.md)#?([\w-]*)", file.read_text(errors="ignore"))
    ]
    assert mentions
    assert [
        (file, page, anchor) for file, page, anchor in mentions if is_broken(page, anchor)
    ] == []


def test_the_chart_and_the_image_tags_have_the_packages_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    for name in ("deploy/chart/Chart.yaml", "deploy/operator/job.yaml", "docs/kubernetes.md"):
        text = (ROOT / name).read_text()
        stated = re.findall(
            r"(?:^version: |appVersion: |orchestrator:|IMAGE:)(\d[\d.]*)", text, re.M
        )
        assert set(stated) == {version}, name


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_the_table_of_layers_has_every_layer():
    table = prose(ROOT / "docs/architecture.md").partition("## Layers")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    listed = {name.rstrip("/") for name in re.findall(r"`(.*?)`", cells)}
    package = ROOT / "orchestrator"
    folders = {file.parent.name for file in package.glob("*/__init__.py")}
    assert listed == folders | {file.name for file in package.glob("[a-z]*.py")}
