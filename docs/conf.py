"""Sphinx's settings. `make docs` builds the site from the repository's root.

The pages are plain Markdown, so that they read the same on GitHub. What only Sphinx understands is
added here: the sidebar, from the README's tables, and the API reference, from `__all__`.
"""

import inspect
import re
import shutil

import orchestrator

project = "orchestrator"
release = orchestrator.__version__

root_doc = "README"
include_patterns = ["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs/*.md"]
exclude_patterns = [".*", "out", "tests"]
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
myst_heading_anchors = 3
smartquotes = False  # they would turn the -- of a flag into a dash

default_role = "code"  # docstrings mark code with single backticks
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autodoc_inherit_docstrings = False
napoleon_use_ivar = True
napoleon_use_rtype = False

html_theme = "furo"
html_title = project
html_show_copyright = False
html_copy_source = False

# Members that come from Python, pydantic and scikit-learn are left to their own manuals.
FOREIGN_BASES = "object, BaseException, BaseModel, BaseEstimator, ClassifierMixin, RegressorMixin"
FOREIGN_MEMBERS = (
    "model_config, model_post_init, get_metadata_routing, set_fit_request, set_predict_request, "
    "set_predict_proba_request, set_score_request"
)


def sidebar(readme: str) -> str:
    """Return a toctree for each table of pages under the README's last heading."""
    trees = []
    for section in readme.partition("\n## Documentation\n")[2].split("\n### ")[1:]:
        caption, _, table = section.partition("\n")
        pages = "\n".join(re.findall(r"\]\((\S+)\.md\)", table))
        trees.append(f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n")
    return "".join(trees)


def api_reference() -> str:
    """Return autodoc's directives for every public name, under a heading for each kind."""
    sections = {"Functions": [], "Classes": [], "Errors": []}
    for name in orchestrator.__all__:
        value, path = getattr(orchestrator, name), f"orchestrator.{name}"
        if not inspect.isclass(value):
            sections["Functions"].append(f".. autofunction:: {path}\n")
        elif issubclass(value, Exception):
            sections["Errors"].append(
                f".. autoexception:: {path}\n   :members:\n   :show-inheritance:\n"
            )
        else:
            sections["Classes"].append(
                f".. autoclass:: {path}\n   :members:\n   :undoc-members:\n"
                f"   :inherited-members: {FOREIGN_BASES}\n"
                f"   :exclude-members: {FOREIGN_MEMBERS}\n"
            )
    return "".join(
        f"\n## {heading}\n\n```{{eval-rst}}\n" + "\n".join(directives) + "```\n"
        for heading, directives in sections.items()
    )


def add_directives(app, page, source):
    if page == root_doc:
        source[0] += sidebar(source[0])
    elif page == "docs/api":
        source[0] += api_reference()


def add_index(app, error):
    """Give the README the name that web servers look for."""
    if error is None:
        shutil.copy(app.outdir / "README.html", app.outdir / "index.html")


def setup(app):
    app.connect("source-read", add_directives)
    app.connect("build-finished", add_index)
