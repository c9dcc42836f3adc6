"""The manual's links, and the files that it names, exist."""

import re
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


@every_page
def test_relative_links_resolve(page):
    broken = [
        (file, anchor)
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert broken == []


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


def test_the_readme_lists_every_page():
    assert set(PAGES[1:]) <= {file for file, _ in links(PAGES[0])}


def test_the_table_of_layers_has_every_layer():
    table = prose(ROOT / "docs/architecture.md").partition("## Layers")[2].partition("\n## ")[0]
    cells = " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE))
    listed = {name.rstrip("/") for name in re.findall(r"`(.*?)`", cells)}
    package = ROOT / "orchestrator"
    folders = {file.parent.name for file in package.glob("*/__init__.py")}
    assert listed == folders | {file.name for file in package.glob("[a-z]*.py")}
