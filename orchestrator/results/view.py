"""How a result gets its view in a notebook, without knowing what that view is."""

from importlib import import_module


class HasNotebookView:
    def _repr_html_(self) -> str:
        view: str = import_module("orchestrator.display.views").in_notebook(self)
        return view
